/* How an epoch's last samples are shared out, so that every rank takes the same number of steps. */
#pragma once

#include "order/permutation.h"
#include "order/settings.h"

/* The fewest that make a step: under discard and rollover, an epoch ends when fewer are left. */
static inline uint64_t least_for_a_step(const struct order *order)
{
	if (order->tail == RF_LAST_BATCH_KEEP || order->tail == RF_LAST_BATCH_PAD)
		return 1;
	return order->max_tokens ? order->world : order->batch_size * order->world;
}

/* What all ranks take in a step of fixed size. Under keep it leaves one for each in the last. */
static inline uint64_t taken_in_a_step(const struct order *order, uint64_t left)
{
	uint64_t full = order->batch_size * order->world;

	if (order->tail == RF_LAST_BATCH_KEEP && left > full && left < 2 * full)
		return MIN(full, left - order->world);
	return MIN(full, left);
}

/* How many steps of fixed size that many make. */
static inline uint64_t steps_for(const struct order *order, uint64_t left)
{
	uint64_t full = order->batch_size * order->world;

	return least_for_a_step(order) > 1 ? left / full : divide_up(left, full);
}

/* Whether keep can give every rank a batch at every step. */
static inline bool can_keep(const struct order *order, uint64_t left)
{
	return order->max_tokens
		       ? left >= order->world
		       : left >= divide_up(left, order->batch_size * order->world) * order->world;
}

/* Where a step's shares differ in kind, they go to other ranks each time. */
static inline uint64_t turned_rank(const struct order *order, uint64_t key)
{
	return (order->rank + key_derive(key, 0) % order->world) % order->world;
}

static inline int fail_to_keep(const struct order *order, uint64_t left)
{
	return fail(
		EINVAL,
		"last_batch=keep cannot share %lu %s among %lu ranks without an empty batch; use "
		"last_batch=pad",
		left, order->row_length ? "packed rows" : "samples", order->world);
}
