/* What each kind of order is for: proportions, locality and little padding. */
#include <math.h>

#include "base/cleanup.h"
#include "base/crc32c.h"
#include "support/orders.h"

#define each_dealt(sample, world, rank) \
	for (size_t rank = 0; (rank) < (world)->size; (rank)++) \
		vec_each (sample, &(world)->deals[rank].samples)

static void *zeroes(size_t count, size_t size)
{
	return keep_until_test_ends(calloc(count, size));
}

static void a_mixture_keeps_its_proportions_and_its_passes(void **state)
{
	static const double weights[] = { 5, 0, 0.25, 3, 1.75 };
	static const uint64_t ends[] = { 7, 10, 310, 350, 351 };
	struct order_data data = { 351, .weights = weights, .source_ends = ends, .sources = 5 };
	scoped(world_close) struct world world = { 0 };
	uint64_t *passes = zeroes(351, sizeof(uint64_t));
	uint64_t drawn[5] = { 0 }, total = 0;

	assert_ok(world_open(&world, &data, 3, "shuffle batch_size=4"));
	while (world.at.epoch < 80) {
		int64_t cursor = world.at.cursor, step[12];
		size_t count = 0;

		assert_ok(world_step(&world));
		for (const struct batch_indices *indices = world.deals; indices < world.deals + 3;
		     indices++)
			for (size_t i = 0; i < indices->real; i++, count++)
				step[indices->positions.at[i] - cursor] = indices->samples.at[i];
		for (const int64_t *sample = step; sample < step + count; sample++) {
			size_t source = 0;

			while ((uint64_t)*sample >= ends[source])
				source++;
			assert_int_equal(passes[*sample]++,
					 drawn[source]++ /
						 (ends[source] - (source ? ends[source - 1] : 0)));
			total++;
			for (source = 0; source < 5; source++)
				assert_true(fabs((double)drawn[source] -
						 (double)total * weights[source] / 10) <= 1.5);
		}
	}
	assert_int_equal(total, 80 * 351);
	assert_int_equal(drawn[1], 0);
}

static void each_sample_gets_its_weight_in_every_epoch(void **state)
{
	static const double weights[] = { 0, 1, 1, 0.5, 2.5, 1e-9, 3, 0 };
	scoped(world_close) struct world world = { 0 };
	double overall[8] = { 0 };

	assert_ok(world_open(&world, &(struct order_data){ 8, .sample_weights = weights }, 2,
			     "shuffle batch_size=4"));
	for (int epoch = 0; epoch < 2000; epoch++) {
		double counts[8] = { 0 };

		assert_ok(world_step(&world));
		each_dealt(sample, &world, rank) counts[*sample]++;
		for (size_t i = 0; i < 8; i++) {
			assert_true(fabs(counts[i] - weights[i]) < 1);
			overall[i] += counts[i] / 2000;
		}
	}
	for (size_t i = 0; i < 8; i++)
		assert_true(fabs(overall[i] - weights[i]) < 0.05);
}

static void nothing_outside_a_subset_appears(void **state)
{
	static const int64_t subset[] = { 90, 3, 41, 7, 60, 99 };
	static const double weights[] = { 1, 1 };
	static const uint64_t ends[] = { 50, 100 };
	static const char *const kinds[] = { "", "shuffle", "shuffle_block=2",
					     "shuffle buckets=2" };
	struct order_data data = { 100, 100, subset, 6, .lengths = random_lengths(100, 9, 0) };

	for (size_t kind = 0; kind <= ARRAY_SIZE(kinds); kind++) {
		scoped(world_close) struct world world = { 0 };
		int64_t sum = 0;

		if (kind == ARRAY_SIZE(kinds))
			data = (struct order_data){ 100, 100, subset, 6, weights, ends, 2 };
		assert_ok(world_open(&world, &data, 2,
				     text("%s batch_size=3", kinds[kind % ARRAY_SIZE(kinds)])));
		assert_ok(world_step(&world));
		each_dealt(sample, &world, rank) sum += *sample * *sample;
		assert_int_equal(sum, 90 * 90 + 3 * 3 + 41 * 41 + 7 * 7 + 60 * 60 + 99 * 99);
		for (unsigned attempt = 0; attempt < 20; attempt++) {
			int64_t other = order_substitute(world.orders, 0, world.deals, 1, attempt);

			assert_non_null(memmem(subset, sizeof(subset), &other, sizeof(other)));
		}
	}
}

