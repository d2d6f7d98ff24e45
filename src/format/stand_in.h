/* Content that has to be rewritten to be read at random: kept in the cache, or else in memory. */
#pragma once

#include "format/scanner.h"
#include "format/shard.h"

struct stand_in;

/* Reads the scanner's content, and writes what is to replace it. It may be run twice. */
typedef int stand_in_fill(struct scanner *scanner, struct stand_in *stand_in, void *context);

/*
 * Replaces the scanner's content, calling `fill` unless the cache has the result already. `how`
 * tells this rewriting from any other of the same file: "unpacked", "from UTF-16LE".
 */
int stand_in_use(struct scanner *scanner, const char *how, stand_in_fill *fill, void *context);

int stand_in_write(struct stand_in *stand_in, const void *data, size_t size);

/* Uses what the cache has of earlier rewritings. Returns 1, or 0 if it has nothing sound. */
int stand_in_find(struct scanner *scanner, const struct provenance *then);

#define SHARED_STAND_IN UINT32_MAX

/*
 * Ends a scan. A few stand-ins keep a descriptor, and so outlive the cache. The rest are opened
 * by name, or move into one shared file, which the shard's `file` and `base` then point to.
 */
int stand_in_settle(struct cache *cache, struct file *file, struct shard *shard);
