/* Keeps the lists of long videos' packets, since finding one takes a pass over the whole file. */
#pragma once

#include "cache/cache.h"
#include "codec/video/frame_table.h"
#include "dataset/media_file.h"

/* Returns whether it filled in the table's packets, of which there may be none. */
bool packet_cache_get(const struct cache *cache, const struct media_file *video,
		      struct frame_table *table);

/* Without room, the list is merely lost. */
void packet_cache_put(struct cache *cache, const struct media_file *video,
		      const struct frame_table *table);