/* Returns how often neighbours in the file go to different ranks, over the rest of the epoch. */
static size_t count_changes_of_rank(struct world *world, size_t samples)
{
	uint8_t *owners = zeroes(samples, 1);
	bool *asked_for = zeroes(samples * world->size, 1);
	size_t changes = 0, asked = 0, read = 0;
	uint8_t last = 0;

	while (!world->at.epoch) {
		assert_ok(world_step(world));
		for (size_t rank = 0; rank < world->size; rank++)
			vec_each (run, &world->deals[rank].lookahead.runs)
				memset(asked_for + rank * samples + run->first, true, run->count);
		each_dealt(sample, world, rank)
		{
			assert_true(asked_for[rank * samples + (size_t)*sample]);
			owners[*sample] = (uint8_t)(rank + 1);
			read++;
		}
	}
	for (size_t i = 0; i < samples; i++) {
		changes += owners[i] && owners[i] != last;
		last = owners[i] ? owners[i] : last;
	}
	for (size_t i = 0; i < samples * world->size; i++)
		asked += asked_for[i];
	assert_true(asked < read + read / 4);
	return changes;
}

static void ranks_get_whole_blocks_even_after_a_change_of_world(void **state)
{
	struct order_data data = { 200003, 200003 };
	scoped(world_close) struct world two = { 0 }, three = { 0 };

	assert_ok(world_open(&two, &data, 2, "shuffle_block=20 batch_size=50"));
	assert_ok(world_open(&three, &data, 3, "shuffle_block=20 batch_size=32"));
	for (int step = 0; step < 300; step++)
		assert_ok(world_step(&two));
	assert_ok(world_resume(&three, &two));
	/* Only the two windows that are cut in half are shared sample by sample. */
	assert_in_range(count_changes_of_rank(&three, 200003), 3000,
			10000 + 2 * 20 * WINDOW_BLOCKS);
	assert_ok(world_resume(&three, &(struct world){ .facts = two.facts }));
	assert_in_range(count_changes_of_rank(&three, 200003), 3000, 10000);
}

static double padding_waste(const struct order_data *data, const char *settings)
{
	scoped(world_close) struct world world = { 0 };
	double tokens = 0, slots = 0;

	assert_ok(world_open(&world, data, 4, settings));
	while (!world.at.epoch) {
		uint32_t longest = 0;
		size_t rows = 0;

		assert_ok(world_step(&world));
		/* Every rank waits for the one with the longest. */
		each_dealt(sample, &world, rank)
		{
			longest = MAX(longest, data->lengths[*sample]);
			tokens += data->lengths[*sample];
			rows++;
		}
		slots += (double)rows * longest;
	}
	return 1 - tokens / slots;
}

static void buckets_and_budgets_waste_little(void **state)
{
	struct order_data data = { 50000, .lengths = random_lengths(50000, 4000, 3) };

	assert_true(padding_waste(&data, "shuffle batch_size=8") > 0.7);
	assert_true(padding_waste(&data, "shuffle batch_size=8 buckets=16") < 0.2);
	assert_true(padding_waste(&data, "shuffle max_tokens=16000") < 0.2);
}

static void no_rank_is_tied_to_a_source_or_a_length(void **state)
{
	struct order_data data = { 16000, .lengths = random_lengths(16000, 4000, 3),
				   .source_ends = (uint64_t[]){ 4000, 16000 }, .sources = 2 };
	scoped(world_close) struct world mixed = { 0 }, bucketed = { 0 };
	uint64_t rare[4] = { 0 }, tokens[4] = { 0 };

	assert_ok(world_open(&bucketed, &data, 4, "shuffle batch_size=2 buckets=4"));
	data.weights = (double[]){ 1, 7 };
	assert_ok(world_open(&mixed, &data, 4, "shuffle batch_size=2"));
	while (!mixed.at.epoch) {
		assert_ok(world_step(&mixed));
		assert_ok(world_step(&bucketed));
		each_dealt(sample, &mixed, rank) rare[rank] += *sample < 4000;
		each_dealt(sample, &bucketed, rank) tokens[rank] += data.lengths[*sample];
	}
	for (size_t rank = 0; rank < 4; rank++) {
		assert_in_range(rare[rank], 420, 580);
		assert_in_range(tokens[rank], tokens[0] * 96 / 100, tokens[0] * 104 / 100);
	}
}

