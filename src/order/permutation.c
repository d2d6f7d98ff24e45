/*
 * A Feistel network over the next power of two, walking cycles until the value is in range.
 * Every constant here decides the order that a seed gives, so none may change.
 */
#include "order/permutation.h"

/* Narrower halves have too few round functions to mix evenly. */
#define MIN_BITS 8

#define ROUNDS 8
#define CHUNK 64

struct permutation {
	uint64_t size;
	unsigned high_bits, low_bits;
	uint64_t keys[ROUNDS];
};

uint64_t key_derive(uint64_t key, uint64_t value)
{
	uint64_t mixed = key + (value + 1) * 0x9e3779b97f4a7c15;

	mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
	mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
	return mixed ^ mixed >> 31;
}

static inline uint64_t scramble(uint64_t half, uint64_t key, unsigned bits)
{
	uint64_t mixed = (half ^ key) * 0xbf58476d1ce4e5b9;

	return (mixed ^ mixed >> 32) * 0x94d049bb133111eb >> (64 - bits);
}

/* Round by round, so that the values' multiplications overlap. */
static inline void encipher(const struct permutation *permutation, uint64_t *values, size_t count)
{
	unsigned high_bits = permutation->high_bits;
	unsigned low_bits = permutation->low_bits;
	uint64_t high[CHUNK], *low = values;

	for (size_t i = 0; i < count; i++) {
		high[i] = values[i] >> low_bits;
		low[i] &= ((uint64_t)1 << low_bits) - 1;
	}
	for (int round = 0; round < ROUNDS; round += 2) {
		for (size_t i = 0; i < count; i++) {
			high[i] ^= scramble(low[i], permutation->keys[round], high_bits);
			low[i] ^= scramble(high[i], permutation->keys[round + 1], low_bits);
		}
	}
	for (size_t i = 0; i < count; i++)
		values[i] |= high[i] << low_bits;
}

/* Every walk takes a step before any takes its next, so they overlap and no branch is a guess. */
WITH_QUICK_SHIFTS static void fill_chunk(const struct permutation *shared, uint64_t first,
					 size_t count, int64_t *values)
{
	const struct permutation permutation = *shared;
	uint64_t walking[CHUNK];
	uint8_t rows[CHUNK];

	for (size_t row = 0; row < count; row++) {
		walking[row] = first + row;
		rows[row] = (uint8_t)row;
	}
	while (count) {
		size_t still_walking = 0;

		encipher(&permutation, walking, count);
		for (size_t i = 0; i < count; i++) {
			values[rows[i]] = (int64_t)walking[i];
			rows[still_walking] = rows[i];
			walking[still_walking] = walking[i];
			still_walking += walking[i] >= permutation.size;
		}
		count = still_walking;
	}
}

void permutation_fill(uint64_t size, uint64_t key, uint64_t first, size_t count, int64_t *values)
{
	struct permutation permutation;
	unsigned bits = MIN_BITS;

	while (bits < 63 && (uint64_t)1 << bits < size)
		bits++;
	permutation = (struct permutation){ size, bits - bits / 2, bits / 2 };
	for (unsigned round = 0; round < ROUNDS; round++)
		permutation.keys[round] = key_derive(key, round);
	for (size_t done = 0; done < count; done += CHUNK)
		fill_chunk(&permutation, first + done, MIN(CHUNK, count - done), values + done);
}

uint64_t permutation_at(uint64_t size, uint64_t key, uint64_t position)
{
	int64_t value;

	permutation_fill(size, key, position, 1, &value);
	return (uint64_t)value;
}
