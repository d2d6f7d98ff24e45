/*
 * The folder that indexes, unpacked files and fetched ranges are kept in. A file appears in it
 * whole, under a name that says what it is of. It may be removed at any time, but eviction spares
 * one that is held.
 */
#pragma once

#include <limits.h>
#include <pthread.h>

#include "base/text.h"
#include "base/vec.h"
#include "cache/claims.h"
#include "ringfeed.h"

#define HASH_LENGTH 16

/* One of the files that the folder holds. */
struct cache_item {
	char name[80];
	uint64_t size;
	uint64_t used_ns;
	bool is_excess;
};

typedef VEC(struct cache_item) cache_item_vec;

struct cache {
	char folder[PATH_MAX - 128]; /* "" if there is none */
	int64_t wanted_size;	     /* or RF_AUTO */
	bool is_distrusted;	     /* so every byte of it is checked before use */
	uint64_t opened_ns;	     /* what has been used since may be in use without a hold */

	pthread_mutex_t lock; /* guards all below */
	VEC(void *) holds;
	bool has_added;
	_Atomic uint64_t excess; /* bytes that it holds past the limit */

	/* See space.h. */
	cache_item_vec evictable; /* the least recently used last */
	uint64_t limit, used, drafted, kept_for_indexes;
	uint64_t list_again_at;
	struct claims claims;
	uint64_t claimed_by_others;

	/* Copies that need a descriptor: see cached_copy.h. */
	unsigned descriptors_held;
	int shared_fd;
	uint64_t shared_size;
	bool shared_is_borrowed;
};

void cache_init(struct cache *cache, const struct rf_options *options);
void cache_free(struct cache *cache);

struct cache_path {
	char text[PATH_MAX];
};

uint64_t cache_hash_number(const void *key, size_t size);

/* HASH_LENGTH digits. Two keys with one hash cost only time: each file says what it is for. */
struct phrase cache_hash(const void *key, size_t size);

/*
 * The key's hash, a dot and `ending`: "", which opens nothing, if there is no cache. Of files with
 * one key and extension, those that were used earlier are taken to be out of date.
 */
struct cache_path cache_path(const struct cache *cache, const byte_vec *key, const char *ending);

/* Opens a file and marks it as used. It is held while the descriptor or a mapping lasts. Or -1. */
int cache_get(const char *path);
int cache_get_writable(const char *path);

/* Makes a hold last until the cache is freed, or until this. */
void cache_hold_without_fd(struct cache *cache, int fd);
void cache_release_holds(struct cache *cache);

/* A file on its way into the cache. Failures set errno, and no message. */
struct cache_draft {
	int fd;
	char temporary[PATH_MAX + 32]; /* "" while it has no name */
	struct cache *cache;
	uint64_t reserved;
};

bool cache_draft_open(struct cache_draft *draft, struct cache *cache, const char *path);
void cache_draft_close(struct cache_draft *draft);

/* Names a draft, which is then held. Over NFS, replacing a file ends others' reads of it. */
bool cache_put(struct cache_draft *draft, const char *path, bool may_replace);

void cache_make_folder(const struct cache *cache);
