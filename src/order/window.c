#include "order/window.h"

void window_free(struct window *window)
{
	vec_free(&window->members);
	vec_free(&window->lanes);
	vec_free(&window->rows_by_lane);
	vec_free(&window->order);
	vec_free(&window->shared_ends);
	vec_free(&window->full_rows_through);
	vec_free(&window->sorted);
	vec_free(&window->links);
}

/* A radix sort, which keeps equal ranks in the sequence's order and allocates only to grow. */
int window_sort(struct window *window, uint32_t (*rank)(const struct window *, size_t member))
{
	size_t count = window->members.count;
	uint64_t *from, *to;

	if (vec_resize(&window->sorted, 2 * count) < 0)
		return -ENOMEM;
	from = window->sorted.at;
	to = from + count;
	for (size_t i = 0; i < count; i++)
		from[i] = (uint64_t)rank(window, i) << 32 | i;
	for (unsigned shift = 32; shift < 64; shift += 8) {
		uint64_t *emptied = from;
		size_t starts[257] = { 0 };

		for (size_t i = 0; i < count; i++)
			starts[(from[i] >> shift & 0xff) + 1]++;
		for (size_t digit = 0; digit < 256; digit++)
			starts[digit + 1] += starts[digit];
		for (size_t i = 0; i < count; i++)
			to[starts[from[i] >> shift & 0xff]++] = from[i];
		from = to;
		to = emptied;
	}
	window->sorted.count = count;
	return 0;
}

uint32_t window_lane(const struct window *window, uint32_t item)
{
	if (window->row_length)
		return (uint32_t)(window->rows_by_lane.at[spread(window->ends[0], item)] >> 32);
	return window->lanes.at[window->order.at[item]];
}
