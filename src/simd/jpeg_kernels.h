/*
 * JPEG's inner loops. Every version of one gives the same bits as the plain one, and for any image
 * that an encoder could have written, those are libjpeg-turbo's.
 */
#pragma once

#include "base/util.h"

#define BLOCK_TERMS 64

/*
 * Two blocks that lie side by side have their terms mixed in a pair, in the order that the
 * transform multiplies them. The second block's begin this far after the first's.
 */
#define PAIR_TERMS ((size_t)2 * BLOCK_TERMS)
#define SECOND_BLOCK 8

/* Rows and columns go in the order 0, 4, 2, 6, 1, 3, 5, 7. */
#define TERM_ORDER(frequency) (0x73615240 >> 4 * (frequency) & 7)
#define TERM_PLACE(term) \
	(TERM_ORDER((term) / 8) / 2 * 32 + TERM_ORDER((term) % 8) / 4 * 16 + \
	 TERM_ORDER((term) % 8) % 4 * 2 + TERM_ORDER((term) / 8) % 2)

static inline int16_t *block_in_row(int16_t *pairs, size_t block)
{
	return pairs + block / 2 * PAIR_TERMS + block % 2 * SECOND_BLOCK;
}

/* Makes `size` by `size` samples of each block, and leaves its terms zeroed. `steps` is one pair.
 */
typedef void idct_kernel(uint8_t *to, size_t stride, int16_t *pairs, const int16_t *steps,
			 size_t count);

/* Defines one in terms of the file's idct_block(). */
#define IDCT_BY_BLOCK(size) \
	static void idct_##size(uint8_t *to, size_t stride, int16_t *pairs, const int16_t *steps, \
				size_t count) \
	{ \
		for (size_t block = 0; block < 2 * count; block++) \
			idct_block(to + block * (size), stride, block_in_row(pairs, block), steps, \
				   size); \
		memset(pairs, 0, count * PAIR_TERMS * sizeof(*pairs)); \
	}

/* Colour is converted this many pixels at a time, so as many may be read and written past a row. */
#define COLOR_STEP 32

struct jpeg_kernels {
	idct_kernel *idct[3]; /* for a `size` of 2, 4 and 8 */
	void (*to_rgb)(uint8_t *to, size_t plane_gap, const uint8_t *luma, const uint8_t *blue,
		       const uint8_t *red, size_t count);
};

extern const struct jpeg_kernels jpeg_plain_kernels;

/* Each overwrites the kernels, and returns true, if this processor can run its own. */
bool jpeg_kernels_avx2(struct jpeg_kernels *kernels);
bool jpeg_kernels_neon(struct jpeg_kernels *kernels);

/*
 * By size / 4, then by sample in a block's first half, then by frequency in the terms' order. The
 * second half mirrors the first, with the odd frequencies' signs changed. The even ones are
 * negated here, since 32768 would not fit.
 */
static const int16_t idct_weights[3][4][8] = {
	{ { -32768, 0, 0, 0, 29692, -10426, 6967, -5906 } },
	{ { -16384, 0, -15137, 6270, 20995, 7373, -4926, -4176 },
	  { -16384, 0, 15137, -6270, 8697, -17799, 11893, -1730 } },
	{ { -8192, -8192, -10703, -4433, 11363, 9633, 6437, 2260 },
	  { -8192, 8192, -4433, 10704, 9633, -2259, -11362, -6436 },
	  { -8192, 8192, 4433, -10704, 6437, -11362, 2261, 9633 },
	  { -8192, -8192, 10703, 4433, 2260, -6436, 9633, -11363 } },
};

/* After the pass down the columns, and after that along the rows. */
#define FIRST_SHIFT(size) (13 - (int)(size) / 4)
#define SECOND_SHIFT(size) (20 - (int)(size) / 4)

/* In units of 2^-15, less the whole part: 1.402, 1.772, 0.34414 and 0.71414. */
#define RED_FROM_RED 13173
#define BLUE_FROM_BLUE (-7471)
#define GREEN_FROM_BLUE (-11277)
#define GREEN_FROM_RED 9367
