/* The cache has an index for each shard, named for its path, the options and its file's version. */
#pragma once

#include "dataset/index/index_file.h"
#include "dataset/sources/source.h"

struct index_cache {
	struct cache *cache;
	const struct rf_options *options;
	const byte_vec *stored_options; /* as an index records them */
	bool takes_headers;		/* shards whose scans read next to nothing */
	_Atomic size_t mappings;
};

/* Opens the entry's `index`, if there is one that was made with these options. */
bool cached_index_get(struct index_cache *indexes, const struct source *source,
		      struct entry *entry);

/* The entry may then lie in the file, whose pages all ranks share. */
int cached_index_put(struct index_cache *indexes, const struct source *source, struct entry *entry);
