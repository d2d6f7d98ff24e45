#include "simd/shrink.h"

#include "simd/pixel.h"

/* Odd, so that the rows looked at fall in every part of a block. */
#define ROW_STEP 13

/* The error grows with the mean step between neighbours, and falls with the square of the ratio. */
#define MAX_STEP_AT_RATIO_1 2.0

/*
 * A whole decode clips the ringing around an edge that touches black or white, as in text, where a
 * shrunk one averages it away. That shifts the mean, which no resize undoes.
 */
#define MAX_CLIPPED_STEP 1.0
#define NEAR_CLIPPING 8

/* At a ratio of 1. These hold for stripes of the worst width, and photographs are far off those. */
#define MAX_BILINEAR_ALIASING 3.0
#define MAX_BICUBIC_ALIASING 1.8

#define PIECE 2048

/* Sums over the steps that were looked at. */
struct steps {
	uint64_t all, clipped;
};

static INLINED void add_step(uint8_t from, uint8_t to, uint32_t *all, uint32_t *clipped)
{
	uint8_t low = MIN(from, to), high = MAX(from, to);
	bool is_clipped = (low < NEAR_CLIPPING) | (high > UINT8_MAX - NEAR_CLIPPING);

	*all += high - low;
	*clipped += is_clipped ? high - low : 0;
}

/* To the right and downwards. A spare byte is the same in every pixel, or else is an ink. */
VECTORISED static void add_row(struct steps *steps, const uint8_t *row, const uint8_t *below,
			       size_t size, size_t pixel_size)
{
	const uint8_t *right = row + pixel_size;
	uint32_t all = 0, clipped = 0;

	for (size_t i = 0; i < size - pixel_size; i++) {
		add_step(row[i], right[i], &all, &clipped);
		add_step(row[i], below[i], &all, &clipped);
	}
	steps->all += all;
	steps->clipped += clipped;
}

/* Each piece begins with the last one's last pixel. */
static void add_deferred_row(struct steps *steps, const struct picture *picture, size_t y)
{
	uint8_t rows[2][3][PIECE];

	for (size_t x = 0; x + 1 < picture->width; x += PIECE - 1) {
		size_t count = MIN(picture->width - x, PIECE);

		for (size_t i = 0; i < 2; i++)
			picture->deferred->fill(picture->deferred, x, y + i, count,
						(uint8_t *)rows[i], PIECE);
		for (size_t plane = 0; plane < 3; plane++)
			add_row(steps, rows[0][plane], rows[1][plane], count, 1);
	}
}

bool shrunk_is_faithful(const struct picture *shrunk, double aliasing, double ratio,
			enum interpolation interpolation)
{
	struct steps steps = { 0 };
	double count = 0;

	if (aliasing > ratio * (interpolation == INTERPOLATION_BICUBIC ? MAX_BICUBIC_ALIASING
								       : MAX_BILINEAR_ALIASING))
		return false;
	for (size_t y = 0; y + 1 < shrunk->height; y += ROW_STEP) {
		if (shrunk->deferred)
			add_deferred_row(&steps, shrunk, y);
		else
			add_row(&steps, picture_row(shrunk, y), picture_row(shrunk, y + 1),
				row_bytes(shrunk), shrunk->pixel_size);
		count += 2.0 * (shrunk->width - 1) * MIN(shrunk->pixel_size, 3);
	}
	return (double)steps.all <= MAX_STEP_AT_RATIO_1 * ratio * ratio * count &&
	       (double)steps.clipped <= MAX_CLIPPED_STEP * count;
}
