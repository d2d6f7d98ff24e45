#include "support/orders.h"

#include "order/permutation.h"

int world_open(struct world *world, const struct order_data *data, size_t size,
	       const char *settings)
{
	struct rf_options options = options_from(settings);

	*world = (struct world){ size };
	options.world_size = (int64_t)size;
	for (options.rank = 0; options.rank < options.world_size; options.rank++) {
		int err = order_init(&world->orders[options.rank], data, &options);

		if (err < 0)
			return err;
	}
	world->facts = order_facts(world->orders, data->samples, &(struct digest){ 0 }, &options);
	return order_enter(world->orders, &world->at);
}

void world_close(struct world *world)
{
	for (size_t rank = 0; rank < world->size; rank++) {
		order_free(&world->orders[rank]);
		batch_indices_free(&world->deals[rank]);
	}
	world->size = 0;
}

int world_step(struct world *world)
{
	struct position from = world->at;

	for (size_t rank = 0; rank < world->size; rank++) {
		struct position next = from;
		int err = order_batch(&world->orders[rank], &from, &world->deals[rank]);

		if (err < 0)
			return err;
		assert_ok(order_next(&world->orders[rank], &next));
		if (rank)
			assert_memory_equal(&next, &world->at, sizeof(next));
		world->at = next;
	}
	return 0;
}

int world_resume(struct world *world, const struct world *from)
{
	char state[STATE_MAX];
	int err;

	state_write(state, &from->facts, &from->at);
	err = state_read(state, &world->facts, &world->at);
	return err < 0 ? err : order_enter(world->orders, &world->at);
}

uint64_t draw(uint64_t *seed, uint64_t bound)
{
	*seed = key_derive(*seed, 0);
	return *seed % bound;
}

const uint32_t *random_lengths(size_t count, uint32_t most, uint64_t seed)
{
	uint32_t *lengths = keep_until_test_ends(calloc(count, sizeof(*lengths)));

	for (size_t i = 0; i < count; i++)
		lengths[i] = (uint32_t)draw(&seed, 1 + draw(&seed, 1 + draw(&seed, most + 1)));
	return lengths;
}

struct chunk_plan random_chunks(uint64_t samples, uint64_t most, uint64_t open, uint64_t seed)
{
	uint64_t *ends = keep_until_test_ends(calloc(samples, sizeof(*ends)));
	size_t count = 0;

	for (uint64_t end = 0; end < samples; ends[count++] = end = MIN(end, samples))
		end += 1 + draw(&seed, most);
	return (struct chunk_plan){ ends, count, open, count };
}
