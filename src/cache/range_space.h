/*
 * Room for a fetcher's ranges, which keep coming for as long as a job runs. Room is claimed before
 * it is filled, so a node's fetchers never pass the cache's size together. Any thread may use it.
 */
#pragma once

#include "cache/cache.h"

/* Zeroed, but for `cache`, whose lock guards it. */
struct range_space {
	struct cache *cache;
	uint64_t claimed; /* and not yet in the folder */
	uint64_t taken;	  /* of that, by drafts */
	uint64_t in_use;  /* by all at the last look, and by this one since */
	uint64_t look_again_at;
	bool is_full;
};

/* What ranges may fill of a cache of this size. The rest is left for indexes. */
static inline uint64_t range_space_share(uint64_t limit)
{
	return limit - limit / 16;
}

/* What is only `wanted_if_spare` evicts nothing, and stays out of a cache that is half full. */
bool range_space_take(struct range_space *space, uint64_t bytes, bool wanted_if_spare);

/* Call it after the file has its name, or has gone. */
void range_space_settle(struct range_space *space, uint64_t bytes, bool is_in_folder);

/* Gives back what no draft has. */
void range_space_rest(struct range_space *space);
