/* What the chunked shuffle is for: few chunks open at a time, and each on one node. */
#include <math.h>

#include "base/cleanup.h"
#include "support/orders.h"

#define SAMPLES 131072
#define CHUNK 32
#define CHUNKS (SAMPLES / CHUNK)
#define LANES 64

static struct order_data make_data(void)
{
	uint64_t *ends = keep_until_test_ends(calloc(CHUNKS, sizeof(*ends)));

	for (uint64_t i = 0; i < CHUNKS; i++)
		ends[i] = (i + 1) * CHUNK;
	return (struct order_data){ SAMPLES, .lengths = random_lengths(SAMPLES, 100, 3),
				    .chunks = { ends, CHUNKS, LANES, CHUNKS } };
}

/* Marks the chunks that the lower and the upper half of the ranks read, until `epoch` begins. */
static void run_two_nodes(struct world *world, uint64_t epoch, uint8_t nodes[CHUNKS])
{
	while (world->at.epoch < epoch) {
		assert_ok(world_step(world));
		for (size_t rank = 0; rank < world->size; rank++)
			vec_each (sample, &world->deals[rank].samples)
				nodes[*sample / CHUNK] |= (uint8_t)(1 << (2 * rank / world->size));
	}
}

static double larger_share(const uint8_t nodes[CHUNKS])
{
	unsigned counts[2] = { 0 };

	for (size_t i = 0; i < CHUNKS; i++) {
		counts[0] += nodes[i] & 1;
		counts[1] += nodes[i] >> 1;
	}
	return (double)MAX(counts[0], counts[1]) * CHUNK / SAMPLES;
}

static void each_node_keeps_to_its_own_chunks(void **state)
{
	static const double weights[] = { 1, 3 };
	static const uint64_t source_ends[] = { SAMPLES / 4, SAMPLES };
	struct order_data data = make_data();

	if (strstr(*state, "weights")) {
		data.weights = weights;
		data.source_ends = source_ends;
		data.sources = 2;
	}
	for (size_t size = 2; size <= 6; size += 4) {
		scoped(world_close) struct world world = { 0 };
		uint8_t nodes[CHUNKS] = { 0 };

		assert_ok(world_open(&world, &data, size,
				     text("shuffle_mode=chunked %s", (char *)*state)));
		run_two_nodes(&world, 1, nodes);
		if (larger_share(nodes) > 0.6)
			fail_test("a node of %zu ranks reads %.3f of the chunks", size / 2,
				  larger_share(nodes));
	}
}

/* So a cache that holds a node's share serves every later epoch. */
static void a_node_has_the_same_chunks_in_every_epoch(void **state)
{
	struct order_data data = make_data();
	scoped(world_close) struct world world = { 0 };
	uint8_t nodes[CHUNKS] = { 0 };

	assert_ok(world_open(&world, &data, 4, "shuffle_mode=chunked batch_size=32"));
	run_two_nodes(&world, 3, nodes);
	assert_true(larger_share(nodes) == 0.5);
}

static void a_window_of_chunks_is_open_and_all_of_it_is_drawn_on(void **state)
{
	struct order_data data = make_data();
	scoped(world_close) struct world world = { 0 };
	uint8_t taken[CHUNKS] = { 0 };
	int64_t firsts[2] = { 0 };
	unsigned open = 0;

	assert_ok(world_open(&world, &data, 1, "shuffle_mode=chunked batch_size=64"));
	while (world.at.epoch < 2) {
		struct position at = world.at;
		bool is_in_batch[CHUNKS] = { 0 };

		assert_ok(world_step(&world));
		vec_each (sample, &world.deals->samples) {
			size_t chunk = (size_t)*sample / CHUNK;

			assert_false(is_in_batch[chunk]);
			is_in_batch[chunk] = true;
			open += taken[chunk]++ % CHUNK == 0;
			open -= taken[chunk] % CHUNK == 0;
			assert_true(open <= LANES);
			firsts[at.epoch] += at.step ? 0 : (int64_t)chunk;
		}
	}
	assert_int_not_equal(firsts[0], firsts[1]);
}

