/* Every rank's order at once, with no data behind it. */
#pragma once

#include "order/state.h"
#include "support/trainer.h"

#define MAX_TEST_RANKS 8

struct world {
	size_t size;
	struct order orders[MAX_TEST_RANKS];
	struct batch_indices deals[MAX_TEST_RANKS]; /* of the last step */
	struct order_facts facts;
	struct position at;
};

/* Starts at epoch 0. On failure it still needs closing. `settings` are as for options_from(). */
int world_open(struct world *world, const struct order_data *data, size_t size,
	       const char *settings);
void world_close(struct world *world);

/* Deals a step to every rank, and checks that they all move to the same position. */
int world_step(struct world *world);

/* Goes through the state's text. */
int world_resume(struct world *world, const struct world *from);

/* Lengths with a long tail, as documents have. They last until the test ends. */
const uint32_t *random_lengths(size_t count, uint32_t most, uint64_t seed);

/* Chunks of 1 to `most` samples, `open` of them at a time. They last until the test ends. */
struct chunk_plan random_chunks(uint64_t samples, uint64_t most, uint64_t open, uint64_t seed);

/* A number below `bound` from a seeded stream. */
uint64_t draw(uint64_t *seed, uint64_t bound);
