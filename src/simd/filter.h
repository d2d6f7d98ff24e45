/* Which source pixels make each new one, and with what weights. */
#pragma once

#include "simd/resampling.h"

/* A pixel's weights add up to exactly 1 in this fixed point, so a flat picture stays as it is. */
#define WEIGHT_BITS 14
#define WEIGHT_HALF (1 << (WEIGHT_BITS - 1))

/* Kernels go along a row this many pixels at a time. */
#define STEP 32

/* For a function that is to be compiled anew for each constant argument. */
#define SPECIALIZED static inline __attribute__((always_inline))

/* Steps along an axis. Its numbers are source pixels, as integers with 32 bits of fraction. */
struct walk {
	int64_t center, step, support;
	int64_t inverse; /* of how far the filter is stretched */
	double nearest, nearest_step;
	enum interpolation interpolation;
	uint32_t available;
	uint32_t most_taps;
};

struct taps {
	uint32_t first, count;
};

/* Whether each new pixel is one of the source's, in their order. */
static inline bool axis_only_crops(const struct axis *axis)
{
	return axis->extent == axis->size && axis->start >= 0 &&
	       axis->start == (uint32_t)axis->start;
}

void walk_begin(struct walk *walk, const struct axis *axis, enum interpolation interpolation,
		uint32_t available);

/* The next pixel. `weights` has room for `most_taps`. */
struct taps walk_next(struct walk *walk, int16_t *weights);

/* A narrow filter's four neighbours begin at most this far apart: 16 bytes hold 4 taps of each. */
#define MAX_SPREAD 12
#define WIDE_TAPS 16

/*
 * A row's filter, padded with zeroes to a whole STEP of pixels, and laid out for the kernels:
 *
 *           taps                     weights                     starts
 *   narrow  a multiple of 2          [position / 8][tap / 2][8][2]   [position / 4], plus
 * picks[position] wide    a multiple of WIDE_TAPS  [pixel][tap]                [pixel]
 */
struct row_filter {
	bool is_wide;
	uint32_t count, taps;
	uint32_t low, high; /* the source pixels that matter; `starts` count from `low` */
	int16_t *weights;
	uint32_t *starts;
	uint32_t *picks; /* the byte shuffle that widens a pixel's first two taps to 16 bits */
	byte_vec storage;
};

/* A step's two halves take turns, four pixels each, since AVX2 packs each lane by itself. */
static inline size_t position_of(size_t x)
{
	return x / STEP * STEP + x % 16 / 4 * 8 + x % STEP / 16 * 4 + x % 4;
}

static inline int16_t *narrow_weights(const struct row_filter *filter, size_t position)
{
	return filter->weights + position / 8 * 8 * filter->taps + position % 8 * 2;
}

int row_filter_make(struct row_filter *filter, const struct resampling *resampling,
		    uint32_t available);
