/* The .idx that gives the type of a .bin's tokens, and where its sequences are. */
#pragma once

#include "format/format.h"

bool megatron_has_index(const char *data);

/* Fills in the shard's offsets and count. Returns 1, or 0 if no such index is beside the file. */
int megatron_index(struct scanner *scanner, struct shard *shard, enum rf_dtype *dtype);
