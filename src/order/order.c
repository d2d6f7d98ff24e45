#include "order/order.h"

#include "base/options.h"
#include "order/grouped.h"
#include "order/permutation.h"
#include "order/tail.h"

#define BUCKETS_FOR_MAX_TOKENS 16
#define MAX_ROW_LENGTH (1 << 22)

#define DRAWS_FOR_A_SUBSTITUTE 64

void batch_indices_free(struct batch_indices *indices)
{
	vec_free(&indices->samples);
	vec_free(&indices->positions);
	vec_free(&indices->pieces);
	vec_free(&indices->row_ends);
	vec_free(&indices->lookahead.runs);
	vec_free(&indices->step);
}

static int resize_indices(struct batch_indices *indices, size_t count)
{
	return vec_resize(&indices->samples, count) ?: vec_resize(&indices->positions, count);
}

int batch_indices_set_run(struct batch_indices *indices, uint64_t first, size_t count)
{
	indices->real = count;
	indices->pieces.count = indices->row_ends.count = indices->lookahead.runs.count = 0;
	if (resize_indices(indices, count) < 0)
		return -ENOMEM;
	for (size_t row = 0; row < count; row++)
		indices->samples.at[row] = indices->positions.at[row] = (int64_t)(first + row);
	return 0;
}

int indices_check(const void *list, size_t count, uint64_t samples)
{
	if (!count || count > MAX_BATCH_SIZE)
		return fail(EINVAL, "a batch takes from 1 to %d indices", MAX_BATCH_SIZE);
	for (size_t i = 0; i < count; i++) {
		uint64_t index = load_u64((const uint8_t *)list + i * sizeof(index));

		if (index >= samples)
			return fail(ERANGE, "there is no sample %ld in a dataset of %lu",
				    (int64_t)index, samples);
	}
	return 0;
}

void order_free(struct order *order)
{
	sequence_free(&order->sequence);
	grouped_free(order);
}

static int check_combination(const struct order_data *data, const struct rf_options *options)
{
	bool groups = options->buckets != RF_NONE || options->max_tokens != RF_NONE ||
		      options_go_by_time(options);

	if (options_go_by_time(options) &&
	    (options->max_tokens != RF_NONE || options->packing || options->weigh_by))
		return fail(EINVAL,
			    "batches go by seconds here, so max_tokens, packing and weigh_by "
			    "cannot be set");
	if (named_options(options)->aspect_buckets != RF_NONE &&
	    (groups || options->packing || options->length_field || options->weigh_by ||
	     options->shuffle_block != RF_NONE))
		return fail(EINVAL, "aspect_buckets cannot go with buckets, max_tokens, packing, "
				    "length_field, weigh_by or shuffle_block");
	if (named_options(options)->repeats > 1 &&
	    (!options_shuffle(options) || options->shuffle_block != RF_NONE || data->weights))
		return fail(EINVAL,
			    "repeats leaves samples out of each epoch, so it needs shuffle, and "
			    "cannot go with shuffle_block or weights");
	if (options->packing && groups)
		return fail(EINVAL,
			    "packing fills whole rows, so it takes no buckets or max_tokens");
	if (options->packing && (options->seq_len == RF_NONE || options->seq_len > MAX_ROW_LENGTH))
		return fail(EINVAL, "packing needs seq_len, the length of a row, of at most %d",
			    MAX_ROW_LENGTH);
	if (options->weigh_by != RF_WEIGH_BY_SAMPLES && !data->weights)
		return fail(EINVAL, "weigh_by is set, but weights isn't");
	if (data->weights && data->sample_weights)
		return fail(EINVAL, "set weights or sample_weights, not both");
	if (options->shuffle_block != RF_NONE &&
	    (groups || options->packing || data->weights || data->sample_weights))
		return fail(EINVAL,
			    "shuffle_block gives each rank its own blocks, so it cannot go with "
			    "buckets, max_tokens, packing, weights or sample_weights; use "
			    "shuffle_mode=chunked");
	if (options->shuffle_block != RF_NONE && named_options(options)->shuffle_mode)
		return fail(EINVAL,
			    "set shuffle_block, or shuffle_mode and shuffle_window, not both");
	if (named_options(options)->shuffle_window != RF_AUTO && !data->chunks.ends)
		return fail(EINVAL, "shuffle_window is only for shuffle_mode=chunked");
	if (options->packing && options->batch_size == 1 && options->world_size > 1 &&
	    options->last_batch == RF_LAST_BATCH_KEEP)
		return fail(EINVAL,
			    "with batch_size=1, an epoch's packed rows may not divide among the "
			    "ranks; use last_batch=pad or discard");
	return 0;
}

