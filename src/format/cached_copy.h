/* Content that has to be rewritten to be read at random: kept in the cache, or else in memory. */
#pragma once

#include "format/format.h"

struct copy_writer;

/* Reads the scanner's content, and writes what is to replace it. It may be run again. */
typedef int copy_fill(struct scanner *scanner, struct copy_writer *copy, void *context);

/*
 * Replaces the scanner's content, calling `fill` unless the cache has the result already. `how`
 * tells this rewriting from any other of the same file: "unpacked", "from UTF-16LE".
 *
 * If the cache is full, `chunked` may index the content in chunks instead, and otherwise fails with
 * -ENOTSUP. Without that, the copy goes past the cache's size for as long as it is in use.
 */
int cached_copy_use(struct scanner *scanner, const char *how, copy_fill *fill, void *context,
		    const struct format_ops *chunked);

/* Whether the cache would now take a copy of this size. */
bool cached_copy_would_fit(struct cache *cache, uint64_t size);

int copy_write(struct copy_writer *copy, const void *data, size_t size);

struct copy_sink {
	int (*write)(void *context, const void *data, size_t size);
	void *context;
};

/* Runs `fill` once, for whoever keeps the result some other way. */
int copy_to_sink(struct scanner *scanner, copy_fill *fill, void *context, struct copy_sink sink);

/* Guesses the final size, if not the source's. Nothing is evicted for a copy that won't fit. */
void copy_expect(struct copy_writer *copy, uint64_t size);

/* Uses what the cache has of earlier rewritings. Returns 1, or 0 if it has nothing sound. */
int cached_copy_find(struct scanner *scanner, const struct validators *then);

#define SHARED_COPY UINT32_MAX

/*
 * Ends a scan. A few cached copies keep a descriptor, and so outlive the cache. The rest are opened
 * by name, or move into one shared file, which the shard's `file` and `base` then point to.
 */
int cached_copy_settle(struct cache *cache, struct file *file, struct shard *shard);
