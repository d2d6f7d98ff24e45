/* What a scan looked at and said, which the index keeps in order to know when it is out of date. */
#pragma once

#include "io/file.h"

/* All zero for a path that leads nowhere. Index files hold this. */
struct stamp {
	struct file_identity identity;
	uint64_t changed_ns; /* 0 on FUSE */
};

struct provenance {
	struct stamp stamp;   /* of the source */
	uint32_t fingerprint; /* of some of its bytes, which survives a copy */
	bool has_damage;      /* that the scan went past */
	bool is_too_fresh;    /* a file could yet change without its stamp changing */
	bool was_digested;    /* all of it was read, to name its unpacked copy */
	byte_vec witnesses;   /* for each other path looked at, a stamp and the path */
	byte_vec warnings;    /* each ends in NUL */
	byte_vec rewritings;  /* how each stand-in was made, likewise */
	byte_vec loss;	      /* why records may be missing, which only verifying goes past */
};

void provenance_free(struct provenance *provenance);

struct stamp stamp_of(const struct file *file);

/* Waits until any further change to a file would change its stamp. Call it before reading. */
void provenance_settle(struct provenance *provenance, const struct stamp *stamp);

/* Notes the state of a path that is about to be read, or to be found absent. */
int provenance_witness(struct provenance *provenance, const char *path, bool on_fuse);

/* Checks the first of `witnesses`. Returns how many bytes it takes up, or 0 if it has changed. */
size_t witness_check(const uint8_t *witnesses, size_t size, bool on_fuse);
