/* What .npy and IDX share: one array, whose first axis counts the samples. */
#pragma once

#include "format/format.h"

struct array {
	enum rf_dtype dtype;
	bool big_endian;
	uint32_t ndim;
	uint64_t shape[RF_MAX_DIMS + 1];
	uint64_t start;
};

/* Checks the array against the file's size and describes it as the field `data`. */
int array_open(const struct array *array, const struct scanner *scanner, struct shard *shard);

/* Puts a record in the host's byte order; the shard's variant is the width to swap. */
int array_parse(const struct shard *shard, struct record record, struct sink *sink);
