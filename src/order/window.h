/* A stretch of the sequence, regrouped by length: into buckets of samples, or into packed rows. */
#pragma once

#include "order/sequence.h"

/* A sample, or with packing a part of one. */
struct piece {
	int64_t sample;
	int64_t position; /* in the epoch, as a cursor counts */
	uint32_t start, length;
};

typedef VEC(struct piece) piece_vec;

/* A zeroed one is empty, and it may be filled again. */
struct window {
	uint64_t epoch;
	int64_t start, end; /* positions */
	uint64_t key;
	piece_vec members;   /* in the sequence's order, each whole */
	VEC(uint32_t) lanes; /* each one's lane key, or empty unless the shuffle is chunked */

	/* Bucket b is the items from ends[b - 1] to ends[b]. Packing has one, of rows. */
	uint32_t buckets;
	uint32_t ends[MAX_BUCKETS];
	uint32_t longest[MAX_BUCKETS];

	/* A bucket's item i is members[order[i]]. */
	VEC(uint32_t) order;

	/* Packing's own: see packing.c. */
	uint32_t row_length;
	VEC(uint32_t) shared_ends;
	VEC(uint32_t) full_rows_through;
	keyed_vec rows_by_lane;

	VEC(uint64_t) sorted; /* scratch, as is the next */
	VEC(uint32_t) links;
};

void window_free(struct window *window);

/* Sets `sorted` to each member's position within the window, with its `rank` in the high half. */
int window_sort(struct window *window, uint32_t (*rank)(const struct window *, size_t member));

/* The lane key of a bucket's item, or of a packed row. */
uint32_t window_lane(const struct window *window, uint32_t item);

/* These take a window with its members and key. */
int window_fill_buckets(struct window *window, uint32_t most_buckets);
int window_fill_rows(struct window *window, uint32_t row_length);

/* Appends the pieces of a packed row. */
int window_row(const struct window *window, uint32_t row, piece_vec *pieces);

static inline uint32_t bucket_start(const struct window *window, uint32_t bucket)
{
	return bucket ? window->ends[bucket - 1] : 0;
}
