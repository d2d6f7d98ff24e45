/* The kernels in plain C, which define what the others must give. */
#include <math.h>

#include "base/half.h"
#include "simd/resample_kernels.h"

static uint8_t to_pixel(int32_t sum)
{
	return CLAMP((sum + WEIGHT_HALF) >> WEIGHT_BITS, 0, 255);
}

static void split(uint8_t *to, size_t plane_gap, const uint8_t *rgbx, size_t count)
{
	for (size_t channel = 0; channel < 3; channel++)
		for (size_t x = 0; x < count; x++)
			to[channel * plane_gap + x] = rgbx[4 * x + channel];
}

static void mirror(uint8_t *to, const uint8_t *from, size_t count)
{
	for (size_t x = 0; x < count; x++)
		to[x] = from[count - 1 - x];
}

static void narrow_row(uint8_t *to, const uint8_t *from, const struct row_filter *filter)
{
	for (size_t x = 0; x < filter->count; x++) {
		size_t position = position_of(x);
		const uint8_t *pixels = from + filter->starts[position / 4] +
					(uint8_t)filter->picks[position];
		const int16_t *weights = narrow_weights(filter, position);
		int32_t sum = 0;

		for (size_t tap = 0; tap < filter->taps; tap += 2, weights += 16)
			sum += pixels[tap] * weights[0] + pixels[tap + 1] * weights[1];
		to[x] = to_pixel(sum);
	}
}

static void across_narrow(struct planes to, struct planes from, size_t planes,
			  const struct row_filter *filter)
{
	for (size_t plane = 0; plane < planes; plane++)
		narrow_row(to.data + plane * to.gap, from.data + plane * from.gap, filter);
}

static void across_wide(uint8_t *to, const uint8_t *from, const struct row_filter *filter)
{
	for (size_t x = 0; x < filter->count; x++) {
		const uint8_t *pixels = from + filter->starts[x];
		const int16_t *weights = filter->weights + x * filter->taps;
		int32_t sum = 0;

		for (size_t tap = 0; tap < filter->taps; tap++)
			sum += pixels[tap] * weights[tap];
		to[x] = to_pixel(sum);
	}
}

static void down(uint8_t *to, const uint8_t *const *rows, size_t offset, const int16_t *weights,
		 size_t taps, size_t count)
{
	for (size_t x = 0; x < count; x++) {
		int32_t sum = 0;

		for (size_t tap = 0; tap < taps; tap++)
			sum += rows[tap][offset + x] * weights[tap];
		to[x] = to_pixel(sum);
	}
}

static void join_rgb(uint8_t *to, const uint8_t *from, size_t plane_gap, size_t count)
{
	for (size_t x = 0; x < count; x++)
		for (size_t channel = 0; channel < 3; channel++)
			*to++ = from[channel * plane_gap + x];
}

static void join_rgbx(uint8_t *to, const uint8_t *from, size_t plane_gap, size_t count)
{
	for (size_t x = 0; x < count; x++) {
		for (size_t channel = 0; channel < 3; channel++)
			*to++ = from[channel * plane_gap + x];
		*to++ = 255;
	}
}

static float level(const uint8_t *from, size_t i, const struct levels *levels)
{
	return fmaf(from[i], levels->scale[i % 3], levels->bias[i % 3]);
}

static void to_float32(void *to, const uint8_t *from, size_t count, const struct levels *levels)
{
	for (size_t i = 0; i < count; i++)
		((float *)to)[i] = level(from, i, levels);
}

static void to_float16(void *to, const uint8_t *from, size_t count, const struct levels *levels)
{
	for (size_t i = 0; i < count; i++)
		((uint16_t *)to)[i] = half_from_double(level(from, i, levels));
}

static void to_bfloat16(void *to, const uint8_t *from, size_t count, const struct levels *levels)
{
	for (size_t i = 0; i < count; i++)
		((uint16_t *)to)[i] = bfloat_from_float(level(from, i, levels));
}

const struct resample_kernels plain_kernels = {
	.split = split,
	.mirror = mirror,
	.across_narrow = across_narrow,
	.across_wide = across_wide,
	.down = down,
	.join_rgb = join_rgb,
	.join_rgbx = join_rgbx,
	.to_float32 = to_float32,
	.to_float16 = to_float16,
	.to_bfloat16 = to_bfloat16,
};