static int init_sequence(struct sequence *sequence, const struct order_data *data,
			 const struct rf_options *options)
{
	*sequence = (struct sequence){
		.size = data->subset ? data->subset_size : data->samples,
		.seed = options->seed,
		.shuffle = options_shuffle(options),
		.repeats = (uint64_t)named_options(options)->repeats,
	};
	if (!sequence->size)
		return fail(EINVAL, "indices: there are none");
	for (size_t i = 0; data->subset && i < data->subset_size; i++) {
		if ((uint64_t)data->subset[i] >= data->samples)
			return fail(ERANGE, "indices: there is no sample %ld in a dataset of %lu",
				    data->subset[i], data->samples);
		if (vec_push(&sequence->subset, data->subset[i]) < 0)
			return -ENOMEM;
	}
	if (data->chunks.ends)
		indices_sort(&sequence->subset);
	if (samples_use_randomness(options)) {
		int result = indices_have_repeats(&sequence->subset);

		if (result < 0)
			return result;
		sequence->has_repeats = result || sequence->repeats > 1;
	}
	if (options->shuffle_block != RF_NONE)
		sequence->block = CLAMP((uint64_t)options->shuffle_block /
						MAX(data->bytes / data->samples, 1),
					1, MIN(sequence->size, UINT32_MAX));
	if (data->weights)
		return sequence_mix(sequence, data->weights, data->source_ends, data->sources,
				    options->weigh_by == RF_WEIGH_BY_TOKENS ? data->lengths : NULL);
	return data->sample_weights ? sequence_weigh(sequence, data->sample_weights) : 0;
}

static int check_budget(const struct order *order, const struct rf_options *options)
{
	for (uint64_t i = 0; order->max_tokens && i < order->sequence.size; i++) {
		int64_t sample = sequence_member(&order->sequence, i);
		uint64_t length = padded_length(order, order->lengths[sample]);

		if (length <= order->max_tokens)
			continue;
		if (options_go_by_time(options))
			return fail(EINVAL,
				    "sample %ld may last %g s, more than max_seconds=%lu; raise "
				    "that, or "
				    "add trim or random_span",
				    sample, (double)length / 1000, order->max_tokens / 1000);
		return fail(EINVAL, "sample %ld takes %lu tokens, more than max_tokens=%lu", sample,
			    length, order->max_tokens);
	}
	return 0;
}

int order_init(struct order *order, const struct order_data *data, const struct rf_options *options)
{
	int err;

	*order = (struct order){
		.batch_size = (uint64_t)options->batch_size,
		.rank = (uint64_t)options->rank,
		.world = (uint64_t)options->world_size,
		.tail = options->last_batch,
		.row_length = options->packing ? (uint32_t)options->seq_len : 0,
		.max_tokens = (uint64_t)MAX(
			MAX(options->max_tokens, 1000 * named_options(options)->max_seconds), 0),
		.pad_multiple = options_go_by_time(options) ? 1 : (uint64_t)options->pad_multiple,
		.window = (uint64_t)options->window,
		.lengths = data->lengths,
	};
	order->buckets = options->buckets != RF_NONE ? (uint32_t)options->buckets
			 : order->max_tokens	     ? BUCKETS_FOR_MAX_TOKENS
						     : options->packing;
	if (named_options(options)->aspect_buckets != RF_NONE)
		order->buckets = MAX_BUCKETS;
	err = check_combination(data, options) ?: init_sequence(&order->sequence, data, options);
	if (err == 0 && data->chunks.ends)
		err = sequence_chunk(&order->sequence, &data->chunks);
	if (err < 0 || !order_has_windows(order))
		return err;
	return grouped_init(order) ?: check_budget(order, options);
}

