/* Seeded properties of every kind of order, over random sizes, batch sizes, worlds and tails. */
#include "base/cleanup.h"
#include "order/step_count.h"
#include "support/orders.h"

#define TRIALS 500
#define LONGEST 40
#define ROW 16
#define EPOCHS 3

static const char *const tails[] = { "keep", "discard", "rollover", "pad" };

struct trial {
	uint64_t seed;
	struct order_data data;
	const char *kind;
	enum rf_last_batch tail;
	uint64_t most_in_a_step;
	uint32_t *seen[EPOCHS]; /* by sample: times; with packing, its tokens and one more */
};

static void add_chunks(struct order_data *data, const char *kind, uint64_t seed)
{
	if (strstr(kind, "chunked"))
		data->chunks = random_chunks(data->samples, 1 + seed % 13, 1 + seed % 19, seed);
}

static struct trial make_trial(const char *kind, uint64_t number)
{
	struct trial trial = { number };

	trial.data.samples = 1 + draw(&trial.seed, number % 8 ? 60 : 700);
	trial.data.bytes = trial.data.samples;
	trial.data.lengths = random_lengths(trial.data.samples, LONGEST, number);
	add_chunks(&trial.data, kind, number);
	trial.tail = (enum rf_last_batch)draw(&trial.seed, ARRAY_SIZE(tails));
	trial.kind = text("%s seed=%lu window=%lu last_batch=%s", kind, number,
			  1 + draw(&trial.seed, 80), tails[trial.tail]);
	for (size_t epoch = 0; epoch < EPOCHS; epoch++)
		trial.seen[epoch] =
			keep_until_test_ends(calloc(trial.data.samples, sizeof(uint32_t)));
	return trial;
}

/* Only what cannot be done may be refused. */
static bool is_refused(const struct trial *trial, const struct world *world, int err)
{
	const struct order *order = world->orders;

	if (err == 0)
		return false;
	assert_int_equal(err, -EINVAL);
	assert_int_not_equal(trial->tail, RF_LAST_BATCH_PAD);
	assert_contains(rf_last_error(),
			trial->tail == RF_LAST_BATCH_KEEP ? "last_batch=pad" : "leaves no batch");
	if (trial->tail == RF_LAST_BATCH_KEEP)
		assert_true(order->world > 1);
	return true;
}

static int open_at_random(struct world *world, struct trial *trial)
{
	size_t size = 1 + draw(&trial->seed, 5);
	uint64_t batch_size = 1 + draw(&trial->seed, 6);

	trial->most_in_a_step = MAX(trial->most_in_a_step, size * batch_size);
	return world_open(world, &trial->data, size,
			  text("%s batch_size=%lu", trial->kind, batch_size));
}

static void check_rows(const struct trial *trial, const struct order *order,
		       const struct batch_indices *indices)
{
	size_t rows = order->row_length ? indices->row_ends.count : indices->samples.count;
	uint32_t longest = 0;
	size_t piece = 0;

	assert_true(rows > 0);
	vec_each (sample, &indices->samples)
		longest = MAX(longest, trial->data.lengths[*sample]);
	if (order->max_tokens)
		assert_true(rows * longest <= order->max_tokens);
	else if (trial->tail == RF_LAST_BATCH_KEEP)
		assert_true(rows <= order->batch_size);
	else
		assert_int_equal(rows, order->batch_size);
	assert_true(trial->tail == RF_LAST_BATCH_PAD || indices->real == indices->samples.count);
	vec_each (end, &indices->row_ends) {
		uint32_t tokens = 0;

		for (; piece < *end; piece++)
			tokens += indices->pieces.at[piece].length;
		assert_true(tokens <= ROW);
	}
}

static void tally(struct trial *trial, const struct world *world, uint64_t epoch)
{
	for (size_t rank = 0; rank < world->size; rank++) {
		const struct batch_indices *indices = &world->deals[rank];

		check_rows(trial, &world->orders[rank], indices);
		for (size_t i = 0; i < indices->real; i++) {
			uint64_t from = epoch - (indices->positions.at[i] < 0);
			const struct piece *piece = indices->row_ends.count ? &indices->pieces.at[i]
									    : NULL;

			if (piece && trial->data.lengths[piece->sample] <= ROW)
				assert_int_equal(piece->length, trial->data.lengths[piece->sample]);
			if (from < EPOCHS)
				trial->seen[from][indices->samples.at[i]] +=
					piece ? piece->length + !piece->start : 1;
		}
	}
}

