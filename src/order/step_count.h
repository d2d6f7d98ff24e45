/* Counts an epoch's steps a little at a time, since under max_tokens or packing it has to be run.
 */
#pragma once

#include "order/order.h"

/* A zeroed one is ready for use, and may be used again. */
struct step_count {
	struct order order; /* a borrowed copy with its own memo, to leave the original's alone */
	struct position from, at;
	uint64_t rows; /* packed, from `from` up to `at` */
	uint64_t steps;
	bool is_done;
};

void step_count_free(struct step_count *count);

/*
 * Works on the epoch that `from` is in, for about a window. Returns 1 once `steps` has those before
 * `from` and those after, 0 if there is more to do, or an error. Another `from` starts it afresh.
 */
int step_count_advance(struct step_count *count, const struct order *order,
		       const struct position *from);