static int count_left(const struct order *order, const struct position *at, uint64_t *left)
{
	*left = order->sequence.size - (uint64_t)at->cursor;
	return order_has_windows(order) ? grouped_left(order, at, left) : 0;
}

static struct position fresh_epoch(const struct order *order, uint64_t epoch)
{
	struct position at = { .epoch = epoch };

	at.layouts[0].world = order->sequence.block ? order->world : 0;
	return at;
}

/* Moves on to the next epoch if too little is left of this one. */
static int end_epoch_if_over(const struct order *order, struct position *at)
{
	uint64_t left;
	int err = count_left(order, at, &left);

	if (err < 0 || left >= least_for_a_step(order))
		return err;
	if (order->tail == RF_LAST_BATCH_ROLLOVER && left && at->cursor >= 0) {
		at->epoch++;
		at->step = 0;
		at->cursor -= (int64_t)order->sequence.size;
	} else {
		*at = fresh_epoch(order, at->epoch + 1);
	}
	return 0;
}

/* Whether the position has a step to give, which only a whole epoch that is too small lacks. */
static int check_has_step(const struct order *order, const struct position *at, uint64_t *left)
{
	int err = count_left(order, at, left);

	if (err == 0 && *left < least_for_a_step(order))
		return fail(EINVAL,
			    "last_batch=%s leaves no batch: %s is %lu but there are only %lu %s",
			    order->tail == RF_LAST_BATCH_DISCARD ? "discard" : "rollover",
			    order->world == 1 ? "batch_size" : "batch_size times world_size",
			    least_for_a_step(order), *left,
			    order->row_length ? "packed rows" : "samples");
	return err;
}

/* Under max_tokens, keep is safe from the first step that leaves a number that the ranks divide. */
static int check_keep(const struct order *order, struct position at)
{
	uint64_t left;
	int err;

	if (order->tail != RF_LAST_BATCH_KEEP)
		return 0;
	err = count_left(order, &at, &left);
	while (err == 0 && order->max_tokens && left > order->world && left % order->world)
		err = grouped_step(order, &at, NULL) ?: count_left(order, &at, &left);
	/* Packed rows are counted only until there are too many for it to matter. */
	return err < 0 || !left || can_keep(order, left) ? err : fail_to_keep(order, left);
}

static int check_position(const struct order *order, const struct position *at)
{
	static const uint32_t nothing[MAX_BUCKETS];
	int64_t size = (int64_t)order->sequence.size;

	if (at->cursor >= size || at->cursor < -size || (at->cursor < 0 && !at->epoch) ||
	    at->epoch > MAX_EPOCHS)
		return fail(EINVAL, "its cursor, %ld, is outside an epoch of %ld samples",
			    at->cursor, size);
	if (order_has_windows(order))
		return grouped_check(order, at);
	if (order->sequence.block
		    ? !blocks_layouts_are_sound(
			      at->layouts, (uint64_t)(at->cursor + (at->cursor < 0 ? size : 0)))
		    : memcmp(at->taken, nothing, sizeof(nothing)) != 0)
		return fail(EINVAL, "it doesn't describe a place in this order");
	return 0;
}

int order_enter(const struct order *order, struct position *at)
{
	struct position entered = fresh_epoch(order, at->epoch);
	uint64_t left;
	int err = check_position(order, at) ?: check_has_step(order, &entered, &left);

	if (err < 0 || (err = check_keep(order, entered)) < 0)
		return err;
	entered = *at;
	if (order->sequence.block && entered.cursor >= 0)
		blocks_lay_out(entered.layouts, order->world, (uint64_t)entered.cursor);
	err = end_epoch_if_over(order, &entered) ?: check_keep(order, entered);
	if (err == 0)
		*at = entered;
	return err;
}

/* What is left over from windows depends on every epoch before, so those begin with nothing. */
struct position order_epoch_start(const struct order *order, uint64_t epoch)
{
	uint64_t full = order->batch_size * order->world;
	struct position at = fresh_epoch(order, epoch);

	if (order->tail == RF_LAST_BATCH_ROLLOVER && !order_has_windows(order))
		at.cursor = -(int64_t)((unsigned __int128)epoch * order->sequence.size % full);
	return at;
}

