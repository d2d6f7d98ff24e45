/* The kernels for AVX2, with FMA and F16C. */
#include "simd/resample_kernels.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,fma,f16c")))
#define BOTH_LANES(...) _mm256_setr_epi8(__VA_ARGS__, __VA_ARGS__)

AVX2 SPECIALIZED __m256i load(const void *from)
{
	return _mm256_loadu_si256(from);
}

AVX2 SPECIALIZED __m256i load_lanes(const void *low, const void *high)
{
	return _mm256_inserti128_si256(_mm256_castsi128_si256(_mm_loadu_si128(low)),
				       _mm_loadu_si128(high), 1);
}

AVX2 SPECIALIZED void store(void *to, __m256i value)
{
	_mm256_storeu_si256(to, value);
}

AVX2 SPECIALIZED __m256i add_products(__m256i sum, __m256i pixels, __m256i weights)
{
	return _mm256_add_epi32(sum, _mm256_madd_epi16(pixels, weights));
}

/* Sixteen pixels of 16 bits, not yet clamped. Adding half to the last bit does the rounding. */
AVX2 SPECIALIZED __m256i round_sums(__m256i a, __m256i b)
{
	return _mm256_mulhrs_epi16(_mm256_packs_epi32(_mm256_srai_epi32(a, WEIGHT_BITS - 1),
						      _mm256_srai_epi32(b, WEIGHT_BITS - 1)),
				   _mm256_set1_epi16(1 << 14));
}

AVX2 SPECIALIZED __m256i to_pixels(__m256i a, __m256i b, __m256i c, __m256i d)
{
	return _mm256_packus_epi16(round_sums(a, b), round_sums(c, d));
}

AVX2 static void split(uint8_t *to, size_t plane_gap, const uint8_t *rgbx, size_t count)
{
	const __m256i by_channel = BOTH_LANES(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);

	for (size_t x = 0; x < count; x += STEP, rgbx += (size_t)4 * STEP) {
		/* A whole step could read past the picture's slack. */
		const uint8_t *high = count - x > STEP / 2 ? rgbx + 64 : rgbx;
		__m256i a = _mm256_shuffle_epi8(load_lanes(rgbx, high), by_channel);
		__m256i b = _mm256_shuffle_epi8(load_lanes(rgbx + 16, high + 16), by_channel);
		__m256i c = _mm256_shuffle_epi8(load_lanes(rgbx + 32, high + 32), by_channel);
		__m256i d = _mm256_shuffle_epi8(load_lanes(rgbx + 48, high + 48), by_channel);
		__m256i ab = _mm256_unpacklo_epi32(a, b), cd = _mm256_unpacklo_epi32(c, d);

		store(to + x, _mm256_unpacklo_epi64(ab, cd));
		store(to + x + plane_gap, _mm256_unpackhi_epi64(ab, cd));
		store(to + x + 2 * plane_gap, _mm256_unpacklo_epi64(_mm256_unpackhi_epi32(a, b),
								    _mm256_unpackhi_epi32(c, d)));
	}
}

AVX2 static void mirror(uint8_t *to, const uint8_t *from, size_t count)
{
	const __m256i backwards = BOTH_LANES(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);

	for (size_t x = 0; x < count; x += STEP) {
		const uint8_t *end = from + count - x;

		store(to + x, _mm256_shuffle_epi8(load_lanes(end - 16, end - 32), backwards));
	}
}

/* Eight positions' sums. One load serves two pairs of taps. */
AVX2 SPECIALIZED __m256i narrow_sums(const uint8_t *from, const struct row_filter *filter,
				     size_t position, size_t taps)
{
	const uint32_t *starts = filter->starts + position / 4;
	const uint8_t *low = from + starts[0], *high = from + starts[1];
	const int16_t *weights = filter->weights + position * taps;
	__m256i picks = load(filter->picks + position), sum = _mm256_setzero_si256();
	__m256i next_picks = _mm256_add_epi16(picks, _mm256_set1_epi16(2));

#pragma GCC unroll 2
	for (size_t tap = 0; tap < taps; tap += 4, weights += 32) {
		__m256i pixels = load_lanes(low + tap, high + tap);

		sum = add_products(sum, _mm256_shuffle_epi8(pixels, picks), load(weights));
		if (tap + 2 < taps)
			sum = add_products(sum, _mm256_shuffle_epi8(pixels, next_picks),
					   load(weights + 16));
	}
	return sum;
}

AVX2 SPECIALIZED __m256i narrow_pixels(const uint8_t *from, const struct row_filter *filter,
				       size_t position, size_t taps)
{
	return round_sums(narrow_sums(from, filter, position, taps),
			  narrow_sums(from, filter, position + 8, taps));
}

