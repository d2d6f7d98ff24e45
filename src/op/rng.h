/* One sample's random numbers. */
#pragma once

#include <math.h>

#include "order/permutation.h"

struct rng {
	uint64_t key;
	uint64_t draws;
};

static inline uint64_t rng_bits(struct rng *rng)
{
	return key_derive(rng->key, rng->draws++);
}

static inline uint32_t rng_below(struct rng *rng, uint32_t bound)
{
	return (uint32_t)((unsigned __int128)rng_bits(rng) * bound >> 64);
}

static inline double rng_between(struct rng *rng, double low, double high)
{
	return low + (high - low) * ((double)(rng_bits(rng) >> 11) * 0x1p-53);
}

static inline bool rng_chance(struct rng *rng, double p)
{
	return rng_between(rng, 0, 1) < p;
}

static inline double rng_normal(struct rng *rng)
{
	double radius = sqrt(-2 * log(1 - rng_between(rng, 0, 1)));

	return radius * cos(rng_between(rng, 0, 2 * M_PI));
}
