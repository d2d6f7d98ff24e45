/* A file beside the data that a scan also reads, such as another tool's index. */
#pragma once

#include <stdio.h>

#include "format/scanner.h"

struct sidecar {
	FILE *stream;
	uint64_t size;
	char path[PATH_MAX + 64];
};

/*
 * Opens the file named as the scanner's is, but with `suffix` in place of its extension or else
 * after it. A suffix that begins with a slash replaces the whole name.
 * Returns 1, or 0 if there is none. The cache is rebuilt if that ever changes.
 */
int sidecar_open(struct sidecar *sidecar, struct scanner *scanner, const char *suffix,
		 bool replaces_extension);

/* A zeroed one is ignored. */
void sidecar_close(struct sidecar *sidecar);

enum sidecar_outcome {
	SIDECAR_NONE, /* or none that is good */
	SIDECAR_LOADED,
	SIDECAR_LISTS_MORE, /* than the file holds; only under TOLERATE_LOSS */
};

/* Returns 1, or 0 if the index is of no use. -EILSEQ blames the index, and -ENODATA the data. */
typedef int sidecar_loader(struct scanner *scanner, FILE *stream, struct shard *shard);

/* Fills in the shard from the first good index with one of these suffixes, or leaves it empty. */
int sidecar_load_index(struct scanner *scanner, struct shard *shard, const char *const *suffixes,
		       sidecar_loader *load);