/* Three planes go side by side, to share the loads of the filter. */
AVX2 SPECIALIZED void narrow_planes(struct planes to, struct planes from, size_t planes,
				    struct row_filter filter, size_t taps)
{
	for (size_t x = 0; x < filter.count; x += STEP) {
		__m256i pixels[3];

#pragma GCC unroll 3
		for (size_t i = 0; i < planes; i++)
			pixels[i] = narrow_pixels(from.data + i * from.gap, &filter, x, taps);
#pragma GCC unroll 3
		for (size_t i = 0; i < planes; i++)
			pixels[i] = _mm256_packus_epi16(
				pixels[i],
				narrow_pixels(from.data + i * from.gap, &filter, x + 16, taps));
#pragma GCC unroll 3
		for (size_t i = 0; i < planes; i++)
			store(to.data + i * to.gap + x, pixels[i]);
	}
}

AVX2 SPECIALIZED void narrow_row(struct planes to, struct planes from, size_t planes,
				 struct row_filter filter, size_t taps)
{
	if (planes == 3)
		narrow_planes(to, from, 3, filter, taps);
	else
		narrow_planes(to, from, 1, filter, taps);
}

AVX2 static void across_narrow(struct planes to, struct planes from, size_t planes,
			       const struct row_filter *filter)
{
	if (filter->taps == 2)
		narrow_row(to, from, planes, *filter, 2);
	else if (filter->taps == 4)
		narrow_row(to, from, planes, *filter, 4);
	else if (filter->taps == 6)
		narrow_row(to, from, planes, *filter, 6);
	else if (filter->taps == 8)
		narrow_row(to, from, planes, *filter, 8);
	else
		narrow_row(to, from, planes, *filter, filter->taps);
}

AVX2 SPECIALIZED __m256i widen(const uint8_t *from)
{
	return _mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)from));
}

AVX2 static void across_wide(uint8_t *to, const uint8_t *from, const struct row_filter *filter)
{
	size_t taps = filter->taps;

	for (size_t x = 0; x < filter->count; x += 4) {
		const uint32_t *starts = filter->starts + x;
		const int16_t *weights = filter->weights + x * taps;
		__m256i a = _mm256_setzero_si256(), b = a, c = a, d = a;

		for (size_t tap = 0; tap < taps; tap += WIDE_TAPS, weights += WIDE_TAPS) {
			a = add_products(a, widen(from + starts[0] + tap), load(weights));
			b = add_products(b, widen(from + starts[1] + tap), load(weights + taps));
			c = add_products(c, widen(from + starts[2] + tap),
					 load(weights + 2 * taps));
			d = add_products(d, widen(from + starts[3] + tap),
					 load(weights + 3 * taps));
		}
		a = _mm256_hadd_epi32(_mm256_hadd_epi32(a, b), _mm256_hadd_epi32(c, d));
		a = _mm256_add_epi32(a, _mm256_permute2x128_si256(a, a, 1));
		_mm_storeu_si32(to + x, _mm256_castsi256_si128(to_pixels(a, a, a, a)));
	}
}

AVX2 SPECIALIZED void down_row(uint8_t *restrict to, const uint8_t *const *restrict rows,
			       size_t offset, const int16_t *restrict weights, size_t taps,
			       size_t count)
{
	const __m256i zero = _mm256_setzero_si256();

	for (size_t x = 0; x < count; x += STEP) {
		__m256i a = zero, b = zero, c = zero, d = zero;

#pragma GCC unroll 3
		for (size_t tap = 0; tap < taps; tap += 2) {
			__m256i pair = _mm256_set1_epi32((int)load_u32(weights + tap));
			__m256i upper = load(rows[tap] + offset + x);
			__m256i lower = load(rows[tap + 1] + offset + x);
			__m256i left = _mm256_unpacklo_epi8(upper, lower);
			__m256i right = _mm256_unpackhi_epi8(upper, lower);

			a = add_products(a, _mm256_unpacklo_epi8(left, zero), pair);
			b = add_products(b, _mm256_unpackhi_epi8(left, zero), pair);
			c = add_products(c, _mm256_unpacklo_epi8(right, zero), pair);
			d = add_products(d, _mm256_unpackhi_epi8(right, zero), pair);
		}
		store(to + x, to_pixels(a, b, c, d));
	}
}

AVX2 static void down(uint8_t *to, const uint8_t *const *rows, size_t offset,
		      const int16_t *weights, size_t taps, size_t count)
{
	if (taps == 2)
		down_row(to, rows, offset, weights, 2, count);
	else if (taps == 4)
		down_row(to, rows, offset, weights, 4, count);
	else if (taps == 6)
		down_row(to, rows, offset, weights, 6, count);
	else
		down_row(to, rows, offset, weights, taps, count);
}

