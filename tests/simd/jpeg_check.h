/* Holds JPEG's kernels to the plain C, on terms that no encoder would write as well. */
#pragma once

#include "simd/jpeg_kernels.h"
#include "simd/kernel_check.h"

#define CHECKED_PAIRS 3
#define CHECKED_STRIDE 64

static inline bool idcts_agree(const struct jpeg_kernels *kernels, uint64_t seed)
{
	int16_t pairs[2][CHECKED_PAIRS * PAIR_TERMS], steps[PAIR_TERMS];
	uint8_t samples[2][8 * CHECKED_STRIDE] = { 0 };
	uint32_t range = 2U << seed % 16;
	size_t size = seed % 3;

	for (size_t i = 0; i < PAIR_TERMS; i++)
		steps[i] = (int16_t)(i & SECOND_BLOCK
					     ? steps[i - SECOND_BLOCK]
					     : 1 + (int)roll(&seed, range > 1024 ? 65535 : 8));
	for (size_t i = 0; i < ARRAY_SIZE(pairs[0]); i++)
		pairs[0][i] = pairs[1][i] = (int16_t)(roll(&seed, range) - range / 2);
	jpeg_plain_kernels.idct[size](samples[0], CHECKED_STRIDE, pairs[0], steps, CHECKED_PAIRS);
	kernels->idct[size](samples[1], CHECKED_STRIDE, pairs[1], steps, CHECKED_PAIRS);
	return memcmp(samples[0], samples[1], sizeof(samples[0])) == 0 &&
	       memcmp(pairs[0], pairs[1], sizeof(pairs[0])) == 0;
}

static inline bool colors_agree(const struct jpeg_kernels *kernels, uint64_t blue_level)
{
	uint8_t luma[256], blue[256], red[256], planes[2][3 * 256];

	memset(blue, (int)blue_level % 256, sizeof(blue));
	for (size_t i = 0; i < 256; i++) {
		luma[i] = (uint8_t)roll(&blue_level, 256);
		red[i] = (uint8_t)i;
	}
	jpeg_plain_kernels.to_rgb(planes[0], 256, luma, blue, red, 256);
	kernels->to_rgb(planes[1], 256, luma, blue, red, 256);
	return memcmp(planes[0], planes[1], sizeof(planes[0])) == 0;
}

/* Returns NULL, or what went wrong. */
static inline const char *check_jpeg_kernels(const struct jpeg_kernels *kernels)
{
	for (uint64_t seed = 0; seed < 4800; seed++) {
		if (!idcts_agree(kernels, seed))
			return "a transform differs from the plain C";
		if (!colors_agree(kernels, seed))
			return "a colour differs from the plain C";
	}
	return NULL;
}
