#include "order/grouped.h"

#include "order/permutation.h"
#include "order/tail.h"

#define WINDOWS_KEPT 3
#define FILLED_AT_ONCE 256

struct window_memo {
	struct window windows[WINDOWS_KEPT];
	uint64_t used_at[WINDOWS_KEPT];
	uint64_t uses;
	piece_vec step; /* every rank's samples */
};

/* Takes items one by one: from one bucket, then from its neighbours, then from the next window. */
struct taker {
	struct position at;
	const struct window *window;
	uint64_t key;		       /* of the step */
	uint64_t surplus;	       /* what discard drops of the epoch */
	uint32_t dropped[MAX_BUCKETS]; /* of those, from the end of each bucket */
	uint32_t bucket;
	bool is_falling;
	bool is_sweeping; /* no bucket had enough for the step */
};

int grouped_init(struct order *order)
{
	order->memo = calloc(1, sizeof(*order->memo));
	return order->memo ? 0 : fail_no_memory();
}

void grouped_free(struct order *order)
{
	for (size_t i = 0; order->memo && i < WINDOWS_KEPT; i++)
		window_free(&order->memo->windows[i]);
	if (order->memo)
		vec_free(&order->memo->step);
	free(order->memo);
	order->memo = NULL;
}

static int fill_window(const struct order *order, struct window *window, uint64_t epoch,
		       int64_t start)
{
	const struct sequence *sequence = &order->sequence;
	uint64_t first = start < 0 ? sequence->size - (uint64_t)-start : (uint64_t)start;
	uint64_t count = MIN(order->window, sequence->size - first);
	uint64_t from = epoch - (start < 0);
	int err = vec_resize(&window->members, count);

	window->start = window->end = 0;
	for (uint64_t done = 0; err == 0 && done < count; done += FILLED_AT_ONCE) {
		size_t now = MIN(FILLED_AT_ONCE, count - done);
		int64_t samples[FILLED_AT_ONCE];

		sequence_fill(sequence, from, first + done, now, samples);
		for (size_t i = 0; i < now; i++)
			window->members.at[done + i] =
				(struct piece){ samples[i], start + (int64_t)(done + i), 0,
						order->lengths[samples[i]] };
	}
	if (err == 0 && sequence_is_chunked(sequence))
		err = vec_resize(&window->lanes, count);
	for (size_t i = 0; err == 0 && i < window->lanes.count; i++)
		window->lanes.at[i] = sequence_lane(sequence, from, first + i);
	window->key = key_derive(
		sequence->shuffle ? sequence_key(sequence, STREAM_WINDOWS, from) : 0, first);
	if (err == 0)
		err = order->row_length ? window_fill_rows(window, order->row_length)
					: window_fill_buckets(window, order->buckets);
	if (err < 0)
		return err;
	window->epoch = epoch;
	window->start = start;
	window->end = start + (int64_t)count;
	return 0;
}

/* The result lasts until two others have been asked for. */
static int find_window(const struct order *order, uint64_t epoch, int64_t start,
		       const struct window **found)
{
	struct window_memo *memo = order->memo;
	size_t chosen = 0;
	bool is_kept = false;

	for (size_t i = 0; i < WINDOWS_KEPT && !is_kept; i++) {
		const struct window *window = &memo->windows[i];

		is_kept = window->epoch == epoch && window->start == start && window->end > start;
		if (is_kept || memo->used_at[i] < memo->used_at[chosen])
			chosen = i;
	}
	memo->used_at[chosen] = ++memo->uses;
	*found = &memo->windows[chosen];
	return is_kept ? 0 : fill_window(order, &memo->windows[chosen], epoch, start);
}

static uint64_t total_taken(const struct position *at)
{
	uint64_t total = 0;

	for (size_t i = 0; i < MAX_BUCKETS; i++)
		total += at->taken[i];
	return total;
}

