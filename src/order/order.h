/* Which samples make up each rank's batch at each step: pure functions of the data and options. */
#pragma once

#include "order/settings.h"

/* What an order has to know of the data. The arrays are borrowed until order_init() returns. */
struct order_data {
	uint64_t samples;
	uint64_t bytes;
	const int64_t *subset;
	size_t subset_size;
	const double *weights; /* for each source */
	const uint64_t *source_ends;
	size_t sources;
	const double *sample_weights; /* for each sample */
	const uint32_t *lengths; /* the same; these stay borrowed, as long as the order lasts */
	struct chunk_plan chunks;
};

void batch_indices_free(struct batch_indices *indices);

/* For a batch that is no part of an order. A sample's position is then its number. */
int batch_indices_set_run(struct batch_indices *indices, uint64_t first, size_t count);

/* Whether a list of sample numbers, which needn't be aligned, is one that makes a batch. */
int indices_check(const void *list, size_t count, uint64_t samples);

/* `options` has its rank and world settled. On failure the order still needs freeing. */
int order_init(struct order *order, const struct order_data *data,
	       const struct rf_options *options);
void order_free(struct order *order);

static inline bool order_has_windows(const struct order *order)
{
	return order->buckets;
}

/*
 * Makes a position one of this order's, or says why it cannot be. It may come from another batch
 * size or world, or be an epoch with all else zero. The rest take only such positions.
 */
int order_enter(const struct order *order, struct position *at);

/* Where an unbroken run would begin an epoch, to be entered. */
struct position order_epoch_start(const struct order *order, uint64_t epoch);

int order_batch(const struct order *order, const struct position *at,
		struct batch_indices *indices);
int order_next(const struct order *order, struct position *at);

/* In the epoch that `at` is in. Under max_tokens or packing it is 0: see step_count.h. */
uint64_t order_steps(const struct order *order, const struct position *at);

/* The sample to try in place of a damaged one of the batch's, for the `attempt`th time. */
int64_t order_substitute(const struct order *order, uint64_t epoch,
			 const struct batch_indices *indices, size_t which, unsigned attempt);
