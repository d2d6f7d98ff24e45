/* The folder that indexes and unpacked files are kept in. Anything in it may vanish at any time. */
#pragma once

#include <limits.h>
#include <pthread.h>

#include "base/vec.h"
#include "ringfeed.h"

struct cache {
	char folder[PATH_MAX - 128]; /* "" if there is none */
	char copy[24];		     /* which copy of the data this is: see cache_set_copy() */
	bool is_distrusted;	     /* so every byte of it is checked before use */

	/* Cached copies that need a descriptor: see copy.h. */
	pthread_mutex_t lock;
	unsigned descriptors_held;
	int shared_fd;
	uint64_t shared_size;
	VEC(void *) holds; /* on those that don't keep one: see cache_hold_without_fd() */

	int held_fd;
};

void cache_init(struct cache *cache, const struct rf_options *options);
void cache_free(struct cache *cache);

struct cache_path {
	char text[PATH_MAX];
};

/* Where whatever `key` describes is kept: "", which opens nothing, if there is no cache. */
struct cache_path cache_path(const struct cache *cache, const byte_vec *key, const char *extension);

/*
 * Nodes that share the cache may each have their own copy of the data at the same paths. An index
 * holds one copy's versions, so it and its lock are named for that copy, which `source` is a file
 * of.
 */
void cache_set_copy(struct cache *cache, const char *source);
struct cache_path cache_copy_path(const struct cache *cache, const byte_vec *key,
				  const char *extension);

/* Of the folder that `path` is in. Nodes' own folders mostly differ in it, but needn't. */
uint32_t cache_folder_mark(const char *path);

/*
 * The latest index of another copy in the same folder, or "". Most of it is still good if the first
 * file was only replaced.
 */
struct cache_path cache_find_earlier_index(const struct cache *cache, const byte_vec *key);

/* Marks the index at `path` as in use, until the next call or until the cache is freed. */
void cache_hold_index(struct cache *cache, const char *path);

/* Removes the indexes of other copies that are over a day old and that nobody holds. */
void cache_prune_indexes(const struct cache *cache, const byte_vec *key);

/* Marks an open file as in use until it is closed. False if it is being removed. */
bool cache_hold(int fd);

/* Makes that last until the cache is freed. The caller has `lock`. */
void cache_hold_without_fd(struct cache *cache, int fd);

void cache_remove_if_unused(const char *path);

/* What may be another node's is left for a day, since not every file system shows its locks. */
bool cache_is_old(time_t time_made);

/* A file that appears in the cache whole, or not at all. Failures set errno, and no message. */
struct cache_draft {
	int fd;
	char temporary[PATH_MAX + 32]; /* "" while it has no name */
};

bool cache_draft_open(struct cache_draft *draft, const struct cache *cache, const char *path);
bool cache_draft_publish(struct cache_draft *draft, const char *path);
/* The same, but it fails if `path` exists. Over NFS, replacing a file ends others' reads of it. */
bool cache_draft_publish_first(struct cache_draft *draft, const char *path);
void cache_draft_close(struct cache_draft *draft);

/*
 * Keeps processes from building the same thing at once. It only saves work, so a holder that shows
 * no progress for `patience` is ignored, and so is any failure to lock.
 */
struct cache_lock {
	int fd;
	struct cache_path path;
};

void cache_lock_take(struct cache_lock *lock, const struct cache *cache, const byte_vec *key,
		     uint64_t patience, void (*while_waiting)(void *context), void *context);
void cache_lock_show_progress(const struct cache_lock *lock);
void cache_lock_release(struct cache_lock *lock);
