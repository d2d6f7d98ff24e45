/* A keyed permutation of [0, size) with no table: any position is computed directly. */
#pragma once

#include "base/util.h"

/* Folds `value` into `key`, giving a key unrelated to both. */
uint64_t key_derive(uint64_t key, uint64_t value);

/* The values at positions [first, first + count), which lie within the size. */
void permutation_fill(uint64_t size, uint64_t key, uint64_t first, size_t count, int64_t *values);
uint64_t permutation_at(uint64_t size, uint64_t key, uint64_t position);
