/* Which samples make up each step: pure functions of the sample count and the options. */
#pragma once

#include "base/util.h"
#include "ringfeed.h"

struct order {
	uint64_t samples;
	uint64_t epoch_samples; /* fewer than `samples` when the last batch is discarded */
	uint64_t batch_size;
	uint64_t seed;
	bool shuffle;
};

struct position {
	uint64_t epoch;
	uint64_t step;	 /* batches before this one in the epoch */
	uint64_t cursor; /* samples before this batch in the epoch */
};

int order_init(struct order *order, uint64_t samples, const struct rf_options *options);
uint64_t order_steps(const struct order *order);

/* These take a position whose cursor is below `epoch_samples`. */
size_t order_batch_size(const struct order *order, struct position at);
void order_fill(const struct order *order, struct position at, int64_t *indices);
struct position order_next(const struct order *order, struct position at);

/* The sample to try in place of a damaged one in `row`, for the `attempt`th time. */
int64_t order_substitute(const struct order *order, struct position at, size_t row,
			 unsigned attempt);
