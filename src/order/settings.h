/* What every part of an order goes by, and what it gives. */
#pragma once

#include "order/blocks.h"
#include "order/window.h"
#include "ringfeed.h"

struct order {
	struct sequence sequence;
	uint64_t batch_size, rank, world;
	enum rf_last_batch tail;

	/* With any of the first three, samples are regrouped within windows. */
	uint32_t buckets;
	uint32_t row_length; /* for packing */
	uint64_t max_tokens; /* or milliseconds */
	uint64_t pad_multiple;
	uint64_t window;
	const uint32_t *lengths;
	struct window_memo
		*memo; /* only saves work, but so one thread at a time may use an order */
};

/* One rank's batch. A zeroed one is ready for use, and may be used again. */
struct batch_indices {
	index_vec samples;   /* to read: one for each row, or for each piece of a packed row */
	index_vec positions; /* of each in the epoch, as a cursor counts */
	size_t real;	     /* the samples after this many are filler */

	piece_vec pieces;	/* for each sample, if there are windows */
	VEC(uint32_t) row_ends; /* for each packed row, how many pieces lie before its end */
	struct lookahead lookahead;
	keyed_vec step; /* scratch, for a chunked shuffle */
};
