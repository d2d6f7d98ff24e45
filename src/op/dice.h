/* One sample's random numbers. */
#pragma once

#include "order/permutation.h"

struct dice {
	uint64_t key;
	uint64_t throws;
};

static inline uint64_t dice_bits(struct dice *dice)
{
	return key_derive(dice->key, dice->throws++);
}

static inline uint32_t dice_below(struct dice *dice, uint32_t bound)
{
	return (uint32_t)((unsigned __int128)dice_bits(dice) * bound >> 64);
}

static inline double dice_between(struct dice *dice, double low, double high)
{
	return low + (high - low) * ((double)(dice_bits(dice) >> 11) * 0x1p-53);
}
