#include "order/blocks.h"

#include "order/permutation.h"

enum {
	KEY_BLOCKS,
	KEY_SHIFT,
	KEY_WINDOWS
};

const struct block_layout *blocks_layout(const struct block_layout *layouts, uint64_t position)
{
	const struct block_layout *layout = layouts;

	while (layout + 1 < layouts + MAX_LAYOUTS && layout[1].world && layout[1].base <= position)
		layout++;
	return layout;
}

/* The position, under the layout before `layout`, of the `nth` of those that it left. */
static uint64_t position_before(const struct block_layout *layout, uint64_t size, uint64_t nth)
{
	uint64_t world = layout[-1].world, base = layout[-1].base;
	uint64_t all = size - base, used = layout->base - base;
	uint64_t rank = 0;

	for (uint64_t count = world; count > 1; count -= count / 2) {
		uint64_t middle = rank + count / 2;

		if (taken_below(all, world, middle) - taken_below(used, world, middle) <= nth)
			rank = middle;
	}
	nth -= taken_below(all, world, rank) - taken_below(used, world, rank);
	nth += taken_below(used, world, rank + 1) - taken_below(used, world, rank);
	return base + nth * world + rank;
}

/* Blocks begin at another member each epoch, and the short one stays last. */
static uint64_t member_at(const struct sequence *sequence, uint64_t key, uint64_t place)
{
	uint64_t whole_blocks = sequence->size / sequence->block;
	uint64_t block = place / sequence->block;

	if (block < whole_blocks)
		block = permutation_at(whole_blocks, key_derive(key, KEY_BLOCKS), block);
	return (block * sequence->block + place % sequence->block +
		key_derive(key, KEY_SHIFT) % sequence->size) %
	       sequence->size;
}

static int add_runs(const struct sequence *sequence, uint64_t key, uint64_t from, uint64_t to,
		    struct lookahead *lookahead)
{
	while (from < to) {
		struct member_run run = { member_at(sequence, key, from) };

		run.count = MIN(sequence->block - from % sequence->block, to - from);
		run.count = MIN(run.count, sequence->size - run.first);
		if (vec_push(&lookahead->runs, run) < 0)
			return -ENOMEM;
		from += run.count;
	}
	return 0;
}

struct span {
	uint64_t start, end;
};

/* The last two are evened out, or an epoch might end on the samples of a single block. */
static struct span window_around(struct span stretch, uint64_t window, uint64_t place)
{
	uint64_t windows = divide_up(stretch.end - stretch.start, window);
	uint64_t start = place - (place - stretch.start) % window;
	uint64_t last_two, middle;

	if (windows < 2)
		return stretch;
	last_two = stretch.start + (windows - 2) * window;
	middle = last_two + (stretch.end - last_two) / 2;
	if (place < last_two)
		return (struct span){ start, start + window };
	return place < middle ? (struct span){ last_two, middle }
			      : (struct span){ middle, stretch.end };
}

/* Keeps a window ahead, a block at a time. After a jump, the window in hand is needed too. */
static int look_ahead(const struct sequence *sequence, uint64_t epoch, uint64_t key,
		      struct span held, uint64_t place, uint64_t stretch_end,
		      struct lookahead *lookahead)
{
	uint64_t start = held.start;
	uint64_t window = sequence->block * WINDOW_BLOCKS;
	uint64_t ahead = MIN(place + window, stretch_end);
	bool jumped = lookahead->epoch != epoch || !lookahead->end ||
		      (start != lookahead->start && start != lookahead->end);

	lookahead->epoch = epoch;
	lookahead->start = start;
	lookahead->end = held.end;
	if (!jumped && ahead % sequence->block)
		return 0;
	return add_runs(sequence, key, jumped ? start : ahead,
			MIN(ahead - ahead % sequence->block + sequence->block, stretch_end),
			lookahead);
}

int64_t blocks_member(const struct sequence *sequence, uint64_t epoch,
		      const struct block_layout *layouts, uint64_t position,
		      struct lookahead *lookahead)
{
	uint64_t key = sequence_key(sequence, STREAM_BLOCKS, epoch);
	uint64_t window = sequence->block * WINDOW_BLOCKS;
	uint64_t size = sequence->size, world = layouts->world;
	struct span stretch, held;
	uint64_t place, shuffled;

	for (const struct block_layout *layout = blocks_layout(layouts, position); layout > layouts;
	     layout--) {
		uint64_t turn = position - layout->base;

		position = position_before(
			layout, size,
			taken_below(size - layout->base, layout->world, turn % layout->world) +
				turn / layout->world);
	}
	stretch.start = taken_below(size, world, position % world);
	stretch.end = taken_below(size, world, position % world + 1);
	place = stretch.start + position / world;
	held = window_around(stretch, window, place);
	if (lookahead && look_ahead(sequence, epoch, key, held, place, stretch.end, lookahead) < 0)
		return -ENOMEM;
	shuffled = permutation_at(held.end - held.start,
				  key_derive(key_derive(key, KEY_WINDOWS), held.start),
				  place - held.start);
	return (int64_t)member_at(sequence, key, held.start + shuffled);
}

/* With no room left, ranks go on reading the old stretches, which costs only locality. */
void blocks_lay_out(struct block_layout *layouts, uint64_t world, uint64_t position)
{
	size_t at = (size_t)(blocks_layout(layouts, position) - layouts);

	at += layouts[at].world != world && layouts[at].base < position;
	if (at < MAX_LAYOUTS && layouts[at].world != world)
		layouts[at] = (struct block_layout){ world, position };
}

bool blocks_layouts_are_sound(const struct block_layout *layouts, uint64_t position)
{
	for (size_t i = 1; i < MAX_LAYOUTS; i++)
		if (layouts[i].world
			    ? !layouts[i - 1].world || layouts[i].base <= layouts[i - 1].base ||
				      layouts[i].base > position || layouts[i].world > UINT32_MAX
			    : layouts[i].base != 0)
			return false;
	return !layouts[0].base && layouts[0].world <= UINT32_MAX &&
	       (layouts[0].world || !position);
}
