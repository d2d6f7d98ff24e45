/* Cuts a window's samples into buckets of similar length. */
#include "order/window.h"

static uint32_t shortest_first(const struct window *window, size_t member)
{
	return window->members.at[member].length;
}

static uint32_t by_lane(const struct window *window, size_t member)
{
	return window->lanes.at[member];
}

static uint32_t sorted_length(const struct window *window, uint32_t at)
{
	return (uint32_t)(window->sorted.at[at] >> 32);
}

struct cut {
	uint32_t at;
	uint64_t saving; /* in padding, were each side padded to its own longest */
};

static struct cut best_cut(const struct window *window, uint32_t bucket)
{
	uint32_t start = bucket_start(window, bucket), end = window->ends[bucket];
	struct cut best = { 0 };

	for (uint32_t at = start + 1; at < end; at++) {
		uint64_t saving = (uint64_t)(at - start) *
				  (sorted_length(window, end - 1) - sorted_length(window, at - 1));

		if (saving > best.saving)
			best = (struct cut){ at, saving };
	}
	return best;
}

/* Equal shares would leave a long tail in one bucket, which is where most padding comes from. */
static void choose_ends(struct window *window, uint32_t most_buckets)
{
	struct cut cuts[MAX_BUCKETS];

	window->buckets = 1;
	window->ends[0] = (uint32_t)window->members.count;
	cuts[0] = best_cut(window, 0);
	while (window->buckets < most_buckets) {
		uint32_t best = 0;

		for (uint32_t bucket = 1; bucket < window->buckets; bucket++)
			best = cuts[bucket].saving > cuts[best].saving ? bucket : best;
		if (!cuts[best].saving)
			return;
		for (uint32_t bucket = window->buckets++; bucket > best; bucket--) {
			window->ends[bucket] = window->ends[bucket - 1];
			cuts[bucket] = cuts[bucket - 1];
		}
		window->ends[best] = cuts[best].at;
		cuts[best] = best_cut(window, best);
		cuts[best + 1] = best_cut(window, best + 1);
	}
}

/* Any run of a bucket's items then has samples from all lanes alike, and so some for each rank. */
static int spread_over_lanes(struct window *window)
{
	if (vec_resize(&window->links, window->order.count) < 0)
		return -ENOMEM;
	memcpy(window->links.at, window->order.at, window->order.count * sizeof(uint32_t));
	for (uint32_t bucket = 0; bucket < window->buckets; bucket++) {
		uint32_t start = bucket_start(window, bucket), count = window->ends[bucket] - start;

		for (uint32_t i = 0; i < count; i++)
			window->order.at[start + i] = window->links.at[start + spread(count, i)];
	}
	return 0;
}

int window_fill_buckets(struct window *window, uint32_t most_buckets)
{
	uint32_t next[MAX_BUCKETS] = { 0 };

	if (window_sort(window, shortest_first) < 0 ||
	    vec_resize(&window->order, window->members.count) < 0)
		return -ENOMEM;
	choose_ends(window, most_buckets);
	for (uint32_t bucket = 0; bucket < window->buckets; bucket++) {
		window->longest[bucket] = sorted_length(window, window->ends[bucket] - 1);
		next[bucket] = bucket_start(window, bucket);
	}
	if (window->lanes.count && window_sort(window, by_lane) < 0)
		return -ENOMEM;
	for (uint32_t nth = 0; nth < window->members.count; nth++) {
		uint32_t i = window->lanes.count ? (uint32_t)window->sorted.at[nth] : nth;
		uint32_t bucket = 0;

		for (uint32_t count = window->buckets; count > 1; count -= count / 2)
			bucket += window->longest[bucket + count / 2 - 1] <
						  window->members.at[i].length
					  ? count / 2
					  : 0;
		window->order.at[next[bucket]++] = i;
	}
	return window->lanes.count ? spread_over_lanes(window) : 0;
}
