/* The kernels for arm64. */
#include "simd/jpeg_kernels.h"

#ifdef __aarch64__
#include <arm_neon.h>

#define SPECIALIZED static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8")

/* Transforms four lines at once, whose terms are by frequency. */
SPECIALIZED void transform(int32x4_t *to, const int16x4_t terms[8], size_t size, int32_t rounding,
			   int shift)
{
	UNROLLED
	for (size_t i = 0; i < size / 2; i++) {
		const int16_t *weights = idct_weights[size / 4][i];
		int32x4_t even = vdupq_n_s32(rounding), odd = vdupq_n_s32(0);

		UNROLLED
		for (size_t k = 0; k < 4; k++) {
			even = weights[k] ? vmlsl_n_s16(even, terms[k], weights[k]) : even;
			odd = vmlal_n_s16(odd, terms[k + 4], weights[k + 4]);
		}
		to[i] = vshlq_s32(vaddq_s32(even, odd), vdupq_n_s32(-shift));
		to[size - 1 - i] = vshlq_s32(vsubq_s32(even, odd), vdupq_n_s32(-shift));
	}
}

SPECIALIZED void transpose(int16x4_t lines[4])
{
	int16x4x2_t ab = vtrn_s16(lines[0], lines[1]), cd = vtrn_s16(lines[2], lines[3]);

	UNROLLED
	for (size_t i = 0; i < 2; i++) {
		int32x2x2_t both = vtrn_s32(vreinterpret_s32_s16(ab.val[i]),
					    vreinterpret_s32_s16(cd.val[i]));

		lines[i] = vreinterpret_s16_s32(both.val[0]);
		lines[i + 2] = vreinterpret_s16_s32(both.val[1]);
	}
}

SPECIALIZED void idct_block(uint8_t *to, size_t stride, const int16_t *block, const int16_t *steps,
			    size_t size)
{
	int16x4_t columns[2][8] = { 0 }; /* by four rows, then by frequency */
	int32x4_t sums[8];

	UNROLLED
	for (size_t half = 0; half < 2; half++) {
		int16x4_t terms[8];

		UNROLLED
		for (size_t k = 0; k < 4; k++) {
			int16x8_t two = vmulq_s16(vld1q_s16(block + 32 * k + 16 * half),
						  vld1q_s16(steps + 32 * k + 16 * half));

			terms[2 * k] = vget_low_s16(vuzp1q_s16(two, two));
			terms[2 * k + 1] = vget_low_s16(vuzp2q_s16(two, two));
		}
		transform(sums, terms, size, 1 << (FIRST_SHIFT(size) - 1), FIRST_SHIFT(size));
		UNROLLED
		for (size_t y = 0; y < size; y++)
			columns[y / 4][4 * half + y % 4] = vqmovn_s32(sums[y]);
		UNROLLED
		for (size_t y = 0; y < size; y += 4)
			transpose(&columns[y / 4][4 * half]);
	}
	UNROLLED
	for (size_t top = 0; top < size; top += 4) {
		int16x4_t samples[8] = { 0 };

		transform(sums, columns[top / 4], size, 257 << (SECOND_SHIFT(size) - 1),
			  SECOND_SHIFT(size));
		UNROLLED
		for (size_t x = 0; x < size; x++)
			samples[x] = vqmovn_s32(sums[x]);
		transpose(samples);
		transpose(samples + 4);
		UNROLLED
		for (size_t y = 0; y < MIN(size, 4); y++) {
			uint8x8_t row = vqmovun_s16(vcombine_s16(samples[y], samples[y + 4]));

			memcpy(to + (top + y) * stride, &row, size);
		}
	}
}

IDCT_BY_BLOCK(2)
IDCT_BY_BLOCK(4)
IDCT_BY_BLOCK(8)

SPECIALIZED int16x4_t green_sums(int16x4_t blue, int16x4_t red)
{
	return vrshrn_n_s32(vmlal_n_s16(vmull_n_s16(blue, GREEN_FROM_BLUE), red, GREEN_FROM_RED),
			    15);
}

static void to_rgb(uint8_t *to, size_t plane_gap, const uint8_t *luma, const uint8_t *blue,
		   const uint8_t *red, size_t count)
{
	for (size_t x = 0; x < count; x += 8) {
		int16x8_t y = vreinterpretq_s16_u16(vmovl_u8(vld1_u8(luma + x)));
		int16x8_t b = vreinterpretq_s16_u16(vsubl_u8(vld1_u8(blue + x), vdup_n_u8(128)));
		int16x8_t r = vreinterpretq_s16_u16(vsubl_u8(vld1_u8(red + x), vdup_n_u8(128)));
		int16x8_t green = vcombine_s16(green_sums(vget_low_s16(b), vget_low_s16(r)),
					       green_sums(vget_high_s16(b), vget_high_s16(r)));

		vst1_u8(to + x, vqmovun_s16(y + r + vqrdmulhq_n_s16(r, RED_FROM_RED)));
		vst1_u8(to + plane_gap + x, vqmovun_s16(y - r + green));
		vst1_u8(to + 2 * plane_gap + x,
			vqmovun_s16(y + b + b + vqrdmulhq_n_s16(b, BLUE_FROM_BLUE)));
	}
}

bool jpeg_kernels_neon(struct jpeg_kernels *kernels)
{
	*kernels = (struct jpeg_kernels){ { idct_2, idct_4, idct_8 }, to_rgb };
	return true;
}
#else
bool jpeg_kernels_neon(struct jpeg_kernels *kernels)
{
	return false;
}
#endif
