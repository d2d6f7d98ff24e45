/* A keyed permutation of [0, size) with no table: any position is computed directly. */
#pragma once

#include "base/util.h"

#define PERMUTATION_ROUNDS 8

struct permutation {
	uint64_t size;
	unsigned high_bits, low_bits;
	uint64_t keys[PERMUTATION_ROUNDS];
};

/* Folds `value` into `key`, giving a key unrelated to both. */
uint64_t key_derive(uint64_t key, uint64_t value);

void permutation_init(struct permutation *permutation, uint64_t size, uint64_t key);

/* The values at positions [first, first + count), which lie within the size. */
void permutation_fill(const struct permutation *permutation, uint64_t first, size_t count,
		      int64_t *values);
