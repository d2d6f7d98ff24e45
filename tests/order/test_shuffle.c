#include <math.h>

#include "order/order.h"
#include "support/test.h"

static int64_t *epoch_order(uint64_t samples, uint64_t batch_size, uint64_t seed, uint64_t epoch,
			    int64_t *indices)
{
	struct sequence sequence = { samples, seed, true };

	for (uint64_t first = 0; first < samples; first += batch_size)
		sequence_fill(&sequence, epoch, first, MIN(batch_size, samples - first),
			      indices + first);
	return indices;
}

static void *zeroes(size_t count, size_t size)
{
	return keep_until_test_ends(calloc(count, size));
}

static void every_sample_appears_once_whatever_the_batch_size(void **state)
{
	static const uint64_t sizes[] = { 1,   2,   3,	 5,    255,  256,  257,
					  511, 512, 513, 1000, 4097, 65537 };

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		const int64_t *whole = epoch_order(sizes[i], sizes[i], i, 3, zeroes(sizes[i], 8));
		bool *seen = zeroes(sizes[i], 1);

		for (uint64_t at = 0; at < sizes[i]; at++) {
			assert_in_range(whole[at], 0, sizes[i] - 1);
			assert_false(seen[whole[at]]);
			seen[whole[at]] = true;
		}
		for (uint64_t batch_size = 1; batch_size < 10; batch_size += 3)
			assert_memory_equal(
				epoch_order(sizes[i], batch_size, i, 3, zeroes(sizes[i], 8)), whole,
				sizes[i] * 8);
	}
}

static void seed_and_epoch_each_change_the_order(void **state)
{
	const int64_t *first = epoch_order(100, 100, 0, 0, zeroes(100, 8));
	const int64_t *next_epoch = epoch_order(100, 100, 0, 1, zeroes(100, 8));
	const int64_t *next_seed = epoch_order(100, 100, 1, 0, zeroes(100, 8));

	assert_memory_not_equal(first, next_epoch, 800);
	assert_memory_not_equal(first, next_seed, 800);
	assert_memory_not_equal(next_epoch, next_seed, 800);
}

/* Within five standard deviations, on either side: too even is as wrong as too uneven. */
static void assert_uniform(const unsigned *counts, size_t samples, bool has_diagonal,
			   double expected)
{
	double cells = (double)(samples * (samples - !has_diagonal));
	double mean = cells * (1 - 1 / (double)samples);
	double statistic = 0;

	for (size_t i = 0; i < samples * samples; i++)
		if (has_diagonal || i / samples != i % samples)
			statistic += (counts[i] - expected) * (counts[i] - expected) / expected;
	if (fabs(statistic - mean) > 5 * sqrt(2 * cells))
		fail_test("chi-square is %.0f for %zu samples, not about %.0f", statistic, samples,
			  mean);
}

static void positions_and_neighbours_are_uniform(void **state)
{
	static const size_t sizes[] = { 2, 3, 4, 7, 16, 50, 256, 300 };

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		size_t samples = sizes[i];
		unsigned *at_position = zeroes(samples * samples, sizeof(unsigned));
		unsigned *followed_by = zeroes(samples * samples, sizeof(unsigned));
		int64_t *indices = zeroes(samples, 8);
		size_t epochs = 6000;

		for (size_t epoch = 0; epoch < epochs; epoch++) {
			epoch_order(samples, samples, 1, epoch, indices);
			for (size_t at = 0; at < samples; at++) {
				at_position[(size_t)indices[at] * samples + at]++;
				if (at)
					followed_by[(size_t)indices[at - 1] * samples +
						    (size_t)indices[at]]++;
			}
		}
		assert_uniform(at_position, samples, true, (double)epochs / (double)samples);
		assert_uniform(followed_by, samples, false, (double)epochs / (double)samples);
	}
}

/* A seed's order is part of the interface: these numbers never change. */
static void the_order_is_pinned(void **state)
{
	struct order huge = { { 10000000000, 42, true } };
	struct batch_indices indices = { .positions = { &(int64_t){ 7 }, 1 } };
	int64_t last[3];

	assert_memory_equal(epoch_order(10, 4, 0, 0, zeroes(10, 8)),
			    ((int64_t[]){ 1, 7, 9, 5, 3, 8, 6, 4, 0, 2 }), 80);
	assert_memory_equal(epoch_order(1000, 64, 7, 2, zeroes(1000, 8)),
			    ((int64_t[]){ 441, 326, 366, 569, 615 }), 40);
	sequence_fill(&huge.sequence, 1, 9999999997, 3, last);
	assert_memory_equal(last, ((int64_t[]){ 3387885893, 4483902017, 7394803819 }),
			    sizeof(last));
	assert_int_equal(order_substitute(&huge, 1, &indices, 0, 0), 2168560194);
}

TEST_MAIN(TEST(every_sample_appears_once_whatever_the_batch_size),
	  TEST(seed_and_epoch_each_change_the_order), TEST(positions_and_neighbours_are_uniform),
	  TEST(the_order_is_pinned))