/* `first` may count back into the epoch before, or on past the end, where filler starts over. */
static void fill_from(const struct sequence *sequence, uint64_t epoch, int64_t first, size_t count,
		      int64_t *samples)
{
	while (count) {
		uint64_t position = first < 0 ? sequence->size - (uint64_t)-first
					      : (uint64_t)first % sequence->size;
		size_t now = MIN(count, sequence->size - position);

		sequence_fill(sequence, epoch - (first < 0), position, now, samples);
		first += (int64_t)now;
		samples += now;
		count -= now;
	}
}

/* Positions go round the ranks, counting from where the layout began. */
static int assign_blocks(const struct order *order, const struct position *at, uint64_t taken,
			 struct batch_indices *indices)
{
	const struct sequence *sequence = &order->sequence;
	struct position fresh = fresh_epoch(order, at->epoch);
	const struct block_layout *layouts = at->cursor < 0 ? fresh.layouts : at->layouts;
	int64_t world = (int64_t)order->world;
	int64_t first =
		(int64_t)(blocks_layout(layouts, (uint64_t)MAX(at->cursor, 0))->base + order->rank);

	first = at->cursor + ((first - at->cursor) % world + world) % world;
	indices->real = first < at->cursor + (int64_t)taken
				? divide_up((uint64_t)(at->cursor + (int64_t)taken - first),
					    order->world)
				: 0;
	if (order->tail != RF_LAST_BATCH_PAD)
		indices->samples.count = indices->positions.count = indices->real;
	for (size_t i = 0; i < indices->samples.count; i++) {
		int64_t position = first + (int64_t)i * world;
		int64_t member = position < 0
					 ? blocks_member(sequence, at->epoch - 1, at->layouts,
							 sequence->size - (uint64_t)-position, NULL)
					 : blocks_member(sequence, at->epoch, layouts,
							 (uint64_t)position % sequence->size,
							 i < indices->real ? &indices->lookahead
									   : NULL);

		if (member < 0)
			return (int)member;
		indices->samples.at[i] = sequence_member(sequence, (uint64_t)member);
		indices->positions.at[i] = position;
	}
	return 0;
}

static int take_in_order(const struct order *order, const struct position *at, uint64_t taken,
			 struct batch_indices *indices)
{
	uint64_t draws = at->epoch * order->sequence.size + (uint64_t)at->cursor;
	/* Sources recur at fixed intervals, which would give a rank the same ones each step. */
	uint64_t share = order->sequence.mixture.count ? turned_rank(order, draws) : order->rank;
	int64_t first = at->cursor + (int64_t)taken_below(taken, order->world, share);

	indices->real = taken_below(taken, order->world, share + 1) -
			taken_below(taken, order->world, share);
	if (resize_indices(indices, order->tail == RF_LAST_BATCH_PAD || order->sequence.block
					    ? order->batch_size
					    : indices->real) < 0)
		return -ENOMEM;
	if (order->sequence.block)
		return assign_blocks(order, at, taken, indices);
	fill_from(&order->sequence, at->epoch, first, indices->samples.count, indices->samples.at);
	for (size_t i = 0; i < indices->positions.count; i++)
		indices->positions.at[i] = first + (int64_t)i;
	return 0;
}

struct place {
	uint64_t epoch, position;
};

static struct place place_of(const struct order *order, const struct position *at, uint64_t nth)
{
	int64_t position = at->cursor + (int64_t)nth;

	return position < 0
		       ? (struct place){ at->epoch - 1, order->sequence.size - (uint64_t)-position }
		       : (struct place){ at->epoch, (uint64_t)position };
}

static int add_by_lane(const struct order *order, const struct position *at, uint64_t nth,
		       struct batch_indices *indices)
{
	struct place place = place_of(order, at, nth);
	struct member_run begun = { 0 };
	int64_t sample = sequence_at(&order->sequence, place.epoch, place.position, &begun);

	return vec_push(&indices->samples, sample)
		       ?: vec_push(&indices->positions, at->cursor + (int64_t)nth)
		       ?: begun.count > 1 ? vec_push(&indices->lookahead.runs, begun)
					  : 0;
}

