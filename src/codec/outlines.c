#include "codec/outlines.h"

#include <math.h>

#include "codec/codec.h"

/* Of a polygon with columns. A hostile one could have its vertices times the width. */
#define MAX_CROSSINGS (1 << 24)

int outline_put(byte_vec *to, int64_t number)
{
	uint64_t bits = (uint64_t)number << 1 ^ (uint64_t)(number >> 63);

	if (vec_reserve(to, to->count + 10) < 0)
		return -ENOMEM;
	for (; bits >= 128; bits >>= 7)
		to->at[to->count++] = (uint8_t)(bits | 128);
	to->at[to->count++] = (uint8_t)bits;
	return 0;
}

/* 0 at the end. */
static int64_t take_number(struct outline *from)
{
	uint64_t bits = 0;

	for (unsigned shift = 0; from->at < from->end && shift < 64; shift += 7) {
		bits |= (uint64_t)(*from->at & 127) << shift;
		if (*from->at++ < 128)
			break;
	}
	return (int64_t)(bits >> 1) ^ -(int64_t)(bits & 1);
}

int outlines_open(struct outlines *outlines, const uint8_t *data, size_t size)
{
	outlines->rest = (struct outline){ data, data + size };
	outlines->size.width = (uint32_t)take_number(&outlines->rest);
	outlines->size.height = (uint32_t)take_number(&outlines->rest);
	if (!outlines->size.width || !outlines->size.height)
		return fail(EBADMSG, "its entry among the images has no width and height");
	return check_pixel_count(outlines->size);
}

bool outlines_take(struct outlines *outlines, struct outline *outline)
{
	struct outline *rest = &outlines->rest;
	uint64_t size;

	if (rest->at == rest->end)
		return false;
	outline->label = take_number(rest);
	size = (uint64_t)take_number(rest);
	outline->at = rest->at;
	outline->end = rest->at += MIN(size, (uint64_t)(rest->end - rest->at));
	return true;
}

struct tracer {
	struct size size;
	outline_painter *paint;
	void *context;
	byte_vec *crossings; /* places down the columns, as uint32_t */
};

static void paint_run(const struct tracer *tracer, uint64_t start, uint64_t end)
{
	for (uint64_t height = tracer->size.height, x = start / height; x * height < end; x++)
		tracer->paint(tracer->context, (uint32_t)x,
			      (uint32_t)(MAX(start, x * height) - x * height),
			      (uint32_t)MIN(end - x * height, height));
}

static int trace_runs(const struct tracer *tracer, struct outline *from, uint64_t count)
{
	uint64_t at = 0, all = (uint64_t)tracer->size.width * tracer->size.height;
	int64_t height = take_number(from), width = take_number(from);
	bool fits = height == tracer->size.height && width == tracer->size.width;

	for (uint64_t i = 2; fits && i < count; i++) {
		uint64_t length = (uint64_t)take_number(from);

		if ((fits = length <= all - at) && i % 2 && length)
			paint_run(tracer, at, at + length);
		at += length;
	}
	return fits && at == all ? 0 : fail(EBADMSG, "an object's runs don't fill its image");
}

struct vertex {
	int32_t x, y;
};

/* Notes where a step between two grains passes the middle of a column. */
static int note_crossing(const struct tracer *tracer, struct vertex a, struct vertex b)
{
	int32_t x = MIN(a.x, b.x) - OUTLINE_GRAIN / 2, y = MIN(a.y, b.y) + OUTLINE_GRAIN / 2;
	uint32_t place;

	if (a.x == b.x || x < 0 || x % OUTLINE_GRAIN ||
	    (uint32_t)x / OUTLINE_GRAIN >= tracer->size.width)
		return 0;
	if (tracer->crossings->count >= MAX_CROSSINGS * sizeof(place))
		return fail(EBADMSG, "a polygon is too intricate");
	place = (uint32_t)x / OUTLINE_GRAIN * tracer->size.height +
		MIN((uint32_t)MAX(y, 0) / OUTLINE_GRAIN, tracer->size.height);
	return bytes_append(tracer->crossings, &place, sizeof(place));
}

/* It goes a grain at a time along its longer axis, from the lower end, and rounds the other. */
static int trace_edge(const struct tracer *tracer, struct vertex a, struct vertex b)
{
	bool is_wide = abs(b.x - a.x) >= abs(b.y - a.y);
	bool is_backwards = is_wide ? a.x > b.x : a.y > b.y;
	struct vertex start = is_backwards ? b : a, end = is_backwards ? a : b, last = start;
	int32_t steps = is_wide ? end.x - start.x : end.y - start.y;
	double slope = (double)(is_wide ? end.y - start.y : end.x - start.x) / MAX(steps, 1);
	int err = 0;

	for (int32_t t = 0; err == 0 && t <= steps; t++) {
		double rise = slope * t;
		int32_t other = (int32_t)((is_wide ? start.y : start.x) + rise + 0.5);
		struct vertex next = is_wide ? (struct vertex){ start.x + t, other }
					     : (struct vertex){ other, start.y + t };

		err = t ? note_crossing(tracer, last, next) : 0;
		last = next;
	}
	return err;
}

static int compare_places(const void *left, const void *right)
{
	return (load_u32(left) > load_u32(right)) - (load_u32(left) < load_u32(right));
}

static int32_t take_step(struct outline *from, int32_t last)
{
	const int64_t most = (int64_t)MAX_OUTLINE_COORDINATE * OUTLINE_GRAIN;
	int64_t step = take_number(from);

	return (int32_t)CLAMP(last + CLAMP(step, -2 * most, 2 * most), -most, most);
}

static int trace_polygon(const struct tracer *tracer, struct outline *from, uint64_t count)
{
	struct vertex first = { 0 }, last = { 0 };
	uint32_t *places;
	size_t crossings;
	int err = 0;

	tracer->crossings->count = 0;
	for (uint64_t i = 0; err == 0 && i < count / 2; i++) {
		struct vertex next = { take_step(from, last.x) };

		next.y = take_step(from, last.y);
		err = i ? trace_edge(tracer, last, next) : 0;
		first = i ? first : next;
		last = next;
	}
	if (err < 0 || (err = trace_edge(tracer, last, first)) < 0 || !tracer->crossings->count)
		return err;
	places = (uint32_t *)tracer->crossings->at;
	crossings = tracer->crossings->count / sizeof(*places);
	qsort(places, crossings, sizeof(*places), compare_places);
	for (size_t i = 0; i + 1 < crossings; i += 2)
		if (places[i] < places[i + 1])
			paint_run(tracer, places[i], places[i + 1]);
	return 0;
}

int outline_trace(const struct outline *outline, struct size size, byte_vec *scratch,
		  outline_painter *paint, void *context)
{
	const struct tracer tracer = { size, paint, context, scratch };
	struct outline rest = *outline;
	int err = 0;

	while (err == 0 && rest.at < rest.end) {
		int64_t kind = take_number(&rest);
		uint64_t count = (uint64_t)take_number(&rest);

		if (kind == OUTLINE_DAMAGED)
			return fail(EBADMSG, "an object's segmentation is neither polygons of x "
					     "and y, nor runs with their size");
		count = MIN(count, (uint64_t)(rest.end - rest.at));
		err = (kind == OUTLINE_RUNS ? trace_runs : trace_polygon)(&tracer, &rest, count);
	}
	return err;
}
