#include "order/order.h"

#include "base/error.h"
#include "order/permutation.h"

/* Each use of the seed has its own stream. The numbers are part of the order. */
enum stream {
	STREAM_SHUFFLE = 0,
	STREAM_SUBSTITUTE = 1,
};

static uint64_t epoch_key(const struct order *order, enum stream stream, uint64_t epoch)
{
	return key_derive(key_derive(key_derive(0, order->seed), stream), epoch);
}

int order_init(struct order *order, uint64_t samples, const struct rf_options *options)
{
	uint64_t batch_size = (uint64_t)options->batch_size;
	uint64_t discarded = options->last_batch == RF_LAST_BATCH_DISCARD ? samples % batch_size
									  : 0;

	if (discarded == samples)
		return fail(EINVAL,
			    "last_batch=discard leaves no batch: batch_size is %lu but there are "
			    "only %lu samples",
			    batch_size, samples);
	*order = (struct order){
		.samples = samples,
		.epoch_samples = samples - discarded,
		.batch_size = batch_size,
		.seed = options->seed,
		.shuffle = options->shuffle,
	};
	return 0;
}

uint64_t order_steps(const struct order *order)
{
	return divide_up(order->epoch_samples, order->batch_size);
}

size_t order_batch_size(const struct order *order, struct position at)
{
	return MIN(order->batch_size, order->epoch_samples - at.cursor);
}

void order_fill(const struct order *order, struct position at, int64_t *indices)
{
	size_t count = order_batch_size(order, at);
	struct permutation permutation;

	if (!order->shuffle) {
		for (size_t row = 0; row < count; row++)
			indices[row] = (int64_t)(at.cursor + row);
		return;
	}
	permutation_init(&permutation, order->samples, epoch_key(order, STREAM_SHUFFLE, at.epoch));
	permutation_fill(&permutation, at.cursor, count, indices);
}

struct position order_next(const struct order *order, struct position at)
{
	at.cursor += order_batch_size(order, at);
	at.step++;
	return at.cursor < order->epoch_samples ? at : (struct position){ .epoch = at.epoch + 1 };
}

int64_t order_substitute(const struct order *order, struct position at, size_t row,
			 unsigned attempt)
{
	uint64_t key = key_derive(epoch_key(order, STREAM_SUBSTITUTE, at.epoch), at.cursor + row);
	struct permutation permutation;
	int64_t index;

	/* Successive attempts never repeat, so even a tiny dataset's one good sample is found. */
	permutation_init(&permutation, order->samples, key);
	permutation_fill(&permutation, attempt % order->samples, 1, &index);
	return index;
}
