/*
 * Keeps processes from building the same thing at once. It only saves work, so a holder that shows
 * no progress for `patience` is ignored, and so is any failure to lock.
 */
#pragma once

#include "cache/cache.h"

struct cache_lock {
	int fd;
	struct cache_path path;
};

void cache_lock_take(struct cache_lock *lock, const struct cache *cache, const byte_vec *key,
		     uint64_t patience, void (*while_waiting)(void *context), void *context);
void cache_lock_show_progress(const struct cache_lock *lock);
void cache_lock_release(struct cache_lock *lock);
