/* Steps over windows: buckets, max_tokens and packing. */
#pragma once

#include "order/settings.h"

int grouped_init(struct order *order);
void grouped_free(struct order *order);

/* Whether what a position has taken is there to take. */
int grouped_check(const struct order *order, const struct position *at);

/* Samples or packed rows still to come in the epoch. Rows are counted only to beyond two steps. */
int grouped_left(const struct order *order, const struct position *at, uint64_t *left);

/* Moves `at` to its window's end, adding the samples or packed rows that it passes to `count`. */
int grouped_skip_window(const struct order *order, struct position *at, uint64_t *count);

/* Moves `at` past a step, but not into another epoch. `indices`, if not NULL, gets the rank's part.
 */
int grouped_step(const struct order *order, struct position *at, struct batch_indices *indices);

/* What a batch of samples up to `length` is padded to. */
static inline uint64_t padded_length(const struct order *order, uint32_t length)
{
	return divide_up(MAX(length, 1), order->pad_multiple) * order->pad_multiple;
}
