/*
 * A shrunk decode turns fine stripes into broad ones, which no resize removes, and which nothing in
 * its pixels tells from real ones. The terms do, so a share of them is measured on the way to the
 * inverse transform.
 */
#pragma once

#include "simd/jpeg_kernels.h"

/* One channel's. */
struct aliasing {
	float weights[PAIR_TERMS]; /* for the squares of a pair's first block */
	uint32_t share, phase;	   /* of 2^32 */
	uint32_t measured;
	double sum;
};

/* A block becomes `size` samples, which may then be stretched. `blocks` are the first channel's. */
void aliasing_begin(struct aliasing *aliasing, const int16_t *steps, uint32_t size,
		    const bool is_stretched[2], double blocks);
void aliasing_add(struct aliasing *aliasing, int16_t *pairs, size_t first, size_t end);

/* The mean strength, in levels of the picture, of the detail that could have aliased. */
double aliasing_strength(const struct aliasing *aliasing, bool is_chroma);