static void a_budget_doesnt_run_from_short_to_long(void **state)
{
	struct order_data data = { 30000, .lengths = random_lengths(30000, 4000, 3) };
	scoped(world_close) struct world world = { 0 };
	uint64_t tokens[2] = { 0 }, seen = 0;

	assert_ok(world_open(&world, &data, 1, "shuffle max_tokens=8000"));
	while (world.at.epoch < 4) {
		assert_ok(world_step(&world));
		each_dealt(sample, &world, rank)
			tokens[seen++ / 15000 % 2] += data.lengths[*sample];
	}
	assert_in_range(tokens[1], tokens[0] * 85 / 100, tokens[0] * 115 / 100);
}

static void buckets_discard_what_a_plain_shuffle_does(void **state)
{
	struct order_data data = { 1000, .lengths = random_lengths(1000, 4000, 3) };

	for (int window = 50; window < 1100; window += 70) {
		const char *plainly = "shuffle batch_size=64 last_batch=discard";
		scoped(world_close) struct world plain = { 0 }, bucketed = { 0 };
		uint8_t seen[2][1000] = { 0 };

		assert_ok(world_open(&plain, &data, 2, plainly));
		assert_ok(world_open(&bucketed, &data, 2,
				     text("%s buckets=8 window=%d", plainly, window)));
		while (!plain.at.epoch) {
			assert_ok(world_step(&plain));
			assert_ok(world_step(&bucketed));
			each_dealt(sample, &plain, rank) seen[0][*sample]++;
			each_dealt(sample, &bucketed, rank) seen[1][*sample]++;
		}
		assert_memory_equal(seen[0], seen[1], sizeof(seen[0]));
	}
}

static void blocks_are_mixed_to_the_end_of_an_epoch(void **state)
{
	scoped(world_close) struct world world = { 0 };

	assert_ok(world_open(&world, &(struct order_data){ 13000, 13000 }, 1,
			     "shuffle_block=100 batch_size=100"));
	while (!world.at.epoch) {
		bool seen[130] = { 0 };
		size_t blocks = 0;

		assert_ok(world_step(&world));
		each_dealt(sample, &world, rank) seen[*sample / 100] = true;
		for (size_t i = 0; i < ARRAY_SIZE(seen); i++)
			blocks += seen[i];
		assert_in_range(blocks, 40, 100);
	}
}

static void packing_is_best_fit(void **state)
{
	static const uint32_t lengths[] = { 3, 6, 0, 25, 4, 7, 5 };
	scoped(world_close) struct world world = { 0 };
	const struct batch_indices *indices = world.deals;
	size_t piece = 0;

	assert_ok(world_open(&world, &(struct order_data){ 7, .lengths = lengths }, 1,
			     "packing seq_len=10 batch_size=9"));
	assert_ok(world_step(&world));
	assert_int_equal(indices->row_ends.count, 5);
	vec_each (end, &indices->row_ends) {
		const char *row = "|";

		for (; piece < *end; piece++)
			row = text("%s%ld:%u+%u ", row, indices->pieces.at[piece].sample,
				   indices->pieces.at[piece].start,
				   indices->pieces.at[piece].length);
		assert_contains("|3:0+10 |3:10+10 |5:0+7 0:0+3 2:0+0 |1:0+6 4:0+4 |3:20+5 6:0+5 |",
				text("%s|", row));
	}
}

static void a_state_from_another_order_says_what_differs(void **state)
{
	static const char *const cases[][2] = {
		{ "shuffle seed=2", "it was saved with seed 1, but now that is 2" },
		{ "seed=1", "it was saved with shuffle true, but now that is unset" },
		{ "shuffle seed=1 buckets=2", "saved with buckets unset, but now that is 2" },
		{ "shuffle_block=9 seed=1", "shuffle_block" },
	};
	static const char *const damaged[][2] = {
		{ "", "isn't one that ringfeed saved" },
		{ "{\"epoch\": 1}", "isn't one that ringfeed saved" },
		{ "{\"version\": 2}", "version 2 of the format" },
	};
	struct order_data data = { 50, 50, .lengths = random_lengths(50, 9, 0) };
	scoped(world_close) struct world saved = { 0 }, other = { 0 };

	assert_ok(world_open(&saved, &data, 1, "shuffle seed=1"));
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_ok(world_open(&other, &data, 1, cases[i][0]));
		assert_fails(world_resume(&other, &saved), EINVAL, cases[i][1]);
		world_close(&other);
	}
	assert_ok(world_open(&other, &(struct order_data){ 51 }, 1, "shuffle seed=1"));
	assert_fails(world_resume(&other, &saved), EINVAL,
		     "a dataset of 50 samples, and this one has 51");
	saved.at.cursor = 50;
	assert_fails(world_resume(&saved, &saved), EINVAL, "outside an epoch of 50 samples");
	for (size_t i = 0; i < ARRAY_SIZE(damaged); i++) {
		assert_true(state_read(damaged[i][0], &saved.facts, &saved.at) < 0);
		assert_contains(rf_last_error(), damaged[i][1]);
	}
}

