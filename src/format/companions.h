/* The files that lie beside data: indexes, notes and litter. */
#pragma once

#include <limits.h>

#include "base/util.h"

#define INDEX_MAGIC "RFINDEX"

/* Whether a wildcard or a folder has swept `path` up along with the data. Anything else is data. */
bool accompanies_data(const char *path);

/* Finds the data that `path` stands for: x.rec for x.idx, or x.bin for Megatron's prefix x. */
bool find_data_of(const char *path, char data[PATH_MAX + 16]);

/* Whether the name is that of a file of many records, in a binary format. */
bool is_shard_name(const char *name);
