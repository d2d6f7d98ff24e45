/* What a scan looked at and said, which the index keeps in order to know when it is out of date. */
#pragma once

#include "io/file.h"

/* All zero for a path that leads nowhere. Index files hold this. */
struct file_version {
	struct file_identity identity;
	uint64_t changed_ns; /* 0 on FUSE */
};

struct validators {
	struct file_version version; /* of the source */
	uint32_t fingerprint;	     /* of some of its bytes, which survives a copy */
	bool has_damage;	     /* that the scan went past */
	bool is_too_fresh;	     /* a file could yet change without its version changing */
	byte_vec dependencies;	     /* for each other path looked at, a version and the path */
	byte_vec warnings;	     /* each ends in NUL */
	byte_vec rewritings;	     /* how each cached copy was made, likewise */
	byte_vec loss; /* why records may be missing, which only verifying goes past */
};

void validators_free(struct validators *validators);

struct file_version file_version_of(const struct file *file);
struct file_version file_version_at(const char *path, bool on_fuse);

/* Waits until any further change to a file would change its version. Call it before reading. */
void validators_settle(struct validators *validators, const struct file_version *version);

/* Notes the state of a path that is about to be read, or to be found absent. */
int validators_add_dependency(struct validators *validators, const char *path, bool on_fuse);

/* Checks the first of `dependencies`. Returns how many bytes it takes up, or 0 if it has changed.
 */
size_t dependency_check(const uint8_t *dependencies, size_t size, bool on_fuse);