static uint32_t left_in_bucket(const struct taker *taker, uint32_t bucket)
{
	return taker->window->ends[bucket] - bucket_start(taker->window, bucket) -
	       taker->at.taken[bucket] - taker->dropped[bucket];
}

static uint32_t last_bucket(const struct window *window)
{
	return MAX(window->buckets, 1) - 1;
}

static uint64_t left_in_window(const struct window *window, const struct position *at)
{
	return window->ends[last_bucket(window)] - total_taken(at);
}

int grouped_check(const struct order *order, const struct position *at)
{
	uint64_t first = (uint64_t)at->cursor + (at->cursor < 0 ? order->sequence.size : 0);
	const struct window *window;
	int err = first % order->window ? fail(EINVAL, "no window begins at its cursor")
					: find_window(order, at->epoch, at->cursor, &window);

	for (uint32_t i = 0; err == 0 && i < MAX_BUCKETS; i++)
		if (at->taken[i] >
		    (i < window->buckets ? window->ends[i] - bucket_start(window, i) : 0))
			return fail(EINVAL, "it has taken more than its window holds");
	return err < 0 || left_in_window(window, at) ? err : fail(EINVAL, "its window is used up");
}

int grouped_left(const struct order *order, const struct position *at, uint64_t *left)
{
	int64_t size = (int64_t)order->sequence.size;
	const struct window *window;

	*left = (order->row_length ? 0 : (uint64_t)(size - at->cursor)) - total_taken(at);
	for (int64_t start = at->cursor; order->row_length && start < size; start = window->end) {
		int err = find_window(order, at->epoch, start, &window);

		if (err < 0)
			return err;
		*left += window->ends[0];
		if (*left > 2 * order->batch_size * order->world)
			break;
	}
	return 0;
}

int grouped_skip_window(const struct order *order, struct position *at, uint64_t *count)
{
	const struct window *window;
	int err = find_window(order, at->epoch, at->cursor, &window);

	if (err < 0)
		return err;
	*count += left_in_window(window, at);
	at->cursor = window->end;
	memset(at->taken, 0, sizeof(at->taken));
	return 0;
}

/* The most rows that max_tokens allows a rank, if `longest` is the longest. */
static uint64_t most_rows(const struct order *order, uint32_t longest)
{
	uint64_t rows = order->max_tokens / padded_length(order, longest);

	return order->batch_size > 1 ? MIN(rows, order->batch_size) : rows;
}

/* Drops the latest positions. What the last sweep would leave is mostly of the same few lengths. */
static void set_aside(const struct order *order, struct taker *taker)
{
	const struct window *window = taker->window;
	uint64_t later = order->sequence.size - (uint64_t)window->end;

	memset(taker->dropped, 0, sizeof(taker->dropped));
	for (uint64_t odd = taker->surplus; odd > later; odd--) {
		uint32_t chosen = 0, latest = 0;

		for (uint32_t i = 0; i < window->buckets; i++) {
			uint32_t end = window->ends[i] - taker->dropped[i];

			if (left_in_bucket(taker, i) && window->order.at[end - 1] >= latest) {
				latest = window->order.at[end - 1];
				chosen = i;
			}
		}
		taker->dropped[chosen]++;
	}
}

/* A bucket is chosen by the steps that it can fill, so all last as long. Else, either end is. */
static int begin_taking(const struct order *order, const struct position *at, uint64_t wanted,
			struct taker *taker)
{
	uint32_t eligible[MAX_BUCKETS];
	uint64_t total = 0, choice;
	int err = find_window(order, at->epoch, at->cursor, &taker->window);

