/*
 * A document that is longer than a row gives full rows, which need only be counted, and a tail.
 * The tails, and all other documents, go longest first into the fullest row that has room.
 */
#include "base/cleanup.h"
#include "order/permutation.h"
#include "order/window.h"

#define NO_ROW UINT32_MAX

/* Under a chunked shuffle a row keeps to one group of lanes. These are part of that order. */
#define MAX_GROUP_BITS 6
#define MIN_GROUP 512

#define ROOM_BITS 23

/* Rows by the room that they have left. */
struct shelves {
	uint32_t *latest;  /* for each amount of room, a row, which links to the one before */
	uint64_t *used;	   /* a bit for each amount */
	uint64_t *summary; /* a bit for each word of those */
	size_t summary_words;
};

static uint32_t full_rows(const struct window *window, uint32_t length)
{
	return length ? (length - 1) / window->row_length : 0;
}

static uint32_t tail_of(const struct window *window, uint32_t length)
{
	return length - full_rows(window, length) * window->row_length;
}

static unsigned group_bits(const struct window *window)
{
	return MIN(63 - (unsigned)__builtin_clzll(window->lanes.count / MIN_GROUP | 1),
		   MAX_GROUP_BITS);
}

static uint32_t group_of(const struct window *window, size_t member)
{
	return window->lanes.count
		       ? (uint32_t)((uint64_t)window->lanes.at[member] >> (32 - group_bits(window)))
		       : 0;
}

static uint32_t longest_tail_first(const struct window *window, size_t member)
{
	return group_of(window, member) << ROOM_BITS |
	       (window->row_length - tail_of(window, window->members.at[member].length));
}

/* The least room that some row has, of `needed` or more, or NO_ROW. */
static uint32_t find_room(const struct shelves *shelves, uint32_t needed)
{
	uint64_t bits = shelves->used[needed / 64] >> needed % 64;
	size_t word = needed / 64 + 1;

	if (bits)
		return needed + (uint32_t)__builtin_ctzll(bits);
	for (; word / 64 < shelves->summary_words; word += 64 - word % 64) {
		bits = shelves->summary[word / 64] >> word % 64;
		if (bits) {
			word += (size_t)__builtin_ctzll(bits);
			return (uint32_t)(word * 64) +
			       (uint32_t)__builtin_ctzll(shelves->used[word]);
		}
	}
	return NO_ROW;
}

static void shelve(struct shelves *shelves, uint32_t *links, uint32_t row, uint32_t room)
{
	links[row] = shelves->used[room / 64] >> room % 64 & 1 ? shelves->latest[room] : NO_ROW;
	shelves->latest[room] = row;
	shelves->used[room / 64] |= 1ULL << room % 64;
	shelves->summary[room / 64 / 64] |= 1ULL << room / 64 % 64;
}

static uint32_t unshelve(struct shelves *shelves, const uint32_t *links, uint32_t room)
{
	uint32_t row = shelves->latest[room];

	shelves->latest[room] = links[row];
	if (links[row] == NO_ROW && !(shelves->used[room / 64] &= ~(1ULL << room % 64)))
		shelves->summary[room / 64 / 64] &= ~(1ULL << room / 64 % 64);
	return row;
}

/* Leaves each tail's row in the high half of `sorted`, and each row's count in `shared_ends`. */
static int fit_tails(struct window *window)
{
	size_t words = window->row_length / 64 + 1, summary_words = words / 64 + 1;
	scoped_free uint32_t *latest = calloc(window->row_length + 1, sizeof(*latest));
	scoped_free uint64_t *bits = calloc(words + summary_words, sizeof(*bits));
	struct shelves shelves;
	uint64_t group = 0;

	if (!latest || !bits)
		return fail_no_memory();
	shelves = (struct shelves){ latest, bits, bits + words, summary_words };
	window->shared_ends.count = 0;
	vec_each (entry, &window->sorted) {
		uint32_t tail = window->row_length - (uint32_t)(*entry >> 32) % (1 << ROOM_BITS);
		uint32_t room, row;

		if (*entry >> (32 + ROOM_BITS) != group)
			memset(bits, 0, (words + summary_words) * sizeof(*bits));
		group = *entry >> (32 + ROOM_BITS);
		room = find_room(&shelves, tail);
		if (room == NO_ROW) {
			room = window->row_length;
			row = (uint32_t)window->shared_ends.count++;
			window->shared_ends.at[row] = 0;
		} else {
			row = unshelve(&shelves, window->links.at, room);
		}
		shelve(&shelves, window->links.at, row, room - tail);
		window->shared_ends.at[row]++;
		*entry = (uint64_t)row << 32 | (uint32_t)*entry;
	}
	return 0;
}

