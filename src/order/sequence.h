/* The sample at each position of an epoch, before any grouping or sharing out. */
#pragma once

#include "base/options.h"
#include "order/chunked.h"
#include "order/position.h"
#include "ringfeed.h"

/* Each use of the seed has its own stream. The numbers are part of the order. */
enum stream {
	STREAM_SHUFFLE = 0,
	STREAM_SUBSTITUTE = 1,
	STREAM_MIXTURE = 2,
	STREAM_WEIGHTS = 3,
	STREAM_BLOCKS = 4,
	STREAM_WINDOWS = 5,
	STREAM_AUGMENT = 6,
	STREAM_LANES = 7,
	STREAM_CHUNKS = 8,
};

typedef VEC(int64_t) index_vec;

/* One source of a mixture: a run of the members. */
struct ingredient {
	uint64_t first, count;
	uint64_t weight_before; /* of those before it; a last, empty one has the total */
};

/* Its members are the dataset's samples, or those of the subset. */
struct sequence {
	uint64_t size;
	uint64_t seed;
	bool shuffle;
	index_vec subset;		/* empty for all */
	VEC(struct ingredient) mixture; /* empty for none */
	VEC(uint64_t) weights_through;	/* each member's weight and all before it, or empty */
	uint64_t repeats;		/* positions in a row that have one member; 0 means 1 */
	bool has_repeats; /* by those, or in the subset; only found out if samples use randomness */
	uint64_t block;	  /* members in a block, or 0 */
	struct chunked chunked;
};

void sequence_free(struct sequence *sequence);

/*
 * These take a sequence whose size and subset are set, in that order of calls. Given each sample's
 * length, a mixture's weights are shares of the tokens.
 */
int sequence_mix(struct sequence *sequence, const double *weights, const uint64_t *source_ends,
		 size_t sources, const uint32_t *lengths);
int sequence_weigh(struct sequence *sequence, const double *sample_weights);

/* How a chunked shuffle cuts the dataset. */
struct chunk_plan {
	const uint64_t *ends; /* in samples; NULL for any other order */
	size_t count;
	uint64_t window, bytes; /* their ratio is the share of the chunks that are open at a time */
	bool is_default;
};

/* It comes after those two, and the subset has to be sorted. */
int sequence_chunk(struct sequence *sequence, const struct chunk_plan *plan);

static inline bool sequence_is_chunked(const struct sequence *sequence)
{
	return sequence->chunked.sources.count;
}

/* For a chunked shuffle: the position's lane key. */
uint32_t sequence_lane(const struct sequence *sequence, uint64_t epoch, uint64_t position);

/* Likewise, the sample there. `begun` is set if that is the first of a run of members. */
int64_t sequence_at(const struct sequence *sequence, uint64_t epoch, uint64_t position,
		    struct member_run *begun);

void indices_sort(index_vec *indices);

/* Returns whether a sample is listed twice, or an error. */
int indices_have_repeats(const index_vec *indices);

static inline bool samples_use_randomness(const struct rf_options *options)
{
	return options_have_ops(options) || options->plugin || options->sample_seeds;
}

uint64_t sequence_key(const struct sequence *sequence, enum stream stream, uint64_t epoch);

/* The samples at positions [first, first + count), which lie within the size. Not for blocks. */
void sequence_fill(const struct sequence *sequence, uint64_t epoch, uint64_t first, size_t count,
		   int64_t *samples);

static inline int64_t sequence_member(const struct sequence *sequence, uint64_t member)
{
	return sequence->subset.count ? sequence->subset.at[member] : (int64_t)member;
}

/* Whether an epoch may hold a sample more than once, or not at all. */
static inline bool sequence_is_weighted(const struct sequence *sequence)
{
	return sequence->mixture.count || sequence->weights_through.count;
}