	if (err < 0)
		return err;
	taker->at = *at;
	taker->surplus = 0;
	if (order->tail == RF_LAST_BATCH_DISCARD && !order->max_tokens && !order->row_length)
		taker->surplus = (order->sequence.size - (uint64_t)at->cursor - total_taken(at)) %
				 least_for_a_step(order);
	set_aside(order, taker);
	for (uint32_t i = 0; i < taker->window->buckets; i++) {
		if (order->max_tokens)
			wanted = most_rows(order, taker->window->longest[i]) * order->world;
		eligible[i] = (uint32_t)(left_in_bucket(taker, i) / wanted);
		total += eligible[i];
	}
	choice = taker->key = key_derive(taker->window->key, total_taken(at));
	taker->is_sweeping = !total;
	taker->is_falling = !total && choice % 2;
	taker->bucket = taker->is_falling ? last_bucket(taker->window) : 0;
	choice = total ? choice % total : 0;
	while (total && taker->bucket + 1 < taker->window->buckets &&
	       choice >= eligible[taker->bucket])
		choice -= eligible[taker->bucket++];
	return 0;
}

/* A window that is used up gives way to the next, in the position but not yet in `window`. */
static void leave_if_empty(struct taker *taker)
{
	if (taker->at.cursor != taker->window->start || left_in_window(taker->window, &taker->at))
		return;
	taker->at.cursor = taker->window->end;
	memset(taker->at.taken, 0, sizeof(taker->at.taken));
}

/* Gives the item's number in `taker->window`. The epoch must have one left. */
static int take_item(const struct order *order, struct taker *taker, uint32_t *item)
{
	if (!left_in_bucket(taker, taker->bucket))
		leave_if_empty(taker);
	if (taker->at.cursor != taker->window->start) {
		int err = find_window(order, taker->at.epoch, taker->at.cursor, &taker->window);

		if (err < 0)
			return err;
		set_aside(order, taker);
		taker->bucket = MIN(taker->bucket, last_bucket(taker->window));
		taker->is_falling = !taker->is_falling;
	}
	while (!left_in_bucket(taker, taker->bucket))
		taker->bucket =
			(taker->bucket + (taker->is_falling ? taker->window->buckets - 1 : 1)) %
			taker->window->buckets;
	*item = bucket_start(taker->window, taker->bucket) + taker->at.taken[taker->bucket]++;
	return 0;
}

static const struct piece *sample_of(const struct window *window, uint32_t item)
{
	return &window->members.at[window->order.at[item]];
}

/* How many samples the step can hold, with each rank's rows padded to the longest of them all. */
static int count_by_budget(const struct order *order, const struct position *at, uint64_t left,
			   uint64_t *count)
{
	uint64_t world = order->world, odd;
	uint32_t longest = 0, item;
	struct taker taker;
	int err = begin_taking(order, at, world, &taker);

	if (err < 0)
		return err;
	for (*count = 0;
	     *count < left && (taker.is_sweeping || left_in_bucket(&taker, taker.bucket));
	     ++*count) {
		err = take_item(order, &taker, &item);
		if (err < 0)
			return err;
		longest = MAX(longest, sample_of(taker.window, item)->length);
		if (*count / world >= most_rows(order, longest))
			break;
	}
	if (*count == left)
		return 0;
	/* Under keep, the first step with room to spare leaves a number that the ranks divide. */
	odd = order->tail == RF_LAST_BATCH_KEEP && *count >= world + left % world ? left % world
										  : 0;
	*count -= (*count - odd) % world;
	return 0;
}

static int longest_first(const void *a, const void *b)
{
	const struct piece *left = a, *right = b;

	if (left->length != right->length)
		return left->length > right->length ? -1 : 1;
	return left->position < right->position ? -1 : 1;
}

/* Dealing them round in order of length gives every rank much the same. */
static int take_samples(const struct order *order, piece_vec *step, uint64_t key,
			struct batch_indices *indices)
{
	uint64_t rows = order->max_tokens ? 1 : order->batch_size;

