/*
 * A Feistel network over the next power of two, walking cycles until the value is in range.
 * Every constant here decides the order that a seed gives, so none may change.
 */
#include "order/permutation.h"

/* Narrower halves have too few round functions to mix evenly. */
#define LEAST_BITS 8

/* Independent walks run side by side, to fill the multiplier's pipeline. */
#define LANES 4

uint64_t key_derive(uint64_t key, uint64_t value)
{
	uint64_t mixed = key + (value + 1) * 0x9e3779b97f4a7c15;

	mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
	mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
	return mixed ^ mixed >> 31;
}

void permutation_init(struct permutation *permutation, uint64_t size, uint64_t key)
{
	unsigned bits = LEAST_BITS;

	while (bits < 63 && (uint64_t)1 << bits < size)
		bits++;
	permutation->size = size;
	permutation->low_bits = bits / 2;
	permutation->high_bits = bits - bits / 2;
	for (unsigned round = 0; round < PERMUTATION_ROUNDS; round++)
		permutation->keys[round] = key_derive(key, round);
}

static inline uint64_t scramble(uint64_t half, uint64_t key, unsigned bits)
{
	uint64_t mixed = (half ^ key) * 0xbf58476d1ce4e5b9;

	return (mixed ^ mixed >> 32) * 0x94d049bb133111eb >> (64 - bits);
}

static inline void encipher(const struct permutation *permutation, uint64_t values[LANES])
{
	unsigned high_bits = permutation->high_bits;
	unsigned low_bits = permutation->low_bits;
	uint64_t high[LANES], low[LANES];

	for (int lane = 0; lane < LANES; lane++) {
		high[lane] = values[lane] >> low_bits;
		low[lane] = values[lane] & (((uint64_t)1 << low_bits) - 1);
	}
	for (int round = 0; round < PERMUTATION_ROUNDS; round += 2) {
#pragma GCC unroll 4
		for (int lane = 0; lane < LANES; lane++) {
			high[lane] ^= scramble(low[lane], permutation->keys[round], high_bits);
			low[lane] ^= scramble(high[lane], permutation->keys[round + 1], low_bits);
		}
	}
	for (int lane = 0; lane < LANES; lane++)
		values[lane] = high[lane] << low_bits | low[lane];
}

void permutation_fill(const struct permutation *permutation, uint64_t first, size_t count,
		      int64_t *values)
{
	uint64_t walks[LANES];
	size_t rows[LANES];
	size_t next = LANES;

	for (size_t lane = 0; lane < LANES; lane++) {
		rows[lane] = lane;
		walks[lane] = first + lane;
	}
	for (size_t done = 0; done < count;) {
		encipher(permutation, walks);
		for (size_t lane = 0; lane < LANES; lane++) {
			if (rows[lane] >= count || walks[lane] >= permutation->size)
				continue;
			values[rows[lane]] = (int64_t)walks[lane];
			done++;
			rows[lane] = next;
			walks[lane] = first + next++;
		}
	}
}