static void check_each_once(const struct trial *trial, bool packs)
{
	for (size_t epoch = 0; epoch < EPOCHS; epoch++) {
		uint64_t missed = 0;

		for (uint64_t i = 0; i < trial->data.samples; i++) {
			uint32_t whole = packs ? trial->data.lengths[i] + 1 : 1;

			if (trial->seen[epoch][i] > whole)
				fail_test("%s: sample %lu is repeated in epoch %zu", trial->kind, i,
					  epoch);
			missed += packs && trial->tail == RF_LAST_BATCH_DISCARD
					  ? (whole - trial->seen[epoch][i]) / (ROW + 1)
					  : trial->seen[epoch][i] < whole;
		}
		if (missed >= (trial->tail == RF_LAST_BATCH_DISCARD ? trial->most_in_a_step : 1))
			fail_test("%s: %lu samples are lost in epoch %zu", trial->kind, missed,
				  epoch);
	}
}

static void no_sample_is_lost_or_repeated_as_the_world_changes(void **state)
{
	unsigned finished = 0;

	for (uint64_t number = 0; number < TRIALS; number++) {
		struct trial trial = make_trial(*state, number);
		scoped(world_close) struct world world = { 0 };
		uint64_t patience = 1 + draw(&trial.seed, 30);
		int err = open_at_random(&world, &trial);

		/* A step into the next epoch collects what has rolled over. */
		while (err == 0 && (world.at.epoch < EPOCHS || world.at.cursor < 0)) {
			uint64_t epoch = world.at.epoch;
			struct world next = { 0 };

			err = world_step(&world);
			if (err == 0)
				tally(&trial, &world, epoch);
			if (err < 0 || draw(&trial.seed, patience))
				continue;
			if (!is_refused(&trial, &next, open_at_random(&next, &trial)) &&
			    !is_refused(&trial, &next, world_resume(&next, &world))) {
				world_close(&world);
				world = next;
			} else {
				world_close(&next);
			}
		}
		if (is_refused(&trial, &world, err))
			continue;
		check_each_once(&trial, world.orders->row_length);
		finished++;
	}
	assert_true(finished > TRIALS * 2 / 3);
}

static void assert_same_indices(const struct batch_indices *indices,
				const struct batch_indices *other)
{
	assert_int_equal(indices->samples.count, other->samples.count);
	assert_int_equal(indices->real, other->real);
	assert_memory_equal(indices->samples.at, other->samples.at,
			    indices->samples.count * sizeof(int64_t));
}

static uint64_t count_steps(const struct world *world)
{
	scoped(step_count_free) struct step_count count = { 0 };
	int result;

	while ((result = step_count_advance(&count, world->orders, &world->at)) == 0)
		;
	assert_int_equal(result, 1);
	return count.steps;
}

static void stopping_anywhere_equals_an_unbroken_run(void **state)
{
	for (uint64_t number = 0; number < TRIALS / 5; number++) {
		struct trial trial = make_trial(*state, number), again = trial;
		scoped(world_close) struct world unbroken = { 0 };
		uint64_t steps = 0;

		if (is_refused(&trial, &unbroken, open_at_random(&unbroken, &trial)))
			continue;
		while (unbroken.at.epoch < 2) {
			scoped(world_close) struct world resumed = { 0 };
			struct trial same = again;
			int err;

			steps = unbroken.at.step ? steps : count_steps(&unbroken);
			assert_ok(open_at_random(&resumed, &same));
			err = world_resume(&resumed, &unbroken);
			if (is_refused(&trial, &resumed, err < 0 ? err : world_step(&resumed)))
				break;
			assert_true(resumed.at.step ? resumed.at.step < steps
						    : unbroken.at.step + 1 == steps);
			if (unbroken.at.step % 16 == 1)
				assert_int_equal(count_steps(&unbroken), steps);
			assert_ok(world_step(&unbroken));
			assert_memory_equal(&resumed.at, &unbroken.at, sizeof(resumed.at));
			for (size_t rank = 0; rank < unbroken.size; rank++)
				assert_same_indices(&resumed.deals[rank], &unbroken.deals[rank]);
		}
	}
}

