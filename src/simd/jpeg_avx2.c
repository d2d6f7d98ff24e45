/* The kernels for AVX2. A vector has one block of a pair in each of its lanes. */
#include "simd/jpeg_kernels.h"

#ifdef __x86_64__
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2")))
#define SPECIALIZED AVX2 static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8")

/* The weights of the `k`th two frequencies, for sample `i`. */
SPECIALIZED int32_t two_weights(size_t size, size_t i, size_t k)
{
	const int16_t *weights = idct_weights[size / 4][i] + 2 * k;

	return (int32_t)((uint16_t)weights[0] | (uint32_t)(uint16_t)weights[1] << 16);
}

/* Gives the samples of a block's first half, and their mirrors. */
SPECIALIZED void combine(const __m256i products[4], int32_t rounding, int shift, __m256i *first,
			 __m256i *mirrored)
{
	__m256i even = _mm256_sub_epi32(_mm256_sub_epi32(_mm256_set1_epi32(rounding), products[0]),
					products[1]);
	__m256i odd = _mm256_add_epi32(products[2], products[3]);

	*first = _mm256_srai_epi32(_mm256_add_epi32(even, odd), shift);
	*mirrored = _mm256_srai_epi32(_mm256_sub_epi32(even, odd), shift);
}

SPECIALIZED void transform_columns(__m256i rows[8], int16_t *pair, const int16_t *steps,
				   size_t size)
{
	__m256i halves[2][8];

	UNROLLED
	for (size_t half = 0; half < 2; half++) {
		__m256i terms[4], products[4];

		UNROLLED
		for (size_t k = 0; k < 4; k++) {
			__m256i *at = (__m256i *)(pair + 32 * k + 16 * half);

			terms[k] = _mm256_mullo_epi16(
				_mm256_loadu_si256(at),
				_mm256_loadu_si256((const void *)(steps + 32 * k + 16 * half)));
			_mm256_storeu_si256(at, _mm256_setzero_si256());
		}
		UNROLLED
		for (size_t i = 0; i < size / 2; i++) {
			UNROLLED
			for (size_t k = 0; k < 4; k++)
				products[k] = _mm256_madd_epi16(
					terms[k], _mm256_set1_epi32(two_weights(size, i, k)));
			combine(products, 1 << (FIRST_SHIFT(size) - 1), FIRST_SHIFT(size),
				&halves[half][i], &halves[half][size - 1 - i]);
		}
	}
	UNROLLED
	for (size_t y = 0; y < size; y++)
		rows[y] = _mm256_packs_epi32(halves[0][y], halves[1][y]);
}

SPECIALIZED __m256i weigh(__m256i two_terms, size_t size, size_t k)
{
	return _mm256_madd_epi16(two_terms,
				 _mm256_broadcastsi128_si256(_mm_setr_epi32(
					 two_weights(size, 0, k), two_weights(size, 1, k),
					 two_weights(size, 2, k), two_weights(size, 3, k))));
}

/* A row's columns are in the order that lets this do without a transposition. */
SPECIALIZED __m256i transform_row(__m256i row, size_t size)
{
	const __m256i products[] = { weigh(_mm256_shuffle_epi32(row, 0x00), size, 0),
				     weigh(_mm256_shuffle_epi32(row, 0x55), size, 1),
				     weigh(_mm256_shuffle_epi32(row, 0xaa), size, 2),
				     weigh(_mm256_shuffle_epi32(row, 0xff), size, 3) };
	__m256i first, mirrored;

	combine(products, 257 << (SECOND_SHIFT(size) - 1), SECOND_SHIFT(size), &first, &mirrored);
	return _mm256_packs_epi32(first, mirrored);
}

