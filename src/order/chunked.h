/*
 * The chunked shuffle. A source's chunks are shuffled once for the run, put end to end, and cut
 * into lanes of equal length. Positions go round the lanes. In each pass a lane takes its chunks in
 * a new order, one at a time, and shuffles each. A step's samples go to the ranks by lane, so each
 * rank keeps to its own chunks, and yet a place in the order is only a cursor.
 */
#pragma once

#include "base/vec.h"

/* Members that lie together, and so are read faster together. */
struct member_run {
	uint64_t first, count;
};

struct placed_chunk {
	uint64_t place, member; /* its first of each */
};

struct lane {
	uint64_t start, end; /* places */
	uint64_t first_chunk, chunks;

	/* The piece of a chunk that was last looked at, which only saves work. */
	uint64_t key, turn, offset;
	struct member_run piece;
};

struct chunked_source {
	uint64_t first_lane;
	unsigned lane_bits;
};

/* A zeroed one has no sources. One thread at a time may use it. */
struct chunked {
	VEC(struct placed_chunk) chunks; /* the last only marks the end */
	VEC(struct lane) lanes;
	VEC(struct chunked_source) sources;
	uint32_t checksum;
};

void chunked_free(struct chunked *chunked);

/* Its members begin where the last source's ended. `lanes` is a power of two, and no more than
 * they.
 */
int chunked_add_source(struct chunked *chunked, uint64_t key, const uint64_t *chunk_ends,
		       size_t chunks, uint64_t lanes);

/* The `nth` of a source's pass. If that begins a piece, `begun` is set to it. */
uint64_t chunked_member(const struct chunked *chunked, size_t source, uint64_t pass_key,
			uint64_t nth, struct member_run *begun);

/* A permutation of `size` in which neighbours are as far apart as they can be. */
uint64_t spread(uint64_t size, uint64_t nth);

/* spread(2^32, nth mod 2^32). Its top bits are the lane, however many there are. */
static inline uint32_t lane_key(uint64_t nth)
{
	uint32_t key = __builtin_bswap32((uint32_t)nth);

	key = (key & 0x0f0f0f0f) << 4 | (key >> 4 & 0x0f0f0f0f);
	key = (key & 0x33333333) << 2 | (key >> 2 & 0x33333333);
	return (key & 0x55555555) << 1 | (key >> 1 & 0x55555555);
}

/* A step's items, each as its lane key above its number in the step. */
typedef VEC(uint64_t) keyed_vec;

/* The keyed items from `low` up to `high` are a rank's. */
struct share {
	uint64_t low, high;
};

struct share share_by_lane(const keyed_vec *items, uint64_t rank, uint64_t world);

static inline bool share_has(struct share share, uint64_t item)
{
	return item >= share.low && item < share.high;
}