	qsort(step->at, step->count, sizeof(*step->at), longest_first);
	for (size_t i = turned_rank(order, key); i < step->count; i += order->world)
		if (vec_push(&indices->pieces, step->at[i]) < 0)
			return -ENOMEM;
	indices->real = indices->pieces.count;
	while (order->tail == RF_LAST_BATCH_PAD && indices->pieces.count < rows)
		if (vec_push(&indices->pieces, step->at[step->count - 1]) < 0)
			return -ENOMEM;
	return 0;
}

static int add_row(struct batch_indices *indices, const struct window *window, uint32_t row)
{
	if (window_row(window, row, &indices->pieces) < 0)
		return -ENOMEM;
	return vec_push(&indices->row_ends, (uint32_t)indices->pieces.count);
}

static int take_step(const struct order *order, struct taker *taker, uint64_t count,
		     struct batch_indices *indices)
{
	piece_vec *step = &order->memo->step;
	uint32_t item = 0;
	int err = 0;

	step->count = 0;
	for (uint64_t i = 0; err == 0 && i < count; i++) {
		err = take_item(order, taker, &item);
		if (err == 0 && indices && !order->row_length)
			err = vec_push(step, *sample_of(taker->window, item));
		else if (err == 0 && indices && i % order->world == order->rank)
			err = add_row(indices, taker->window, item);
	}
	if (err < 0 || !indices)
		return err;
	if (!order->row_length)
		return take_samples(order, step, taker->key, indices);
	indices->real = indices->pieces.count;
	while (err == 0 && order->tail == RF_LAST_BATCH_PAD &&
	       indices->row_ends.count < order->batch_size)
		err = add_row(indices, taker->window, item);
	return err;
}

static int add_item(const struct order *order, const struct taker *taker, uint32_t item,
		    struct batch_indices *indices)
{
	return order->row_length ? add_row(indices, taker->window, item)
				 : vec_push(&indices->pieces, *sample_of(taker->window, item));
}

/* The step is gone through twice, since it may span more windows than are kept. */
static int take_step_by_lane(const struct order *order, struct taker *taker, uint64_t count,
			     struct batch_indices *indices)
{
	const struct position start = taker->at;
	uint64_t rows = 0, least = order->max_tokens ? 1 : order->batch_size;
	struct share share;
	uint32_t item = 0;
	int err = vec_resize(&indices->step, count);

	for (uint64_t i = 0; err == 0 && i < count; i++)
		if ((err = take_item(order, taker, &item)) == 0)
			indices->step.at[i] = (uint64_t)window_lane(taker->window, item) << 32 | i;
	if (err < 0 || (err = begin_taking(order, &start, count, taker)) < 0)
		return err;
	share = share_by_lane(&indices->step, order->rank, order->world);
	for (uint64_t i = 0; err == 0 && i < count; i++) {
		if ((err = take_item(order, taker, &item)) < 0 ||
		    !share_has(share, indices->step.at[i]))
			continue;
		err = add_item(order, taker, item, indices);
		rows++;
	}
	indices->real = indices->pieces.count;
	for (; err == 0 && order->tail == RF_LAST_BATCH_PAD && rows < least; rows++)
		err = add_item(order, taker, item, indices);
	return err;
}

int grouped_step(const struct order *order, struct position *at, struct batch_indices *indices)
{
	struct taker taker;
	uint64_t left, count;
	int err = grouped_left(order, at, &left);

	count = taken_in_a_step(order, left);
	if (err == 0 && order->max_tokens)
		err = count_by_budget(order, at, left, &count);
	if (err == 0)
		err = begin_taking(order, at, count, &taker);
	if (err == 0 && indices && order->tail == RF_LAST_BATCH_KEEP && count < order->world)
		err = fail_to_keep(order, left);
	if (err == 0)
		err = (indices && sequence_is_chunked(&order->sequence)
			       ? take_step_by_lane
			       : take_step)(order, &taker, count, indices);
	if (err < 0)
		return err;
	leave_if_empty(&taker);
	*at = taker.at;
	return 0;
}
