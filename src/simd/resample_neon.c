/* The kernels for NEON, which every arm64 processor has. */
#include "simd/resample_kernels.h"

#ifdef __aarch64__
#include <arm_neon.h>

SPECIALIZED uint8x8_t to_pixels(int32x4_t a, int32x4_t b)
{
	return vqmovn_u16(vqrshrun_high_n_s32(vqrshrun_n_s32(a, WEIGHT_BITS), b, WEIGHT_BITS));
}

SPECIALIZED int16x8_t widen(uint8x8_t pixels)
{
	return vreinterpretq_s16_u16(vmovl_u8(pixels));
}

static void split(uint8_t *to, size_t plane_gap, const uint8_t *rgbx, size_t count)
{
	for (size_t x = 0; x < count; x += 16) {
		uint8x16x4_t pixels = vld4q_u8(rgbx + 4 * x);

		vst1q_u8(to + x, pixels.val[0]);
		vst1q_u8(to + x + plane_gap, pixels.val[1]);
		vst1q_u8(to + x + 2 * plane_gap, pixels.val[2]);
	}
}

static void mirror(uint8_t *to, const uint8_t *from, size_t count)
{
	for (size_t x = 0; x < count; x += 16) {
		uint8x16_t halves = vrev64q_u8(vld1q_u8(from + count - x - 16));

		vst1q_u8(to + x, vextq_u8(halves, halves, 8));
	}
}

/* Four pixels' sums. One load serves two pairs of taps. */
SPECIALIZED int32x4_t narrow_sums(const uint8_t *from, const int16_t *weights,
				  const uint32_t *four_picks, size_t taps)
{
	uint8x16_t picks = vreinterpretq_u8_u32(vld1q_u32(four_picks));
	int32x4_t low = vdupq_n_s32(0), high = low;

#pragma GCC unroll 3
	for (size_t tap = 0; tap < taps; tap += 2) {
		uint8x16_t moved = vaddq_u8(picks, vdupq_n_u8(tap % 4));
		int16x8_t pixels =
			vreinterpretq_s16_u8(vqtbl1q_u8(vld1q_u8(from + tap / 4 * 4), moved));
		int16x8_t pairs = vld1q_s16(weights + 8 * tap);

		low = vmlal_s16(low, vget_low_s16(pixels), vget_low_s16(pairs));
		high = vmlal_high_s16(high, pixels, pairs);
	}
	return vpaddq_s32(low, high);
}

SPECIALIZED uint8x8_t narrow_pixels(const uint8_t *from, const struct row_filter *filter, size_t x,
				    size_t taps)
{
	size_t position = position_of(x);
	const uint32_t *starts = filter->starts + position / 4, *picks = filter->picks + position;
	const int16_t *weights = narrow_weights(filter, position);

	return to_pixels(narrow_sums(from + starts[0], weights, picks, taps),
			 narrow_sums(from + starts[2], weights + 8 * taps, picks + 8, taps));
}

/* Three planes go side by side, to share the loads of the filter. */
SPECIALIZED void narrow_row(struct planes to, struct planes from, size_t planes,
			    struct row_filter filter, size_t taps)
{
	for (size_t x = 0; planes == 1 && x < filter.count; x += 8)
		vst1_u8(to.data + x, narrow_pixels(from.data, &filter, x, taps));
	for (size_t x = 0; planes == 3 && x < filter.count; x += 8) {
		uint8x8_t red = narrow_pixels(from.data, &filter, x, taps);
		uint8x8_t green = narrow_pixels(from.data + from.gap, &filter, x, taps);
		uint8x8_t blue = narrow_pixels(from.data + 2 * from.gap, &filter, x, taps);

		vst1_u8(to.data + x, red);
		vst1_u8(to.data + to.gap + x, green);
		vst1_u8(to.data + 2 * to.gap + x, blue);
	}
}

static void across_narrow(struct planes to, struct planes from, size_t planes,
			  const struct row_filter *filter)
{
	if (filter->taps == 2)
		narrow_row(to, from, planes, *filter, 2);
	else if (filter->taps == 4)
		narrow_row(to, from, planes, *filter, 4);
	else if (filter->taps == 6)
		narrow_row(to, from, planes, *filter, 6);
	else
		narrow_row(to, from, planes, *filter, filter->taps);
}

/* One pixel's sum, in four parts. */
SPECIALIZED int32x4_t wide_sum(const uint8_t *from, const struct row_filter *filter, size_t x)
{
	const int16_t *weights = filter->weights + x * filter->taps;
	int32x4_t sum = vdupq_n_s32(0);

	from += filter->starts[x];
	for (size_t tap = 0; tap < filter->taps; tap += 8) {
		int16x8_t pixels = widen(vld1_u8(from + tap)), eight = vld1q_s16(weights + tap);

		sum = vmlal_s16(sum, vget_low_s16(pixels), vget_low_s16(eight));
		sum = vmlal_high_s16(sum, pixels, eight);
	}
	return sum;
}

SPECIALIZED int32x4_t wide_sums(const uint8_t *from, const struct row_filter *filter, size_t x)
{
	return vpaddq_s32(vpaddq_s32(wide_sum(from, filter, x), wide_sum(from, filter, x + 1)),
			  vpaddq_s32(wide_sum(from, filter, x + 2), wide_sum(from, filter, x + 3)));
}

