/* Weights are worked out in integers, because compilers fuse float operations as they please. */
#include "simd/filter.h"

#define PIXEL ((int64_t)1 << 32)
#define UNIT ((int64_t)1 << 16)

void walk_begin(struct walk *walk, const struct axis *axis, enum interpolation interpolation,
		uint32_t available)
{
	double scale = axis->extent / axis->size;
	int64_t step = (int64_t)(scale * 0x1p32), stretch = MAX(step, PIXEL);

	*walk = (struct walk){
		.center = (int64_t)(axis->start * 0x1p32) + step * axis->first + step / 2,
		.step = step,
		.support = interpolation == INTERPOLATION_BICUBIC ? 2 * stretch : stretch,
		.inverse = ((int64_t)1 << 60) / (stretch >> 16),
		.nearest = axis->start + scale / 2,
		.nearest_step = scale,
		.interpolation = interpolation,
		.available = available,
		.most_taps = 1,
	};
	if (interpolation != INTERPOLATION_NEAREST) {
		walk->most_taps = MIN(divide_up(2 * walk->support, PIXEL), available);
		return;
	}
	/* Pillow adds step by step, and its rounding decides the pixels that fall on a border. */
	for (uint32_t i = 0; i < axis->first; i++)
		walk->nearest += scale;
}

SPECIALIZED struct taps taps_around(const struct walk *walk, int64_t center)
{
	int64_t low = (center - walk->support + PIXEL / 2) >> 32;
	int64_t high = (center + walk->support + PIXEL / 2) >> 32;

	low = CLAMP(low, 0, (int64_t)walk->available - 1);
	high = CLAMP(high, low + 1, (int64_t)walk->available);
	return (struct taps){ low, high - low };
}

static struct taps next_nearest(struct walk *walk)
{
	struct taps taps = { MIN((uint32_t)walk->nearest, walk->available - 1), 1 };

	walk->nearest += walk->nearest_step;
	return taps;
}

/* A triangle, or Keys's cubic with a = -1/2, in UNITs. */
SPECIALIZED int64_t height_at(int64_t distance, int64_t inverse, bool cubic)
{
	int64_t x = (llabs(distance) >> 16) * inverse >> 44;

	if (!cubic)
		return MAX(UNIT - x, 0);
	if (x < UNIT)
		return ((3 * x - 5 * UNIT) * x * x >> 33) + UNIT;
	return x < 2 * UNIT ? (UNIT - x) * (2 * UNIT - x) * (2 * UNIT - x) >> 33 : 0;
}

/* Rounds the running total instead of each weight, so that no error builds up. */
SPECIALIZED struct taps next_weighed(struct walk *walk, int16_t *weights, bool cubic)
{
	struct taps taps = taps_around(walk, walk->center);
	int64_t distance = taps.first * PIXEL + PIXEL / 2 - walk->center;
	int64_t total = 0, sum = 0, given = 0, share;

	walk->center += walk->step;
	for (uint32_t i = 0; i < taps.count; i++)
		total += height_at(distance + i * PIXEL, walk->inverse, cubic);
	share = ((int64_t)1 << (47 + WEIGHT_BITS)) / MAX(total, 1);
	for (uint32_t i = 0; i + 1 < taps.count; i++) {
		int64_t due;

		sum += height_at(distance + i * PIXEL, walk->inverse, cubic);
		due = (sum * share + ((int64_t)1 << 46)) >> 47;
		weights[i] = (int16_t)(due - given);
		given = due;
	}
	weights[taps.count - 1] = (int16_t)((1 << WEIGHT_BITS) - given);
	return taps;
}

struct taps walk_next(struct walk *walk, int16_t *weights)
{
	if (walk->interpolation == INTERPOLATION_BILINEAR)
		return next_weighed(walk, weights, false);
	if (walk->interpolation == INTERPOLATION_BICUBIC)
		return next_weighed(walk, weights, true);
	weights[0] = 1 << WEIGHT_BITS;
	return next_nearest(walk);
}

static void walk_reach(struct walk walk, uint32_t count, uint32_t *low, uint32_t *high)
{
	struct taps first, last;

	if (walk.interpolation == INTERPOLATION_NEAREST) {
		first = last = next_nearest(&walk);
		for (uint32_t i = 1; i < count; i++)
			last = next_nearest(&walk);
	} else {
		first = taps_around(&walk, walk.center);
		last = taps_around(&walk, walk.center + walk.step * (count - 1));
	}
	*low = first.first;
	*high = last.first + last.count;
}

void axis_reach(const struct axis *axis, enum interpolation interpolation, uint32_t available,
		uint32_t *low, uint32_t *high)
{
	struct walk walk;

	if (axis_only_crops(axis)) {
		*low = (uint32_t)axis->start + axis->first;
		*high = *low + axis->count;
		return;
	}
	walk_begin(&walk, axis, interpolation, available);
	walk_reach(walk, axis->count, low, high);
}

/* Turns each pixel's start into one for every four, and a pick for each. */
static void group_starts(struct row_filter *filter, bool flips)
{
	for (size_t x = 0; x < filter->count; x += 4) {
		size_t position = position_of(x), count = MIN(filter->count - x, 4);
		uint32_t *picks = filter->picks + position, start = picks[flips ? count - 1 : 0];

		filter->starts[position / 4] = start;
		for (size_t i = 0; i < count; i++)
			picks[i] = (picks[i] - start) * 0x10001 + 0x80018000;
	}
}

int row_filter_make(struct row_filter *filter, const struct resampling *resampling,
		    uint32_t available)
{
	size_t count = resampling->x.count, padded = align_up(count, STEP), taps, size;
	struct walk walk;
	int16_t *spare;

	walk_begin(&walk, &resampling->x, resampling->interpolation, available);
	walk_reach(walk, count, &filter->low, &filter->high);
	filter->is_wide = walk.step >= MAX_SPREAD * PIXEL / 3;
	filter->count = count;
	filter->taps = taps = align_up(walk.most_taps, filter->is_wide ? WIDE_TAPS : 2);

	size = padded * (2 * sizeof(uint32_t) + taps * sizeof(int16_t));
	if (vec_reserve(&filter->storage, CACHE_LINE + size + (taps + 1) * sizeof(int16_t)) < 0)
		return -ENOMEM;
	filter->starts = memset((void *)align_up((uintptr_t)filter->storage.at, CACHE_LINE), 0,
				size);
	filter->picks = filter->starts + padded;
	filter->weights = (int16_t *)(filter->picks + padded);
	spare = filter->weights + padded * taps;

	for (size_t i = 0; i < count; i++) {
		size_t x = resampling->flips ? count - 1 - i : i;
		int16_t *weights = narrow_weights(filter, position_of(x));
		struct taps found;

		if (filter->is_wide) {
			found = walk_next(&walk, filter->weights + x * taps);
			filter->starts[x] = found.first - filter->low;
			continue;
		}
		found = walk_next(&walk, spare);
		filter->picks[position_of(x)] = found.first - filter->low;
		for (size_t tap = 0; tap < found.count; tap++)
			weights[tap / 2 * 16 + tap % 2] = spare[tap];
	}
	if (!filter->is_wide)
		group_starts(filter, resampling->flips);
	return 0;
}
