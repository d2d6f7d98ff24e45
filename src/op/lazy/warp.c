#include "op/lazy/warp.h"

#include <math.h>

#include "simd/pixel.h"

#define ONE ((int64_t)1 << 32)

/* Filters work on this many pixels at once, and drop those past the end of a run. */
#define BLOCK ((size_t)32)

/* A place in the source, in units of which ONE is a pixel. */
struct point {
	int64_t x, y;
};

/* Pixels of one row of the result that all lie within the source. */
struct run {
	uint8_t *to;
	size_t count;
	struct point start, step;
};

static INLINED struct point advance(struct point start, struct point step, size_t count)
{
	return (struct point){ start.x + step.x * (int64_t)count,
			       start.y + step.y * (int64_t)count };
}

static INLINED void copy_nearest(struct picture from, struct run run, size_t size)
{
	struct point at = run.start;

	if (run.step.x == ONE && run.step.y == 0) {
		memcpy(run.to, picture_row(&from, at.y >> 32) + (at.x >> 32) * size,
		       run.count * size);
		return;
	}
	for (size_t i = 0; i < run.count; i++, at = advance(at, run.step, 1))
		store_pixel(run.to, i, size,
			    load_pixel(picture_row(&from, at.y >> 32), at.x >> 32, size));
}

/* A filter's taps, across and down. */
struct reach {
	int x, y;
};

/* The square of pixels around each point of a block. */
struct squares {
	uint32_t pixels[4][4][BLOCK];
	float right[BLOCK], down[BLOCK]; /* from the centre of the pixel above and to the left */
};

/* The edge repeats outwards. */
static INLINED void gather_square(struct squares *squares, size_t i, const struct picture *from,
				  struct point at, struct reach taps, size_t size)
{
	int64_t left = (at.x >> 32) - (taps.x - 1) / 2, top = (at.y >> 32) - (taps.y - 1) / 2;
	int64_t width = from->width, height = from->height;

	if (left >= 0 && top >= 0 && left + taps.x <= width && top + taps.y <= height) {
		for (int y = 0; y < taps.y; y++)
			for (int x = 0; x < taps.x; x++)
				squares->pixels[y][x][i] = load_pixel(picture_row(from, top + y),
								      left + x, size);
		return;
	}
	for (int y = 0; y < taps.y; y++) {
		const uint8_t *row = picture_row(from, CLAMP(top + y, 0, height - 1));

		for (int x = 0; x < taps.x; x++)
			squares->pixels[y][x][i] = load_pixel(row, CLAMP(left + x, 0, width - 1),
							      size);
	}
}

/* The cubic has a = -1, unlike that of resizing. Either filter leaves a flat area exactly flat. */
static INLINED float interpolate(const float level[4], float part, int taps)
{
	float rise, cubed;

	if (taps == 1)
		return level[0];
	if (taps == 2)
		return level[0] + (level[1] - level[0]) * part;
	rise = level[1] - level[0];
	cubed = rise + (level[3] - level[2]);
	return level[1] + part * (level[2] - level[0] + part * (part * cubed - (cubed + rise)));
}

static INLINED int32_t filter(const struct squares *squares, size_t i, unsigned channel,
			      struct reach taps)
{
	float across[4] = { 0 }, rows[4] = { 0 };

#pragma GCC unroll 4
	for (int y = 0; y < taps.y; y++) {
#pragma GCC unroll 4
		for (int x = 0; x < taps.x; x++)
			across[x] = (float)channel_of(squares->pixels[y][x][i], channel);
		rows[y] = interpolate(across, squares->right[i], taps.x);
	}
	return to_level(interpolate(rows, squares->down[i], taps.y));
}

/* The fractions that follow from `start`, which wrap as the whole pixels drop out. */
static INLINED void list_fractions(float fractions[BLOCK], uint32_t start, uint32_t step)
{
	for (uint32_t i = 0; i < BLOCK; i++)
		fractions[i] = (float)(int32_t)((start + i * step) >> 8) * 0x1p-24F;
}

