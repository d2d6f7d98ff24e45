/* Image folders as shards. */
#pragma once

#include "format/format.h"

/* Lists the folder again. Returns whether the shard has each image, and nothing that is litter. */
int folder_is_covered(struct scanner *scanner, const struct shard *shard);
