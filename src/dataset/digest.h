/* What tells a dataset from others. It is the same for the same data at any path. */
#pragma once

#include "dataset/index/catalog.h"

#define DIGEST_PARTS 16

struct digest {
	/* Sample files go by their folders, names and labels, so that one can be repaired. */
	uint32_t whole;
	/* The same, but they go by their sizes and labels. A state's `fingerprint` is this. */
	uint32_t with_sizes;
	uint64_t files;
	uint16_t parts[DIGEST_PARTS]; /* of even runs of the files, to say where a difference is */

	/* Of the bytes of each part's first file, if that is a sample file and can be read; else 0.
	 */
	uint16_t contents[DIGEST_PARTS];
	struct phrase paths[DIGEST_PARTS]; /* the end of the same file's, for messages */
	bool has_images;
};

struct digest digest_of(const struct catalog *catalog, const struct opener *opener);

/* A part's first file. */
static inline uint64_t digest_part_start(uint64_t files, uint64_t part)
{
	return divide_up(files * part, DIGEST_PARTS);
}
