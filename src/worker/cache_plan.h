/* How much of the cache an order needs for its fetched ranges, and how much it may hold. */
#pragma once

#include "dataset/dataset.h"
#include "order/order.h"

struct cache_plan {
	uint64_t budget; /* of ranges that this rank holds, in use or ahead */
	uint64_t in_use; /* of those, at a time */
};

/* Fails, with the size that would do, if the cache is too small. */
int cache_plan_make(struct cache_plan *plan, struct dataset *dataset, const struct order *order,
		    const struct rf_options *options, uint64_t samples_in_a_step);
