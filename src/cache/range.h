/* Fetched bytes in the cache. A file is its content, then its key, and then a trailer. */
#pragma once

#include "cache/range_space.h"

/* What a range of this size takes of the cache, with a key of the usual length. */
static inline uint64_t range_footprint(uint64_t size)
{
	return align_up(size + 512, 4 * KIB);
}

/* Returns a descriptor that holds it, or -1. */
int range_get(const struct cache *cache, const byte_vec *key, uint64_t *size);

enum keeping {
	KEEP_NEVER,
	KEEP_IF_SPARE,
	KEEP_IF_POSSIBLE,
};

/* A range on its way in. What there is no room for stays in memory instead. */
struct range_draft {
	struct range_space *space;
	const byte_vec *key;
	struct cache_draft file;
	bool is_in_cache;
	uint64_t room; /* that it has taken */
	uint64_t size;
	uint32_t checksum;
	byte_vec buffer;
};

/* Fails with -ENOSPC, and no message, if it would be in memory but `must_be_kept`. */
int range_draft_open(struct range_draft *draft, struct range_space *space, const byte_vec *key,
		     uint64_t expected_size, enum keeping keeping, bool must_be_kept);

/* A zeroed one is ignored. */
void range_draft_close(struct range_draft *draft);

int range_draft_write(struct range_draft *draft, const void *data, size_t size);

/* Returns a descriptor for the content. The draft still needs closing. */
int range_draft_finish(struct range_draft *draft);
