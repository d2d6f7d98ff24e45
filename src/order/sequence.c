#include "order/sequence.h"

#include <math.h>

#include "base/cleanup.h"
#include "order/permutation.h"

/* These decide the order that a seed gives, so none may change. */
#define MIN_DEFAULT_LANES 8
#define MAX_DEFAULT_LANES 1024
#define MAX_LANES 65536

typedef unsigned __int128 wide;

void sequence_free(struct sequence *sequence)
{
	vec_free(&sequence->subset);
	vec_free(&sequence->mixture);
	vec_free(&sequence->weights_through);
	chunked_free(&sequence->chunked);
}

uint64_t sequence_key(const struct sequence *sequence, enum stream stream, uint64_t epoch)
{
	return key_derive(key_derive(key_derive(0, sequence->seed), stream), epoch);
}

/* Weights become whole numbers, so that no later step depends on how a machine rounds. */
static uint64_t whole_weight(double weight, double heaviest, int bits)
{
	return weight > 0 ? MAX((uint64_t)llround(ldexp(weight / heaviest, bits)), 1) : 0;
}

static int note_heaviest(const char *option, size_t which, double weight, double *heaviest)
{
	if (!(weight >= 0) || isinf(weight))
		return fail(EINVAL, "%s: number %zu is %g, but must be finite and not negative",
			    option, which, weight);
	*heaviest = MAX(*heaviest, weight);
	return 0;
}

/* Which of the stretches that end at `ends` has `value`. */
static size_t stretch_of(const uint64_t *ends, size_t stretches, uint64_t value)
{
	size_t low = 0;

	for (size_t count = stretches; count > 1; count -= count / 2)
		low += ends[low + count / 2 - 1] <= value ? count / 2 : 0;
	return low;
}

/* Puts each source's members together, keeping their order. */
static int group_subset(struct sequence *sequence, const uint64_t *ends, size_t sources)
{
	scoped_free int64_t *grouped = calloc(sequence->subset.count, sizeof(*grouped));
	struct ingredient *mixture = sequence->mixture.at;

	if (!grouped)
		return fail_no_memory();
	vec_each (sample, &sequence->subset)
		mixture[stretch_of(ends, sources, (uint64_t)*sample) + 1].first++;
	for (size_t i = 0; i < sources; i++)
		mixture[i + 1].first += mixture[i].first;
	vec_each (sample, &sequence->subset) {
		struct ingredient *source = &mixture[stretch_of(ends, sources, (uint64_t)*sample)];

		grouped[source->first + source->count++] = *sample;
	}
	memcpy(sequence->subset.at, grouped, sequence->subset.count * sizeof(*grouped));
	return 0;
}

/* A source whose samples are twice as long gives its share of the tokens in half as many draws. */
static int divide_by_mean_length(const struct sequence *sequence, size_t source,
				 const uint32_t *lengths, double *weight)
{
	const struct ingredient *members = &sequence->mixture.at[source];
	uint64_t tokens = 0;

	for (uint64_t i = members->first; i < members->first + members->count; i++)
		tokens += lengths[sequence_member(sequence, i)];
	if (!tokens)
		return fail(EINVAL, "weights: source %zu has a weight but no tokens", source);
	*weight /= (double)tokens / (double)members->count;
	return 0;
}

int sequence_mix(struct sequence *sequence, const double *weights, const uint64_t *source_ends,
		 size_t sources, const uint32_t *lengths)
{
	scoped_free double *shares = calloc(sources, sizeof(*shares));
	struct ingredient *mixture;
	double heaviest = 0;
	int err = 0;

	if (!shares || vec_resize(&sequence->mixture, sources + 1) < 0)
		return fail_no_memory();
	mixture = memset(sequence->mixture.at, 0, (sources + 1) * sizeof(*mixture));
	if (sequence->subset.count && group_subset(sequence, source_ends, sources) < 0)
		return -ENOMEM;
	for (size_t i = 0; i < sources; i++) {
		if (!sequence->subset.count) {
			mixture[i + 1].first = source_ends[i];
			mixture[i].count = source_ends[i] - mixture[i].first;
		}
		shares[i] = weights[i];
		if (shares[i] > 0 && !mixture[i].count)
			return fail(EINVAL, "weights: source %zu has a weight but no samples", i);
		if (shares[i] > 0 && lengths)
			err = divide_by_mean_length(sequence, i, lengths, &shares[i]);
		if (err < 0 || (err = note_heaviest("weights", i, shares[i], &heaviest)) < 0)
			return err;
	}
	for (size_t i = 0; i < sources; i++)
		mixture[i + 1].weight_before = mixture[i].weight_before +
					       whole_weight(shares[i], heaviest, 40);
	return heaviest > 0 ? 0 : fail(EINVAL, "weights: all are 0");
}

