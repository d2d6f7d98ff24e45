/*
 * Keeps the cache within its size. The folder is the only record: a file's access time is its last
 * use, and a shared lock is a hold, so a kill at any moment leaves nothing to repair.
 */
#pragma once

#include "cache/cache.h"

enum cache_claim {
	CLAIM_FOR_INDEX,
	CLAIM_FOR_COPY, /* which leaves `kept_for_indexes` free */
};

/* In the mode of a file that there was no room for. It isn't counted, and goes when it isn't held.
 */
#define EXCESS_MARK S_IXUSR

/* Sets the room that a draft has to `size`, evicting the least recently used. False if it can't. */
bool cache_reserve(struct cache_draft *draft, uint64_t size, enum cache_claim claim);

/* Removes what is out of date, and evicts down to the limit. False if the rest is in use. */
bool cache_trim(struct cache *cache);

/* Lists the cache's own files by name, and sets `limit`, `used` and `claimed_by_others`. */
int cache_list(struct cache *cache, cache_item_vec *items);

bool cache_item_is_held(const struct cache *cache, const struct cache_item *item);

static inline bool cache_item_is_range(const struct cache_item *item)
{
	return text_ends_with(item->name, ".range");
}

/* True only if it was this call that removed it, and nobody had used it since it was listed. */
bool cache_evict_if_unused(const struct cache *cache, const struct cache_item *item);

/* False if it is held. */
bool cache_evict(struct cache *cache, const struct cache_item *item);