static int add_keyed_row(struct window *window, size_t member)
{
	uint64_t row = window->rows_by_lane.count;
	uint64_t key = ((uint64_t)group_of(window, member) << 32 |
			key_derive(window->key, row) >> 32) >>
		       group_bits(window);

	return vec_push(&window->rows_by_lane, key << 32 | row);
}

static int compare_keyed(const void *left, const void *right)
{
	uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

	return (a > b) - (a < b);
}

/* By group, and at random within each. */
static int sort_rows_by_lane(struct window *window)
{
	int err = 0;

	window->rows_by_lane.count = 0;
	for (size_t i = 0; err == 0 && i < window->shared_ends.count; i++)
		err = add_keyed_row(window, window->order.at[window->shared_ends.at[i] - 1]);
	for (size_t i = 0; i < window->members.count; i++)
		for (uint32_t left = full_rows(window, window->members.at[i].length);
		     err == 0 && left; left--)
			err = add_keyed_row(window, i);
	if (err == 0 && window->rows_by_lane.count)
		qsort(window->rows_by_lane.at, window->rows_by_lane.count, sizeof(uint64_t),
		      compare_keyed);
	return err;
}

int window_fill_rows(struct window *window, uint32_t row_length)
{
	size_t count = window->members.count;
	uint64_t rows = 0;
	uint32_t start = 0;

	window->row_length = row_length;
	if (window_sort(window, longest_tail_first) < 0 || vec_resize(&window->order, count) < 0 ||
	    vec_resize(&window->links, count) < 0 || vec_reserve(&window->shared_ends, count) < 0 ||
	    vec_resize(&window->full_rows_through, count) < 0 || fit_tails(window) < 0)
		return -ENOMEM;
	vec_each (end, &window->shared_ends) {
		start += *end;
		*end = start - *end;
	}
	vec_each (entry, &window->sorted)
		window->order.at[window->shared_ends.at[*entry >> 32]++] = (uint32_t)*entry;
	for (size_t i = 0; i < count; i++) {
		rows += full_rows(window, window->members.at[i].length);
		window->full_rows_through.at[i] = (uint32_t)rows;
	}
	rows += window->shared_ends.count;
	window->buckets = 1;
	window->ends[0] = (uint32_t)rows;
	if (rows > UINT32_MAX)
		return fail(EOVERFLOW, "a window fills over 2^32 rows; lower window");
	return window->lanes.count ? sort_rows_by_lane(window) : 0;
}

static int add_full_row(const struct window *window, uint32_t row, piece_vec *pieces)
{
	const uint32_t *through = window->full_rows_through.at;
	struct piece piece;
	size_t member = 0;

	for (size_t count = window->members.count; count > 1; count -= count / 2)
		member += through[member + count / 2 - 1] <= row ? count / 2 : 0;
	piece = window->members.at[member];
	piece.start = (row - (member ? through[member - 1] : 0)) * window->row_length;
	piece.length = window->row_length;
	return vec_push(pieces, piece);
}

/* The rows are shuffled, or they would run from the longest documents to the shortest. */
int window_row(const struct window *window, uint32_t row, piece_vec *pieces)
{
	const uint32_t *ends = window->shared_ends.at;
	uint64_t shuffled =
		window->lanes.count
			? (uint32_t)window->rows_by_lane.at[spread(window->ends[0], row)]
			: permutation_at(window->ends[0], window->key, row);

	if (shuffled >= window->shared_ends.count)
		return add_full_row(window, (uint32_t)(shuffled - window->shared_ends.count),
				    pieces);
	for (uint32_t at = shuffled ? ends[shuffled - 1] : 0; at < ends[shuffled]; at++) {
		struct piece piece = window->members.at[window->order.at[at]];

		piece.start = piece.length - tail_of(window, piece.length);
		piece.length -= piece.start;
		if (vec_push(pieces, piece) < 0)
			return -ENOMEM;
	}
	return 0;
}
