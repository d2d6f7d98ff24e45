/* MosaicML's MDS: shards that describe themselves, and the index.json that lists them. */
#pragma once

#include "base/vec.h"

/*
 * Appends the shard files that an index names, in its order: each one's raw file if that is there,
 * or else its compressed one. Returns 1, or 0 if the file is something other than an MDS index.
 */
int mds_list_shards(const char *index_path, string_vec *paths);