/* Filler repeats the rank's last sample, which is in a chunk of its own, or else the step's. */
static int take_by_lane(const struct order *order, const struct position *at, uint64_t taken,
			struct batch_indices *indices)
{
	uint64_t last = taken - 1;
	struct share share;
	int err = vec_resize(&indices->step, taken);

	if (err < 0)
		return err;
	for (uint64_t i = 0; i < taken; i++) {
		struct place place = place_of(order, at, i);

		indices->step.at[i] =
			(uint64_t)sequence_lane(&order->sequence, place.epoch, place.position)
				<< 32 |
			i;
	}
	share = share_by_lane(&indices->step, order->rank, order->world);
	indices->samples.count = indices->positions.count = 0;
	for (uint64_t i = 0; err == 0 && i < taken; i++)
		if (share_has(share, indices->step.at[i]))
			err = add_by_lane(order, at, last = i, indices);
	indices->real = indices->samples.count;
	while (err == 0 && order->tail == RF_LAST_BATCH_PAD &&
	       indices->samples.count < order->batch_size)
		err = add_by_lane(order, at, last, indices);
	return err;
}

int order_batch(const struct order *order, const struct position *at, struct batch_indices *indices)
{
	struct position moved;
	uint64_t left;
	int err = check_has_step(order, at, &left);

	indices->pieces.count = indices->row_ends.count = indices->lookahead.runs.count = 0;
	if (err < 0 || !order_has_windows(order))
		return err < 0 ? err
			       : (sequence_is_chunked(&order->sequence) ? take_by_lane
									: take_in_order)(
					 order, at, taken_in_a_step(order, left), indices);
	moved = *at;
	err = grouped_step(order, &moved, indices)
		      ?: resize_indices(indices, indices->pieces.count);
	for (size_t i = 0; err == 0 && i < indices->pieces.count; i++) {
		indices->samples.at[i] = indices->pieces.at[i].sample;
		indices->positions.at[i] = indices->pieces.at[i].position;
	}
	return err;
}

int order_next(const struct order *order, struct position *at)
{
	bool was_in_leftovers = at->cursor < 0;
	int err = order_has_windows(order) ? grouped_step(order, at, NULL) : 0;

	if (err < 0)
		return err;
	if (!order_has_windows(order))
		at->cursor += (int64_t)taken_in_a_step(order,
						       order->sequence.size - (uint64_t)at->cursor);
	if (order->sequence.block && was_in_leftovers && at->cursor >= 0)
		memcpy(at->layouts, fresh_epoch(order, 0).layouts, sizeof(at->layouts));
	at->step++;
	return end_epoch_if_over(order, at);
}

uint64_t order_steps(const struct order *order, const struct position *at)
{
	uint64_t left = 0;

	if (order->max_tokens || order->row_length)
		return 0;
	count_left(order, at, &left);
	return at->step + steps_for(order, left);
}

/* Successive attempts never repeat, so even a tiny dataset's one good sample is found. */
static int64_t draw_substitute(const struct sequence *sequence, uint64_t epoch, int64_t position,
			       uint64_t attempt)
{
	uint64_t key = key_derive(sequence_key(sequence, STREAM_SUBSTITUTE, epoch),
				  (uint64_t)position);
	uint64_t drawn = permutation_at(sequence->size, key, attempt % sequence->size);
	int64_t sample = sequence_member(sequence, drawn);

	if (sequence_is_weighted(sequence))
		sequence_fill(sequence, epoch, drawn, 1, &sample);
	return sample;
}

int64_t order_substitute(const struct order *order, uint64_t epoch,
			 const struct batch_indices *indices, size_t which, unsigned attempt)
{
	uint64_t draws = order->max_tokens && indices->pieces.count ? DRAWS_FOR_A_SUBSTITUTE : 1;

	for (uint64_t draw = 0; draw < draws; draw++) {
		int64_t sample = draw_substitute(&order->sequence, epoch,
						 indices->positions.at[which],
						 attempt * draws + draw);

		if (draws == 1 ||
		    padded_length(order, order->lengths[sample]) * indices->pieces.count <=
			    order->max_tokens)
			return sample;
	}
	/* Whatever else the batch holds is known to fit. */
	return indices->pieces.at[(which + 1 + attempt) % indices->pieces.count].sample;
}
