#include "codec/jpeg/aliasing.h"

#include <math.h>

/* In the first channel, at about 100 ns each. */
#define BLOCKS_MEASURED 1024

/* Steps of this share of 2^32 fall evenly, whatever the width of a row. */
#define GOLDEN_STEP 0x9e3779b9

/* What a box of pixels leaves of the square of a wave that it turns into a slow one. */
#define BOX_GAIN 0.025F

/* Chroma of 4:2:0 comes out whole at a half, but not smoothed as it would be in full. */
#define UNSMOOTHED_GAIN 0.15F

/* A level of either chroma channel moves red, green and blue by this, on average. */
#define CHROMA_WEIGHT 0.7

/* Harm along one axis outlasts the resize only if the wave is slow along the other. */
static float slowness(int frequency)
{
	return frequency == 0 ? 1 : frequency == 1 ? 0.5F : 0;
}

/* How much a wave's square counts along an axis on which a block becomes `size` samples. */
static float harm(int frequency, int size, bool is_stretched)
{
	float gain = (float)size / 2; /* a smaller box damps less */

	if (size == 8)
		return frequency ? UNSMOOTHED_GAIN : 0;
	if (frequency >= 3 * size / 2)
		return gain;
	/* Chroma of 4:2:2 is shrunk twice as far as it need be, which blurs slower waves too. */
	return is_stretched && frequency >= size / 2 ? gain / 2 : 0;
}

void aliasing_begin(struct aliasing *aliasing, const int16_t *steps, uint32_t size,
		    const bool is_stretched[2], double blocks)
{
	*aliasing = (struct aliasing){ .share = (uint32_t)(MIN(BLOCKS_MEASURED / blocks, 1) *
							   UINT32_MAX) };
	for (int i = 0; i < BLOCK_TERMS; i++) {
		float step = (uint16_t)steps[TERM_PLACE(i)];
		float across = harm(i % 8, (int)size, is_stretched[0]);
		float down = harm(i / 8, (int)size, is_stretched[1]);

		aliasing->weights[TERM_PLACE(i)] = step * step *
						   (across * slowness(i / 8) +
						    down * slowness(i % 8) +
						    across * down * BOX_GAIN);
	}
}

void aliasing_add(struct aliasing *aliasing, int16_t *pairs, size_t first, size_t end)
{
	for (size_t x = first; x < end; x++, aliasing->phase += GOLDEN_STEP) {
		const int16_t *block = block_in_row(pairs, x);
		float squares = 0;

		if (aliasing->phase > aliasing->share)
			continue;
		for (size_t run = 0; run < PAIR_TERMS; run += (size_t)2 * SECOND_BLOCK)
			for (size_t i = run; i < run + SECOND_BLOCK; i++)
				squares += aliasing->weights[i] * (float)(block[i] * block[i]);
		aliasing->sum += sqrtf(squares) / 8;
		aliasing->measured++;
	}
}

double aliasing_strength(const struct aliasing *aliasing, bool is_chroma)
{
	return aliasing->sum / MAX(aliasing->measured, 1) * (is_chroma ? CHROMA_WEIGHT : 1);
}