int sequence_weigh(struct sequence *sequence, const double *sample_weights)
{
	int bits = MIN(__builtin_clzll(sequence->size) - 1, 40);
	uint64_t total = 0;
	double heaviest = 0;
	int err = vec_resize(&sequence->weights_through, sequence->size);

	for (uint64_t i = 0; err == 0 && i < sequence->size; i++) {
		int64_t sample = sequence_member(sequence, i);

		err = note_heaviest("sample_weights", (size_t)sample, sample_weights[sample],
				    &heaviest);
	}
	for (uint64_t i = 0; err == 0 && i < sequence->size; i++) {
		total += whole_weight(sample_weights[sequence_member(sequence, i)], heaviest, bits);
		sequence->weights_through.at[i] = total;
	}
	return err < 0 || total ? err : fail(EINVAL, "sample_weights: all are 0");
}

static uint64_t count_lanes(const struct chunk_plan *plan, uint64_t chunks)
{
	uint64_t lanes = (uint64_t)MIN((wide)chunks * plan->window / MAX(plan->bytes, 1),
				       MAX_LANES);

	if (plan->is_default)
		lanes = CLAMP(lanes, MIN_DEFAULT_LANES, MAX_DEFAULT_LANES);
	return (uint64_t)1 << (63 - __builtin_clzll(MAX(MIN(lanes, chunks), 1)));
}

/* Chunks keep only the members that they hold, and those with none go. */
static size_t end_at_members(const index_vec *subset, const struct chunk_plan *plan, uint64_t *ends)
{
	size_t count = 0, member = 0;

	for (size_t i = 0; i < plan->count; i++) {
		size_t before = member;

		while (member < subset->count && (uint64_t)subset->at[member] < plan->ends[i])
			member++;
		if (member > before)
			ends[count++] = member;
	}
	return count;
}

int sequence_chunk(struct sequence *sequence, const struct chunk_plan *plan)
{
	scoped_free uint64_t *own = sequence->subset.count ? calloc(plan->count, sizeof(*own))
							   : NULL;
	const uint64_t *ends = sequence->subset.count ? own : plan->ends;
	size_t count = own ? end_at_members(&sequence->subset, plan, own) : plan->count;
	int err = ends ? 0 : fail_no_memory();

	for (size_t source = 0, at = 0; err == 0 && source + 1 < MAX(sequence->mixture.count, 2);
	     source++) {
		uint64_t end = sequence->mixture.count ? sequence->mixture.at[source + 1].first
						       : sequence->size;
		size_t first = at;

		while (at < count && ends[at] <= end)
			at++;
		err = chunked_add_source(
			&sequence->chunked,
			key_derive(sequence_key(sequence, STREAM_LANES, 0), source), ends + first,
			at - first, count_lanes(plan, at - first));
	}
	return err;
}

static uint64_t rounded_share(uint64_t draws, uint64_t part, uint64_t whole)
{
	return (uint64_t)(((wide)draws * part + whole / 2) / whole);
}

/*
 * The sources are halved until one is left. At each halving the left gets its share of the draws so
 * far, rounded, so no source is ever further from its own share than half a draw for each level.
 */
static const struct ingredient *find_source(const struct sequence *sequence, uint64_t *its_draw)
{
	const struct ingredient *low = sequence->mixture.at;
	const struct ingredient *high = low + sequence->mixture.count - 1;
	uint64_t draw = *its_draw;

	while (high - low > 1) {
		const struct ingredient *middle = low + (high - low) / 2;
		uint64_t part = middle->weight_before - low->weight_before;
		uint64_t whole = high->weight_before - low->weight_before;
		uint64_t to_left = rounded_share(draw, part, whole);

		if (rounded_share(draw + 1, part, whole) > to_left) {
			high = middle;
			draw = to_left;
		} else {
			low = middle;
			draw -= to_left;
		}
	}
	*its_draw = draw;
	return low;
}

static uint64_t draw_from_mixture(const struct sequence *sequence, uint64_t draw)
{
	const struct ingredient *low = find_source(sequence, &draw);
	uint64_t key;

	if (!sequence->shuffle)
		return low->first + draw % low->count;
	key = key_derive(sequence_key(sequence, STREAM_MIXTURE, draw / low->count),
			 (uint64_t)(low - sequence->mixture.at));
	return low->first + permutation_at(low->count, key, draw % low->count);
}

