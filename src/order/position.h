/* A place in the order. It is the same on every rank, and is all that a resume state holds. */
#pragma once

#include "base/util.h"

#define MAX_BUCKETS 64
#define MAX_LAYOUTS 16

/* From `base` on, shuffle_block shares out what is left of the epoch among `world` ranks. */
struct block_layout {
	uint64_t world;
	uint64_t base;
};

struct position {
	uint64_t epoch;
	uint64_t step; /* batches before this one in the epoch */

	/*
	 * Samples that all ranks together have had of the epoch or, where there are windows, that
	 * come before the current one. Below 0 it counts back into the last epoch's leftovers.
	 */
	int64_t cursor;

	union {
		uint32_t taken[MAX_BUCKETS];		  /* from each bucket of the window */
		struct block_layout layouts[MAX_LAYOUTS]; /* up to the first whose world is 0 */
	};
};

/* Of `count` positions dealt round `world` ranks, how many the ranks below `rank` get. */
static inline uint64_t taken_below(uint64_t count, uint64_t world, uint64_t rank)
{
	return rank * (count / world) + MIN(rank, count % world);
}