static uint64_t sum_of_step(const struct world *world)
{
	uint64_t sum = 0;

	for (size_t rank = 0; rank < world->size; rank++)
		for (size_t i = 0; i < world->deals[rank].real; i++)
			sum += draw(
				&(uint64_t){ (uint64_t)(world->deals[rank].samples.at[i] * 1000 +
							world->deals[rank].positions.at[i]) },
				UINT32_MAX);
	return sum;
}

static void a_global_step_doesnt_depend_on_its_split(void **state)
{
	struct order_data data = { 203, .lengths = random_lengths(203, LONGEST, 1) };

	add_chunks(&data, *state, 7);
	for (size_t tail = RF_LAST_BATCH_DISCARD; tail <= RF_LAST_BATCH_PAD; tail++) {
		for (size_t size = 2; size <= 6; size += size == 4 ? 2 : 1) {
			const char *settings = text("%s window=50 last_batch=%s", (char *)*state,
						    tails[tail]);
			scoped(world_close) struct world one = { 0 }, many = { 0 };

			assert_ok(world_open(&one, &data, 1, text("%s batch_size=12", settings)));
			assert_ok(world_open(&many, &data, size,
					     text("%s batch_size=%zu", settings, 12 / size)));
			while (one.at.epoch < EPOCHS) {
				assert_ok(world_step(&one));
				assert_ok(world_step(&many));
				assert_int_equal(sum_of_step(&one), sum_of_step(&many));
			}
		}
	}
}

static void keep_is_refused_only_where_it_is_impossible(void **state)
{
	for (uint64_t samples = 1; samples < 40; samples++) {
		for (size_t size = 1; size <= MAX_TEST_RANKS; size++) {
			for (uint64_t batch = 1; batch < 4; batch++) {
				scoped(world_close) struct world world = { 0 };
				int err = world_open(&world, &(struct order_data){ samples }, size,
						     text("batch_size=%lu", batch));

				assert_int_equal(err < 0,
						 samples < size || (batch == 1 && samples % size));
			}
		}
	}
}

static void seeking_finds_what_has_rolled_over(void **state)
{
	scoped(world_close) struct world world = { 0 };
	struct order_data data = { 23, 23 };

	add_chunks(&data, *state, 3);
	assert_ok(world_open(&world, &data, 2,
			     text("%s batch_size=5 last_batch=rollover", (char *)*state)));
	while (world.at.epoch < 12) {
		struct position sought = order_epoch_start(world.orders, world.at.epoch);

		assert_ok(order_enter(world.orders, &sought));
		if (!world.at.step)
			assert_memory_equal(&sought, &world.at, sizeof(sought));
		assert_ok(world_step(&world));
	}
}

#define FIXED_KINDS(test) \
	TEST_WITH(test, "in order", ""), TEST_WITH(test, "shuffled", "shuffle"), \
		TEST_WITH(test, "buckets", "shuffle buckets=4"), \
		TEST_WITH(test, "packing", "shuffle packing seq_len=16"), \
		TEST_WITH(test, "chunked", "shuffle_mode=chunked"), \
		TEST_WITH(test, "chunked buckets", "shuffle_mode=chunked buckets=4"), \
		TEST_WITH(test, "chunked packing", "shuffle_mode=chunked packing seq_len=16")
#define ALL_KINDS(test) \
	FIXED_KINDS(test), TEST_WITH(test, "blocks of 1", "shuffle_block=1"), \
		TEST_WITH(test, "blocks of 3", "shuffle_block=3"), \
		TEST_WITH(test, "max_tokens", "shuffle max_tokens=64"), \
		TEST_WITH(test, "chunked max_tokens", "shuffle_mode=chunked max_tokens=64")

TEST_MAIN(ALL_KINDS(no_sample_is_lost_or_repeated_as_the_world_changes),
	  ALL_KINDS(stopping_anywhere_equals_an_unbroken_run),
	  FIXED_KINDS(a_global_step_doesnt_depend_on_its_split),
	  TEST(keep_is_refused_only_where_it_is_impossible),
	  TEST_WITH(seeking_finds_what_has_rolled_over, "shuffled", "shuffle"),
	  TEST_WITH(seeking_finds_what_has_rolled_over, "chunked", "shuffle_mode=chunked"),
	  TEST_WITH(seeking_finds_what_has_rolled_over, "blocks", "shuffle_block=2"))