SPECIALIZED void store_two_rows(uint8_t *to, size_t stride, __m256i samples, size_t size)
{
	__m128i order =
		size == 8   ? _mm_setr_epi8(0, 1, 2, 3, 7, 6, 5, 4, 8, 9, 10, 11, 15, 14, 13, 12)
		: size == 4 ? _mm_setr_epi8(0, 1, 5, 4, 8, 9, 13, 12, 0, 0, 0, 0, 0, 0, 0, 0)
			    : _mm_setr_epi8(0, 4, 8, 12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
	__m256i ordered = _mm256_shuffle_epi8(samples, _mm256_broadcastsi128_si256(order));
	__m128i left = _mm256_castsi256_si128(ordered),
		right = _mm256_extracti128_si256(ordered, 1);

	if (size == 8) {
		ordered = _mm256_permute4x64_epi64(ordered, 0xd8);
		_mm256_storeu2_m128i((void *)(to + stride), (void *)to, ordered);
	} else if (size == 4) {
		left = _mm_unpacklo_epi32(left, right);
		_mm_storeu_si64(to, left);
		_mm_storeu_si64(to + stride, _mm_unpackhi_epi64(left, left));
	} else {
		uint64_t both = (uint64_t)_mm_cvtsi128_si64(_mm_unpacklo_epi16(left, right));

		memcpy(to, &(uint32_t){ (uint32_t)both }, 4);
		memcpy(to + stride, &(uint32_t){ (uint32_t)(both >> 32) }, 4);
	}
}

SPECIALIZED void idct(uint8_t *to, size_t stride, int16_t *pairs, const int16_t *steps,
		      size_t count, size_t size)
{
	for (; count; count--, to += 2 * size, pairs += PAIR_TERMS) {
		__m256i rows[8];

		transform_columns(rows, pairs, steps, size);
		UNROLLED
		for (size_t y = 0; y < size; y += 2)
			store_two_rows(to + y * stride, stride,
				       _mm256_packus_epi16(transform_row(rows[y], size),
							   transform_row(rows[y + 1], size)),
				       size);
	}
}

#define IDCT(size) \
	AVX2 static void idct_##size(uint8_t *to, size_t stride, int16_t *pairs, \
				     const int16_t *steps, size_t count) \
	{ \
		idct(to, stride, pairs, steps, count, size); \
	}

IDCT(2)
IDCT(4)
IDCT(8)

SPECIALIZED __m256i green_sums(__m256i blue_and_red)
{
	const __m256i weights = _mm256_set1_epi32(GREEN_FROM_RED << 16 | (uint16_t)GREEN_FROM_BLUE);

	return _mm256_srai_epi32(_mm256_add_epi32(_mm256_madd_epi16(blue_and_red, weights),
						  _mm256_set1_epi32(1 << 14)),
				 15);
}

SPECIALIZED void convert(__m256i to[3], __m256i luma, __m256i blue, __m256i red)
{
	__m256i b = _mm256_sub_epi16(blue, _mm256_set1_epi16(128));
	__m256i r = _mm256_sub_epi16(red, _mm256_set1_epi16(128));

	to[0] = _mm256_add_epi16(_mm256_add_epi16(luma, r),
				 _mm256_mulhrs_epi16(r, _mm256_set1_epi16(RED_FROM_RED)));
	to[1] = _mm256_add_epi16(_mm256_sub_epi16(luma, r),
				 _mm256_packs_epi32(green_sums(_mm256_unpacklo_epi16(b, r)),
						    green_sums(_mm256_unpackhi_epi16(b, r))));
	to[2] = _mm256_add_epi16(_mm256_add_epi16(luma, _mm256_add_epi16(b, b)),
				 _mm256_mulhrs_epi16(b, _mm256_set1_epi16(BLUE_FROM_BLUE)));
}

AVX2 static void to_rgb(uint8_t *to, size_t plane_gap, const uint8_t *luma, const uint8_t *blue,
			const uint8_t *red, size_t count)
{
	const __m256i zero = _mm256_setzero_si256();

	for (size_t x = 0; x < count; x += COLOR_STEP) {
		__m256i y = _mm256_loadu_si256((const void *)(luma + x));
		__m256i b = _mm256_loadu_si256((const void *)(blue + x));
		__m256i r = _mm256_loadu_si256((const void *)(red + x));
		__m256i low[3], high[3];

		convert(low, _mm256_unpacklo_epi8(y, zero), _mm256_unpacklo_epi8(b, zero),
			_mm256_unpacklo_epi8(r, zero));
		convert(high, _mm256_unpackhi_epi8(y, zero), _mm256_unpackhi_epi8(b, zero),
			_mm256_unpackhi_epi8(r, zero));
		UNROLLED
		for (size_t plane = 0; plane < 3; plane++)
			_mm256_storeu_si256((void *)(to + plane * plane_gap + x),
					    _mm256_packus_epi16(low[plane], high[plane]));
	}
}

bool jpeg_kernels_avx2(struct jpeg_kernels *kernels)
{
	if (!__builtin_cpu_supports("avx2"))
		return false;
	*kernels = (struct jpeg_kernels){ { idct_2, idct_4, idct_8 }, to_rgb };
	return true;
}
#else
bool jpeg_kernels_avx2(struct jpeg_kernels *kernels)
{
	return false;
}
#endif