static void a_mixture_keeps_its_proportions_and_its_passes(void **state)
{
	struct order_data data = {
		400, .weights = (double[]){ 3, 1 }, .source_ends = (uint64_t[]){ 40, 400 },
		.sources = 2, .chunks = { (uint64_t[]){ 10, 15, 40, 100, 101, 250, 400 }, 7, 1, 2 }
	};
	scoped(world_close) struct world world = { 0 };
	unsigned times[400] = { 0 }, small = 0, total = 0;

	assert_ok(world_open(&world, &data, 2, "shuffle_mode=chunked batch_size=4"));
	while (world.at.epoch < 18) {
		assert_ok(world_step(&world));
		for (size_t rank = 0; rank < 2; rank++) {
			vec_each (sample, &world.deals[rank].samples) {
				times[*sample]++;
				small += *sample < 40;
				total++;
			}
		}
		assert_true(fabs(small - 0.75 * total) <= 1);
	}
	for (size_t i = 0; i < 400; i++)
		assert_int_equal(times[i], i < 40 ? 135 : 5);
}

static void a_subset_gives_just_its_members(void **state)
{
	static const int64_t subset[] = { 90, 3, 41, 7, 60, 99, 7 };
	struct order_data data = { 100, 100, subset, 7, .chunks = random_chunks(100, 9, 4, 1) };
	scoped(world_close) struct world world = { 0 };
	int times[100] = { 0 };

	assert_ok(world_open(&world, &data, 1, "shuffle_mode=chunked batch_size=7"));
	assert_ok(world_step(&world));
	vec_each (sample, &world.deals->samples)
		times[*sample]++;
	for (size_t i = 0; i < ARRAY_SIZE(subset); i++)
		times[subset[i]]--;
	assert_memory_equal(times, (int[100]){ 0 }, sizeof(times));
}

static void a_state_from_other_chunks_is_refused(void **state)
{
	struct order_data data = { 100, .chunks = random_chunks(100, 9, 4, 1) };
	scoped(world_close) struct world saved = { 0 }, other = { 0 }, global = { 0 };

	assert_ok(world_open(&saved, &data, 1, "shuffle_mode=chunked"));
	data.chunks = random_chunks(100, 9, 4, 2);
	assert_ok(world_open(&other, &data, 1, "shuffle_mode=chunked"));
	assert_int_equal(world_resume(&other, &saved), -EINVAL);
	assert_contains(rf_last_error(), "chunks");
	assert_ok(world_open(&global, &(struct order_data){ 100 }, 1, "shuffle"));
	assert_int_equal(world_resume(&global, &saved), -EINVAL);
	assert_contains(rf_last_error(), "shuffle_mode");
	assert_int_equal(world_resume(&saved, &global), -EINVAL);
}

TEST_MAIN(TEST_WITH(each_node_keeps_to_its_own_chunks, "plain", "batch_size=25"),
	  TEST_WITH(each_node_keeps_to_its_own_chunks, "a mixture", "batch_size=32 weights=x"),
	  TEST_WITH(each_node_keeps_to_its_own_chunks, "buckets", "batch_size=32 buckets=8"),
	  TEST_WITH(each_node_keeps_to_its_own_chunks, "max_tokens", "max_tokens=1000"),
	  TEST_WITH(each_node_keeps_to_its_own_chunks, "packing",
		    "batch_size=8 packing seq_len=128"),
	  TEST(a_node_has_the_same_chunks_in_every_epoch),
	  TEST(a_window_of_chunks_is_open_and_all_of_it_is_drawn_on),
	  TEST(a_mixture_keeps_its_proportions_and_its_passes),
	  TEST(a_subset_gives_just_its_members), TEST(a_state_from_other_chunks_is_refused))