/* Evenly spaced marks along the weights give each member its expected count, to within one. */
static uint64_t draw_by_weight(const struct sequence *sequence, uint64_t mark, uint64_t phase)
{
	const uint64_t *through = sequence->weights_through.at;
	uint64_t total = through[sequence->size - 1];
	uint64_t target = (uint64_t)(((wide)mark * total + phase % total) / sequence->size);

	return stretch_of(through, sequence->size, target);
}

static int compare_indices(const void *left, const void *right)
{
	int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;

	return (a > b) - (a < b);
}

void indices_sort(index_vec *indices)
{
	if (indices->count)
		qsort(indices->at, indices->count, sizeof(*indices->at), compare_indices);
}

static bool is_rising(const int64_t *indices, size_t count)
{
	for (size_t i = 1; i < count; i++)
		if (indices[i] <= indices[i - 1])
			return false;
	return true;
}

int indices_have_repeats(const index_vec *indices)
{
	scoped_free int64_t *sorted = NULL;

	if (is_rising(indices->at, indices->count))
		return false;
	sorted = calloc(indices->count, sizeof(*sorted));
	if (!sorted)
		return fail_no_memory();
	memcpy(sorted, indices->at, indices->count * sizeof(*sorted));
	qsort(sorted, indices->count, sizeof(*sorted), compare_indices);
	return !is_rising(sorted, indices->count);
}

/* Where a position is in its source's passes. With no mixture, a pass is an epoch. */
struct turn {
	size_t source;
	uint64_t pass, nth;
};

static struct turn turn_at(const struct sequence *sequence, uint64_t epoch, uint64_t position)
{
	uint64_t draw = epoch * sequence->size + position;
	const struct ingredient *source;

	if (!sequence->mixture.count)
		return (struct turn){ 0, epoch, position / MAX(sequence->repeats, 1) };
	source = find_source(sequence, &draw);
	return (struct turn){ (size_t)(source - sequence->mixture.at), draw / source->count,
			      draw % source->count };
}

uint32_t sequence_lane(const struct sequence *sequence, uint64_t epoch, uint64_t position)
{
	return lane_key(turn_at(sequence, epoch, position).nth);
}

int64_t sequence_at(const struct sequence *sequence, uint64_t epoch, uint64_t position,
		    struct member_run *begun)
{
	struct turn turn = turn_at(sequence, epoch, position);
	uint64_t member = chunked_member(
		&sequence->chunked, turn.source,
		key_derive(sequence_key(sequence, STREAM_CHUNKS, turn.pass), turn.source), turn.nth,
		begun);

	if (sequence->weights_through.count) {
		member = draw_by_weight(sequence, member,
					sequence_key(sequence, STREAM_WEIGHTS, epoch));
		begun->count = 0;
	}
	return sequence_member(sequence, member);
}

void sequence_fill(const struct sequence *sequence, uint64_t epoch, uint64_t first, size_t count,
		   int64_t *samples)
{
	uint64_t phase = sequence_key(sequence, STREAM_WEIGHTS, epoch);

	if (sequence_is_chunked(sequence)) {
		for (size_t i = 0; i < count; i++)
			samples[i] = sequence_at(sequence, epoch, first + i,
						 &(struct member_run){ 0 });
		return;
	}
	if (sequence->mixture.count) {
		for (size_t i = 0; i < count; i++)
			samples[i] = (int64_t)draw_from_mixture(sequence,
								epoch * sequence->size + first + i);
	} else if (sequence->repeats > 1) {
		for (size_t i = 0; i < count; i++)
			samples[i] = (int64_t)permutation_at(
				sequence->size, sequence_key(sequence, STREAM_SHUFFLE, epoch),
				(first + i) / sequence->repeats);
	} else if (sequence->shuffle) {
		permutation_fill(sequence->size, sequence_key(sequence, STREAM_SHUFFLE, epoch),
				 first, count, samples);
	} else {
		for (size_t i = 0; i < count; i++)
			samples[i] = (int64_t)(first + i);
	}
	for (size_t i = 0; sequence->weights_through.count && i < count; i++)
		samples[i] = (int64_t)draw_by_weight(sequence, (uint64_t)samples[i], phase);
	for (size_t i = 0; sequence->subset.count && i < count; i++)
		samples[i] = sequence->subset.at[samples[i]];
}