static void across_wide(uint8_t *to, const uint8_t *from, const struct row_filter *filter)
{
	for (size_t x = 0; x < filter->count; x += 8)
		vst1_u8(to + x,
			to_pixels(wide_sums(from, filter, x), wide_sums(from, filter, x + 4)));
}

SPECIALIZED void down_row(uint8_t *restrict to, const uint8_t *const *restrict rows, size_t offset,
			  const int16_t *restrict weights, size_t taps, size_t count)
{
	for (size_t x = 0; x < count; x += 16) {
		int32x4_t a = vdupq_n_s32(0), b = a, c = a, d = a;

#pragma GCC unroll 4
		for (size_t tap = 0; tap < taps; tap++) {
			uint8x16_t pixels = vld1q_u8(rows[tap] + offset + x);
			int16x8_t left = widen(vget_low_u8(pixels));
			int16x8_t right = widen(vget_high_u8(pixels));

			a = vmlal_n_s16(a, vget_low_s16(left), weights[tap]);
			b = vmlal_high_n_s16(b, left, weights[tap]);
			c = vmlal_n_s16(c, vget_low_s16(right), weights[tap]);
			d = vmlal_high_n_s16(d, right, weights[tap]);
		}
		vst1q_u8(to + x, vcombine_u8(to_pixels(a, b), to_pixels(c, d)));
	}
}

static void down(uint8_t *to, const uint8_t *const *rows, size_t offset, const int16_t *weights,
		 size_t taps, size_t count)
{
	if (taps == 2)
		down_row(to, rows, offset, weights, 2, count);
	else if (taps == 4)
		down_row(to, rows, offset, weights, 4, count);
	else
		down_row(to, rows, offset, weights, taps, count);
}

static void join_rgb(uint8_t *to, const uint8_t *from, size_t plane_gap, size_t count)
{
	for (; count >= 16; count -= 16, from += 16, to += 48) {
		uint8x16x3_t pixels = { { vld1q_u8(from), vld1q_u8(from + plane_gap),
					  vld1q_u8(from + 2 * plane_gap) } };

		vst3q_u8(to, pixels);
	}
	plain_kernels.join_rgb(to, from, plane_gap, count);
}

static void join_rgbx(uint8_t *to, const uint8_t *from, size_t plane_gap, size_t count)
{
	for (; count >= 16; count -= 16, from += 16, to += 64) {
		uint8x16x4_t pixels = { { vld1q_u8(from), vld1q_u8(from + plane_gap),
					  vld1q_u8(from + 2 * plane_gap), vdupq_n_u8(255) } };

		vst4q_u8(to, pixels);
	}
	plain_kernels.join_rgbx(to, from, plane_gap, count);
}

SPECIALIZED void normalize_four(void *to, uint16x4_t pixels, const struct levels *levels,
				size_t phase, enum rf_dtype dtype)
{
	float32x4_t values = vfmaq_f32(vld1q_f32(levels->bias + phase),
				       vcvtq_f32_u32(vmovl_u16(pixels)),
				       vld1q_f32(levels->scale + phase));
	uint32x4_t bits = vreinterpretq_u32_f32(values);
	uint32x4_t odd = vandq_u32(vshrq_n_u32(bits, 16), vdupq_n_u32(1));

	if (dtype == RF_FLOAT32)
		vst1q_f32(to, values);
	else if (dtype == RF_FLOAT16)
		vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(values)));
	else
		vst1_u16(to, vaddhn_u32(vaddq_u32(bits, odd), vdupq_n_u32(0x7fff)));
}

SPECIALIZED void normalize(uint8_t *restrict to, const uint8_t *from, size_t count,
			   const struct levels *restrict levels, enum rf_dtype dtype,
			   normalize_kernel *finish)
{
	size_t size = dtype == RF_FLOAT32 ? 4 : 2;

	for (; count >= 24; count -= 24, from += 24, to += 24 * size) {
#pragma GCC unroll 3
		for (size_t i = 0; i < 24; i += 8) {
			uint16x8_t pixels = vmovl_u8(vld1_u8(from + i));

			normalize_four(to + i * size, vget_low_u16(pixels), levels, i % 3, dtype);
			normalize_four(to + (i + 4) * size, vget_high_u16(pixels), levels,
				       (i + 4) % 3, dtype);
		}
	}
	finish(to, from, count, levels);
}

static void to_float32(void *to, const uint8_t *from, size_t count, const struct levels *levels)
{
	normalize(to, from, count, levels, RF_FLOAT32, plain_kernels.to_float32);
}

static void to_float16(void *to, const uint8_t *from, size_t count, const struct levels *levels)
{
	normalize(to, from, count, levels, RF_FLOAT16, plain_kernels.to_float16);
}

static void to_bfloat16(void *to, const uint8_t *from, size_t count, const struct levels *levels)
{
	normalize(to, from, count, levels, RF_BFLOAT16, plain_kernels.to_bfloat16);
}

bool resample_kernels_neon(struct resample_kernels *kernels)
{
	kernels->split = split;
	kernels->mirror = mirror;
	kernels->across_narrow = across_narrow;
	kernels->across_wide = across_wide;
	kernels->down = down;
	kernels->join_rgb = join_rgb;
	kernels->join_rgbx = join_rgbx;
	kernels->to_float32 = to_float32;
	kernels->to_float16 = to_float16;
	kernels->to_bfloat16 = to_bfloat16;
	return true;
}
#else
bool resample_kernels_neon(struct resample_kernels *kernels)
{
	return false;
}
#endif