static INLINED void filter_run(struct picture from, struct run run, struct reach taps, size_t size)
{
	struct point at = { run.start.x - ONE / 2, run.start.y - ONE / 2 };
	struct squares squares;

	for (size_t first = 0; first < run.count; first += BLOCK) {
		uint8_t block[BLOCK * 4];

		list_fractions(squares.right, (uint32_t)at.x, (uint32_t)run.step.x);
		list_fractions(squares.down, (uint32_t)at.y, (uint32_t)run.step.y);
		for (size_t i = 0; i < BLOCK; i++, at = advance(at, run.step, 1))
			gather_square(&squares, i, &from, at, taps, size);
		for (size_t i = 0; i < BLOCK; i++) {
			uint32_t pixel = (uint32_t)filter(&squares, i, 0, taps);

			if (size == 4)
				pixel |= pixel_of(0, filter(&squares, i, 1, taps),
						  filter(&squares, i, 2, taps));
			store_pixel(block, i, size, pixel);
		}
		if (run.count - first >= BLOCK)
			memcpy(run.to + first * size, block, BLOCK * size);
		else
			memcpy(run.to + first * size, block, (run.count - first) * size);
	}
}

static INLINED bool keeps_to_centres(int64_t start, int64_t step)
{
	return (uint32_t)start == ONE / 2 && (uint32_t)step == 0;
}

/* A shear or a shift along one axis has nothing to filter along the other. */
static INLINED void filter_as_needed(struct picture from, struct run run, int taps, size_t size)
{
	if (keeps_to_centres(run.start.y, run.step.y))
		filter_run(from, run, (struct reach){ taps, 1 }, size);
	else if (keeps_to_centres(run.start.x, run.step.x))
		filter_run(from, run, (struct reach){ 1, taps }, size);
	else
		filter_run(from, run, (struct reach){ taps, taps }, size);
}

static INLINED void draw_run(struct picture from, struct run run, enum interpolation interpolation,
			     size_t size)
{
	if (interpolation == INTERPOLATION_NEAREST)
		copy_nearest(from, run, size);
	else if (interpolation == INTERPOLATION_BILINEAR)
		filter_as_needed(from, run, 2, size);
	else
		filter_as_needed(from, run, 4, size);
}

static INLINED bool lies_within(const struct picture *picture, struct point at)
{
	return (uint64_t)at.x >> 32 < picture->width && (uint64_t)at.y >> 32 < picture->height;
}

/* A line enters and leaves the source once at most, so only the ends of a row take the fill. */
VECTORISED_WIDELY static void warp_row(struct picture from, struct run run,
				       enum interpolation interpolation, uint32_t fill)
{
	while (run.count > 0 && !lies_within(&from, advance(run.start, run.step, run.count - 1)))
		store_pixel(run.to, --run.count, from.pixel_size, fill);
	if (run.count == 0)
		return;
	for (; !lies_within(&from, run.start); run.count--) {
		store_pixel(run.to, 0, from.pixel_size, fill);
		run.to += from.pixel_size;
		run.start = advance(run.start, run.step, 1);
	}
	if (from.pixel_size == 1)
		draw_run(from, run, interpolation, 1);
	else
		draw_run(from, run, interpolation, 4);
}

static struct point to_point(double x, double y, int64_t grain)
{
	double grains = (double)ONE / (double)grain;

	return (struct point){ (int64_t)floor(x * grains + 0.5) * grain,
			       (int64_t)floor(y * grains + 0.5) * grain };
}

static bool moves_whole_pixels(const struct affine *affine)
{
	return affine->xx == 1 && affine->xy == 0 && affine->x0 == floor(affine->x0) &&
	       affine->yx == 0 && affine->yy == 1 && affine->y0 == floor(affine->y0);
}

int warp(struct picture *picture, const struct affine *affine, struct size size,
	 enum interpolation interpolation, const uint8_t fill[3], byte_vec *spare)
{
	/* Pillow finds the nearest pixel with 16 bits of fraction, which decides close calls. */
	int64_t grain = interpolation == INTERPOLATION_NEAREST ? ONE >> 16 : 1;
	struct point across = to_point(affine->xx, affine->yx, grain);
	struct point down = to_point(affine->xy, affine->yy, grain);
	struct point start = to_point(affine->x0 + affine->xx / 2 + affine->xy / 2,
				      affine->y0 + affine->yx / 2 + affine->yy / 2, grain);
	struct picture warped;

	if (picture_make(&warped, spare, size, picture->pixel_size) < 0)
		return -ENOMEM;
	if (moves_whole_pixels(affine))
		interpolation = INTERPOLATION_NEAREST;
	for (size_t y = 0; y < warped.height; y++) {
		struct run run = { picture_row(&warped, y), warped.width, advance(start, down, y),
				   across };

		warp_row(*picture, run, interpolation, pixel_of(fill[0], fill[1], fill[2]));
	}
	*picture = warped;
	return 0;
}