AVX2 SPECIALIZED __m256i load_eight(const uint8_t *from)
{
	return _mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)from));
}

AVX2 SPECIALIZED __m256i join_eight(const uint8_t *from, size_t plane_gap)
{
	return load_eight(from) | _mm256_slli_epi32(load_eight(from + plane_gap), 8) |
	       _mm256_slli_epi32(load_eight(from + 2 * plane_gap), 16);
}

AVX2 static void join_rgb(uint8_t *to, const uint8_t *from, size_t plane_gap, size_t count)
{
	const __m256i closed_up = BOTH_LANES(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0);

	/* The last store spills into the next two pixels. */
	for (; count >= 10; count -= 8, from += 8, to += 24) {
		__m256i pixels = _mm256_shuffle_epi8(join_eight(from, plane_gap), closed_up);

		_mm_storeu_si128((void *)to, _mm256_castsi256_si128(pixels));
		_mm_storeu_si128((void *)(to + 12), _mm256_extracti128_si256(pixels, 1));
	}
	_mm256_zeroupper();
	plain_kernels.join_rgb(to, from, plane_gap, count);
}

AVX2 static void join_rgbx(uint8_t *to, const uint8_t *from, size_t plane_gap, size_t count)
{
	for (; count >= 8; count -= 8, from += 8, to += 32)
		store(to, join_eight(from, plane_gap) | _mm256_set1_epi32(~0xffffff));
	_mm256_zeroupper();
	plain_kernels.join_rgbx(to, from, plane_gap, count);
}

AVX2 SPECIALIZED __m128i to_bfloats(__m256 values)
{
	__m256i bits = _mm256_castps_si256(values);
	__m256i odd = _mm256_srli_epi32(bits, 16) & _mm256_set1_epi32(1);

	bits = _mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7fff)), odd);
	bits = _mm256_srli_epi32(bits, 16);
	return _mm_packus_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1));
}

AVX2 SPECIALIZED void normalize_eight(void *to, const uint8_t *from, __m256 scale, __m256 bias,
				      enum rf_dtype dtype)
{
	__m256 values = _mm256_fmadd_ps(_mm256_cvtepi32_ps(load_eight(from)), scale, bias);

	if (dtype == RF_FLOAT32)
		_mm256_storeu_ps(to, values);
	else if (dtype == RF_FLOAT16)
		_mm_storeu_si128(to, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
	else
		_mm_storeu_si128(to, to_bfloats(values));
}

AVX2 SPECIALIZED void normalize(uint8_t *to, const uint8_t *from, size_t count,
				const struct levels *levels, enum rf_dtype dtype)
{
	size_t size = dtype == RF_FLOAT32 ? 4 : 2, at = 0;
	__m256 scale[3], bias[3];

#pragma GCC unroll 3
	for (size_t i = 0; i < 3; i++) {
		scale[i] = _mm256_loadu_ps(levels->scale + 8 * i);
		bias[i] = _mm256_loadu_ps(levels->bias + 8 * i);
	}
	for (; at + 24 <= count; at += 24) {
#pragma GCC unroll 3
		for (size_t i = 0; i < 3; i++)
			normalize_eight(to + (at + 8 * i) * size, from + at + 8 * i, scale[i],
					bias[i], dtype);
	}
	/* The last vector may go over a part of the one before. */
	for (; at < count; at += 8) {
		at = MIN(at, count - 8);
		normalize_eight(to + at * size, from + at, _mm256_loadu_ps(levels->scale + at % 3),
				_mm256_loadu_ps(levels->bias + at % 3), dtype);
	}
}

AVX2 static void to_float32(void *to, const uint8_t *from, size_t count,
			    const struct levels *levels)
{
	if (count < 8)
		plain_kernels.to_float32(to, from, count, levels);
	else
		normalize(to, from, count, levels, RF_FLOAT32);
}

AVX2 static void to_float16(void *to, const uint8_t *from, size_t count,
			    const struct levels *levels)
{
	if (count < 8)
		plain_kernels.to_float16(to, from, count, levels);
	else
		normalize(to, from, count, levels, RF_FLOAT16);
}

AVX2 static void to_bfloat16(void *to, const uint8_t *from, size_t count,
			     const struct levels *levels)
{
	if (count < 8)
		plain_kernels.to_bfloat16(to, from, count, levels);
	else
		normalize(to, from, count, levels, RF_BFLOAT16);
}

/* Not every compiler's __builtin_cpu_supports() knows of it. */
static bool cpu_has_f16c(void)
{
	unsigned eax, ebx, ecx, edx;

	return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

bool resample_kernels_avx2(struct resample_kernels *kernels)
{
	if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !cpu_has_f16c())
		return false;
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
bool resample_kernels_avx2(struct resample_kernels *kernels)
{
	return false;
}
#endif
