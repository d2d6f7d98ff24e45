/* Grey, and the adjustments that move a picture towards or away from a duller one. */
#include "op/colour/colour.h"

#include "simd/pixel.h"

/* ITU-R 601, in 65536ths. */
static INLINED int32_t luma(uint32_t pixel)
{
	return (19595 * channel_of(pixel, 0) + 38470 * channel_of(pixel, 1) +
		7471 * channel_of(pixel, 2) + 32768) >>
	       16;
}

/* Beyond this any difference saturates, and the product could outgrow an integer. */
static float blend_factor(double factor)
{
	return (float)MIN(factor, 256);
}

static INLINED int32_t blend(int32_t dull, int32_t level, float factor)
{
	return to_level((float)dull + factor * (float)(level - dull));
}

static INLINED uint32_t blend_pixel(int32_t dull, uint32_t pixel, float factor)
{
	return pixel_of(blend(dull, channel_of(pixel, 0), factor),
			blend(dull, channel_of(pixel, 1), factor),
			blend(dull, channel_of(pixel, 2), factor));
}

VECTORISED_WIDELY static void blend_with_level(struct picture picture, int32_t level, float factor)
{
	for (size_t y = 0; y < picture.height; y++) {
		uint8_t *row = picture_row(&picture, y);

		if (picture.pixel_size == 1)
			for (size_t x = 0; x < picture.width; x++)
				row[x] = (uint8_t)blend(level, row[x], factor);
		else
			for (size_t x = 0; x < picture.width; x++)
				store_pixel(row, x, 4,
					    blend_pixel(level, load_pixel(row, x, 4), factor));
	}
}

void adjust_brightness(struct picture *picture, double factor)
{
	blend_with_level(*picture, 0, blend_factor(factor));
}

VECTORISED_WIDELY static int32_t mean_luma(struct picture picture)
{
	uint64_t count = (uint64_t)picture.width * picture.height;
	uint64_t sum = 0;

	for (size_t y = 0; y < picture.height; y++) {
		const uint8_t *row = picture_row(&picture, y);

		if (picture.pixel_size == 1)
			for (size_t x = 0; x < picture.width; x++)
				sum += row[x];
		else
			for (size_t x = 0; x < picture.width; x++)
				sum += (uint32_t)luma(load_pixel(row, x, 4));
	}
	return (int32_t)((sum + count / 2) / MAX(count, 1));
}

void adjust_contrast(struct picture *picture, double factor)
{
	blend_with_level(*picture, mean_luma(*picture), blend_factor(factor));
}

VECTORISED_WIDELY static void blend_with_luma(uint8_t *row, size_t width, float factor)
{
	for (size_t x = 0; x < width; x++) {
		uint32_t pixel = load_pixel(row, x, 4);

		store_pixel(row, x, 4, blend_pixel(luma(pixel), pixel, factor));
	}
}

void adjust_saturation(struct picture *picture, double factor)
{
	if (picture->pixel_size == 1)
		return;
	for (size_t y = 0; y < picture->height; y++)
		blend_with_luma(picture_row(picture, y), picture->width, blend_factor(factor));
}

/* The blur weighs a pixel five times as much as each of its eight neighbours. */
VECTORISED_WIDELY static void blend_with_blur(uint8_t *restrict to, const uint8_t *from,
					      size_t count, size_t step, size_t stride,
					      float factor)
{
	const uint8_t *left = from - step, *right = from + step;

	for (size_t i = 0; i < count; i++) {
		uint16_t sum = (left - stride)[i] + (from - stride)[i] + (right - stride)[i] +
			       left[i] + 5 * from[i] + right[i] + (left + stride)[i] +
			       (from + stride)[i] + (right + stride)[i] + 6;

		to[i] = (uint8_t)blend(sum / 13, from[i], factor);
	}
}

int adjust_sharpness(struct picture *picture, double factor, byte_vec *spare)
{
	size_t step = picture->pixel_size, size = row_bytes(picture);
	struct picture sharp;

	if (picture->width < 3 || picture->height < 3)
		return 0;
	if (picture_make(&sharp, spare, picture_size(picture), picture->pixel_size) < 0)
		return -ENOMEM;
	for (size_t y = 0; y < sharp.height; y++) {
		const uint8_t *from = picture_row(picture, y);
		uint8_t *to = picture_row(&sharp, y);

		/* The border stays as it is. */
		memcpy(to, from, size);
		if (y > 0 && y + 1 < sharp.height)
			blend_with_blur(to + step, from + step, size - 2 * step, step,
					picture->stride, blend_factor(factor));
	}
	*picture = sharp;
	return 0;
}

/* By way of a buffer, since a loop whose output overlaps its input is not vectorised. */
VECTORISED_WIDELY static void make_row_grey(uint8_t *row, size_t width)
{
	uint8_t grey[256];

	for (size_t first = 0; first < width; first += sizeof(grey)) {
		size_t count = MIN(width - first, sizeof(grey));

		for (size_t x = 0; x < count; x++)
			grey[x] = (uint8_t)luma(load_pixel(row, first + x, 4));
		memcpy(row + first, grey, count);
	}
}

void make_grey(struct picture *picture)
{
	if (picture->pixel_size == 1)
		return;
	for (size_t y = 0; y < picture->height; y++)
		make_row_grey(picture_row(picture, y), picture->width);
	picture->pixel_size = 1;
}
