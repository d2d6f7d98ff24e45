/* Changes that map each level of a channel to another. */
#include "op/colour/colour.h"
#include "simd/pixel.h"

VECTORISED static void mask_bytes(uint8_t *bytes, size_t count, uint8_t mask)
{
	for (size_t i = 0; i < count; i++)
		bytes[i] &= mask;
}

void posterize(struct picture *picture, uint32_t bits)
{
	for (size_t y = 0; y < picture->height; y++)
		mask_bytes(picture_row(picture, y), row_bytes(picture), (uint8_t)(0xff00 >> bits));
}

VECTORISED static void invert_from(uint8_t *bytes, size_t count, uint8_t threshold)
{
	for (size_t i = 0; i < count; i++)
		bytes[i] = bytes[i] < threshold ? bytes[i] : 255 - bytes[i];
}

void solarize(struct picture *picture, uint8_t threshold)
{
	for (size_t y = 0; y < picture->height; y++)
		invert_from(picture_row(picture, y), row_bytes(picture), threshold);
}

VECTORISED static void raise_dark(uint8_t *bytes, size_t count, uint8_t addition)
{
	for (size_t i = 0; i < count; i++)
		bytes[i] = (uint8_t)(bytes[i] + (bytes[i] < 128 ? addition : 0));
}

void solarize_add(struct picture *picture, uint8_t addition)
{
	for (size_t y = 0; y < picture->height; y++)
		raise_dark(picture_row(picture, y), row_bytes(picture), MIN(addition, 128));
}

static size_t channel_count(const struct picture *picture)
{
	return picture->pixel_size == 1 ? 1 : 3;
}

static void map_levels(struct picture picture, uint8_t maps[3][256])
{
	for (size_t y = 0; y < picture.height; y++) {
		uint8_t *at = picture_row(&picture, y), *end = at + row_bytes(&picture);

		if (picture.pixel_size == 1)
			for (; at < end; at++)
				*at = maps[0][*at];
		else
			for (; at < end; at += 4)
				store_pixel(
					at, 0, 4,
					pixel_of(maps[0][at[0]], maps[1][at[1]], maps[2][at[2]]));
	}
}

#define LANES 64

/* Each lane takes every 64th byte of a row, and so only one channel. */
struct extremes {
	uint8_t low[LANES], high[LANES];
};

static INLINED void widen_extremes(struct extremes *restrict seen, const uint8_t *bytes,
				   size_t count)
{
	for (size_t i = 0; i < count; i++) {
		seen->low[i] = MIN(seen->low[i], bytes[i]);
		seen->high[i] = MAX(seen->high[i], bytes[i]);
	}
}

VECTORISED static struct extremes find_extremes(struct picture picture)
{
	size_t size = row_bytes(&picture), whole = align_down(size, LANES);
	struct extremes seen = { 0 };

	memset(seen.low, 255, LANES);
	for (size_t y = 0; y < picture.height; y++) {
		const uint8_t *row = picture_row(&picture, y);

		for (size_t at = 0; at < whole; at += LANES)
			widen_extremes(&seen, row + at, LANES);
		widen_extremes(&seen, row + whole, size - whole);
	}
	return seen;
}

void autocontrast(struct picture *picture)
{
	struct extremes seen = find_extremes(*picture);
	uint8_t maps[3][256];
	bool changes = false;

	for (size_t channel = 0; channel < channel_count(picture); channel++) {
		int low = 255, high = 0;
		double scale;

		for (size_t lane = channel; lane < LANES; lane += picture->pixel_size) {
			low = MIN(low, seen.low[lane]);
			high = MAX(high, seen.high[lane]);
		}
		if (high <= low) {
			low = 0;
			high = 255;
		}
		changes |= high - low < 255;
		scale = 255.0 / (high - low);
		for (int level = 0; level < 256; level++)
			maps[channel][level] = (uint8_t)CLAMP(level * scale - low * scale, 0, 255);
	}
	if (changes)
		map_levels(*picture, maps);
}

static void count_levels(struct picture picture, uint32_t counts[3][256])
{
	for (size_t y = 0; y < picture.height; y++) {
		const uint8_t *row = picture_row(&picture, y);

		if (picture.pixel_size == 1) {
			for (size_t x = 0; x < picture.width; x++)
				counts[0][row[x]]++;
			continue;
		}
		for (size_t x = 0; x < picture.width; x++) {
			uint32_t pixel = load_pixel(row, x, 4);

			for (unsigned channel = 0; channel < 3; channel++)
				counts[channel][channel_of(pixel, channel)]++;
		}
	}
}

/* The pixels below the top level are spread over 255 steps, if there are enough of them. */
static void make_even_map(const uint32_t counts[256], uint32_t pixels, uint8_t map[256])
{
	uint32_t top = 255, step, below;

	while (top > 0 && counts[top] == 0)
		top--;
	step = (pixels - counts[top]) / 255;
	below = step / 2;
	for (uint32_t level = 0; level < 256; level++) {
		map[level] = (uint8_t)(step == 0 ? level : MIN(below / step, 255));
		below += counts[level];
	}
}

void equalize(struct picture *picture)
{
	uint32_t counts[3][256] = { 0 };
	uint8_t maps[3][256];

	count_levels(*picture, counts);
	for (size_t channel = 0; channel < channel_count(picture); channel++)
		make_even_map(counts[channel], picture->width * picture->height, maps[channel]);
	map_levels(*picture, maps);
}
