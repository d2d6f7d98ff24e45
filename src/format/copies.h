/*
 * How the cache names rewritten copies of files. A copy is named for all
 * of its source's bytes. Nodes that stage the same bytes at one path then share it, and other bytes
 * never take its place. Its key is the source's path and its rewritings, which begin with a digest.
 */
#pragma once

#include "base/text.h"
#include "format/scanner.h"

#define TRAILER_MAGIC "RFUNPACK"
#define TRAILER_VERSION 2
#define UNDIGESTED_VERSION \
	1 /* its key has no digest, so it is good only for the source's version */

/* A copy is the content, then its key, and then this. */
struct trailer {
	struct file_version source; /* as it was when it was read */
	uint64_t size;
	uint32_t checksum; /* CRC-32C of the content and, from version 2, `source` */
	uint32_t version;
	char magic[8];
};

bool copies_have_digest(const byte_vec *rewritings);
struct cache_path copies_path(const struct cache *cache, const byte_vec *key);

/* The path that the copy at `path` was made from. */
bool copies_read_source(const char *path, char source[PATH_MAX]);

/* For a copy of a few of a file's bytes: names it by the version, so that the rest aren't read. */
int copies_go_by_version(struct scanner *scanner);

int copies_digest_source(struct scanner *scanner, struct phrase *digest);

/* Whether the bytes that have been read are surely those that its version is of. */
bool copies_source_is_unchanged(const struct scanner *scanner);