/* A seed's order and its states are part of the interface: these numbers never change. */
static void every_kind_is_pinned(void **state)
{
	static const struct {
		const char *settings;
		uint32_t checksum;
	} pins[] = {
		{ "shuffle batch_size=7", 0x193b8667 },
		{ "shuffle batch_size=7 last_batch=pad", 0xbb3afdd2 },
		{ "shuffle batch_size=7 last_batch=rollover", 0x1ac2253f },
		{ "shuffle_block=2 batch_size=7", 0xa7ca895a },
		{ "shuffle batch_size=7 buckets=5 window=300", 0x67b542ca },
		{ "shuffle batch_size=7 buckets=5 window=300 last_batch=discard", 0xf689e734 },
		{ "shuffle batch_size=2 buckets=3 window=3", 0x8cbac685 },
		{ "shuffle max_tokens=400 pad_multiple=8 window=300", 0xc4011ae1 },
		{ "shuffle packing seq_len=32 batch_size=2 window=300", 0x783cac69 },
		{ "shuffle batch_size=7 weights=x", 0xf818b7f6 },
		{ "shuffle batch_size=7 weights=x weigh_by=tokens", 0x9ffb7130 },
		{ "shuffle batch_size=7 sample_weights=x", 0x8671b2f6 },
		{ "shuffle_mode=chunked batch_size=7", 0x489a6e9c },
		{ "shuffle_mode=chunked batch_size=7 last_batch=pad", 0xcace6a57 },
		{ "shuffle_mode=chunked batch_size=7 buckets=5 window=300", 0xb6d36731 },
		{ "shuffle_mode=chunked max_tokens=400 window=300", 0xebd79cee },
		{ "shuffle_mode=chunked packing seq_len=32 batch_size=2", 0x96ec9f65 },
		{ "shuffle_mode=chunked batch_size=7 weights=x", 0xafddc516 },
		{ "shuffle_mode=chunked batch_size=7 sample_weights=x", 0x87cda60c },
	};
	double *weights = zeroes(1000, sizeof(double));
	uint64_t chunk_ends[100];

	for (int i = 0; i < 1000; i++)
		weights[i] = 1 + i % 7 / 3.0;
	for (uint64_t i = 0; i < ARRAY_SIZE(chunk_ends); i++)
		chunk_ends[i] = 10 * i + (i % 2 ? 10 : 7);
	for (size_t i = 0; i < ARRAY_SIZE(pins); i++) {
		struct order_data data = { 1000, 1000, .lengths = random_lengths(1000, 100, 5),
					   .source_ends = (uint64_t[]){ 100, 700, 1000 },
					   .sources = 3 };
		scoped(world_close) struct world world = { 0 };
		char saved[STATE_MAX];
		uint32_t checksum = 0;

		data.weights = strstr(pins[i].settings, " weights") ? weights : NULL;
		data.sample_weights = strstr(pins[i].settings, "sample_weights") ? weights : NULL;
		if (strstr(pins[i].settings, "chunked"))
			data.chunks = (struct chunk_plan){ chunk_ends, 100, 8, 100 };
		assert_ok(world_open(&world, &data, 3, text("%s seed=11", pins[i].settings)));
		while (world.at.epoch < 2) {
			assert_ok(world_step(&world));
			each_dealt(sample, &world, rank) checksum =
				crc32c(checksum + (uint32_t)rank, sample, sizeof(*sample));
			state_write(saved, &world.facts, &world.at);
			checksum = crc32c(checksum, saved, strlen(saved));
		}
		assert_int_equal(checksum, pins[i].checksum);
	}
}

TEST_MAIN(TEST(a_mixture_keeps_its_proportions_and_its_passes),
	  TEST(each_sample_gets_its_weight_in_every_epoch), TEST(nothing_outside_a_subset_appears),
	  TEST(ranks_get_whole_blocks_even_after_a_change_of_world),
	  TEST(no_rank_is_tied_to_a_source_or_a_length),
	  TEST(a_budget_doesnt_run_from_short_to_long),
	  TEST(buckets_discard_what_a_plain_shuffle_does),
	  TEST(blocks_are_mixed_to_the_end_of_an_epoch), TEST(buckets_and_budgets_waste_little),
	  TEST(packing_is_best_fit), TEST(a_state_from_another_order_says_what_differs),
	  TEST(every_kind_is_pinned))
