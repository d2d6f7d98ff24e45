/* Opens all of a dataset's sources, side by side, through the given index and the cache. */
#pragma once

#include "dataset/index/entry.h"

struct catalog {
	VEC(struct entry) entries; /* one for each source */
	struct cache cache;
	byte_vec options;		       /* as an index records them */
	struct index_file handed, given, list; /* see struct entry_plan */
	char *why_not_cached;		       /* if some index couldn't be */
	bool is_over_cache_size;
};

/* Marks each source as known. On failure the catalog still needs closing. */
int catalog_open(struct catalog *catalog, source_vec *sources, const struct opener *opener);

/* A zeroed one is ignored. */
void catalog_close(struct catalog *catalog);
