#include "simd/jpeg_kernels.h"

/* Sums wrap, as vectors' do. Only a damaged image gets that far. */
static inline void transform(int32_t *to, const int16_t *from, size_t size, uint32_t rounding,
			     int shift)
{
	for (size_t i = 0; i < size / 2; i++) {
		const int16_t *weights = idct_weights[size / 4][i];
		uint32_t even = rounding, odd = 0;

		for (size_t k = 0; k < 4; k++) {
			even -= (uint32_t)(weights[k] * from[k]);
			odd += (uint32_t)(weights[k + 4] * from[k + 4]);
		}
		to[i] = (int32_t)(even + odd) >> shift;
		to[size - 1 - i] = (int32_t)(even - odd) >> shift;
	}
}

static inline void idct_block(uint8_t *to, size_t stride, const int16_t *block,
			      const int16_t *steps, size_t size)
{
	int16_t rows[8][8];
	int32_t sums[8];

	for (size_t column = 0; column < 8; column++) {
		int16_t terms[8];

		for (size_t k = 0; k < 8; k++) {
			size_t at = k / 2 * 32 + column / 4 * 16 + column % 4 * 2 + k % 2;

			terms[k] = (int16_t)(block[at] * steps[at]);
		}
		transform(sums, terms, size, 1U << (FIRST_SHIFT(size) - 1), FIRST_SHIFT(size));
		for (size_t y = 0; y < size; y++)
			rows[y][column] = (int16_t)CLAMP(sums[y], INT16_MIN, INT16_MAX);
	}
	for (size_t y = 0; y < size; y++) {
		transform(sums, rows[y], size, 257U << (SECOND_SHIFT(size) - 1),
			  SECOND_SHIFT(size));
		for (size_t x = 0; x < size; x++)
			to[y * stride + x] = (uint8_t)CLAMP(sums[x], 0, UINT8_MAX);
	}
}

IDCT_BY_BLOCK(2)
IDCT_BY_BLOCK(4)
IDCT_BY_BLOCK(8)

static void to_rgb(uint8_t *to, size_t plane_gap, const uint8_t *luma, const uint8_t *blue,
		   const uint8_t *red, size_t count)
{
	for (size_t x = 0; x < count; x++) {
		int32_t b = blue[x] - 128, r = red[x] - 128, half = 1 << 14;
		int32_t levels[] = { r + ((RED_FROM_RED * r + half) >> 15),
				     ((GREEN_FROM_BLUE * b + GREEN_FROM_RED * r + half) >> 15) - r,
				     2 * b + ((BLUE_FROM_BLUE * b + half) >> 15) };

		for (size_t plane = 0; plane < 3; plane++)
			to[plane * plane_gap + x] = (uint8_t)CLAMP(luma[x] + levels[plane], 0,
								   UINT8_MAX);
	}
}

const struct jpeg_kernels jpeg_plain_kernels = { { idct_2, idct_4, idct_8 }, to_rgb };
