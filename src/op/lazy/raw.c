#include "op/lazy/raw.h"

typedef uint8_t bytes16 __attribute__((vector_size(16)));
typedef uint16_t pairs8 __attribute__((vector_size(16)));

static inline bytes16 load16(const uint8_t *from)
{
	bytes16 bytes;

	memcpy(&bytes, from, sizeof(bytes));
	return bytes;
}

static inline pairs8 zip_low(bytes16 a, bytes16 b)
{
	return (pairs8)SHUFFLE(bytes16, a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7,
			       23);
}

static inline pairs8 zip_high(bytes16 a, bytes16 b)
{
	return (pairs8)SHUFFLE(bytes16, a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30,
			       15, 31);
}

static inline void store_zipped(uint8_t *to, pairs8 a, pairs8 b)
{
	pairs8 low = SHUFFLE(pairs8, a, b, 0, 8, 1, 9, 2, 10, 3, 11);
	pairs8 high = SHUFFLE(pairs8, a, b, 4, 12, 5, 13, 6, 14, 7, 15);

	memcpy(to, &low, sizeof(low));
	memcpy(to + sizeof(low), &high, sizeof(high));
}

static void interleave_row(uint8_t *to, const uint8_t *from, size_t plane, size_t count)
{
	if (count < 16) {
		for (size_t x = 0; x < count; x++) {
			uint32_t pixel = from[x] | from[plane + x] << 8 | from[2 * plane + x] << 16;

			memcpy(to + 4 * x, &pixel, 4);
		}
		return;
	}
	for (size_t next = 0; next < count; next += 16) {
		size_t x = MIN(next, count - 16); /* the last step overlaps the one before */
		bytes16 red = load16(from + x), green = load16(from + plane + x);
		bytes16 blue = load16(from + 2 * plane + x);

		store_zipped(to + 4 * x, zip_low(red, green), zip_low(blue, blue));
		store_zipped(to + 4 * x + 32, zip_high(red, green), zip_high(blue, blue));
	}
}

/* Each pixel but the last takes its fourth byte from the next. */
static void widen_row(uint8_t *to, const uint8_t *from, size_t count)
{
#pragma GCC unroll 4
	for (; count > 1; count--, to += 4, from += 3)
		memcpy(to, from, 4);
	memcpy(to, from, 3);
	to[3] = 0;
}

int raw_part(const struct image_input *input, struct rect part, byte_vec *storage,
	     struct picture *picture)
{
	size_t channels = input->raw_channels, width = input->raw_size.width;
	bool has_planes = input->raw_is_planar && channels > 1;
	size_t step = has_planes ? 1 : channels;
	const uint8_t *from = input->data + (part.top * width + part.left) * step;
	size_t rows = part.height, count = part.width;
	int err = picture_make(picture, storage, (struct size){ part.width, part.height },
			       channels == 1 ? 1 : 4);

	if (err < 0)
		return err;
	if (count == width) { /* whole rows are as good as one long row */
		count *= rows;
		rows = 1;
	}
	for (size_t y = 0; y < rows; y++, from += width * step) {
		uint8_t *to = picture->data + y * picture->stride;

		if (has_planes)
			interleave_row(to, from, width * input->raw_size.height, count);
		else if (channels == 3)
			widen_row(to, from, count);
		else
			memcpy(to, from, count * channels);
	}
	return 0;
}

int make_colored(struct picture *picture, byte_vec *storage)
{
	struct picture grey = *picture;
	int err = picture_make(picture, storage, (struct size){ grey.width, grey.height }, 4);

	for (uint32_t y = 0; err == 0 && y < grey.height; y++)
		interleave_row(picture->data + y * picture->stride, grey.data + y * grey.stride, 0,
			       grey.width);
	return err;
}
