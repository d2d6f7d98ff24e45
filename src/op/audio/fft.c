/* Stockham's FFT, on pairs of real values taken as complex ones. No lane needs any other. */
#include "op/audio/fft.h"

#include <math.h>
#include <stdlib.h>

#include "simd/pixel.h"

typedef struct complex_lanes complex;

struct fft *fft_make(uint32_t size)
{
	struct fft *fft = malloc(sizeof(*fft) + size * sizeof(struct root));

	if (!fft)
		return NULL;
	fft->size = size;
	for (uint32_t i = 0; i < size; i++)
		fft->roots[i] = (struct root){ (float)cos(2 * M_PI * i / size),
					       (float)-sin(2 * M_PI * i / size) };
	return fft;
}

static INLINED complex plus(complex a, complex b)
{
	return (complex){ a.re + b.re, a.im + b.im };
}

static INLINED complex minus(complex a, complex b)
{
	return (complex){ a.re - b.re, a.im - b.im };
}

static INLINED complex scaled(complex a, float by)
{
	return (complex){ a.re * by, a.im * by };
}

static INLINED complex times(complex a, struct root by)
{
	return (complex){ a.re * by.re - a.im * by.im, a.re * by.im + a.im * by.re };
}

static INLINED complex plus_i_times(complex a, complex b)
{
	return (complex){ a.re - b.im, a.im + b.re };
}

static INLINED complex minus_i_times(complex a, complex b)
{
	return (complex){ a.re + b.im, a.im - b.re };
}

/* Where one butterfly's inputs and outputs are. Output j is turned by the root at j * turn. */
struct butterfly {
	const complex *from;
	complex *to;
	size_t from_step, to_step, turn;
	const struct root *roots;
};

static INLINED complex get(const struct butterfly *it, size_t k)
{
	const complex *from = &it->from[k * it->from_step];

	return (complex){ from->re, from->im };
}

static INLINED void put(const struct butterfly *it, size_t j, complex value)
{
	value = j && it->turn ? times(value, it->roots[j * it->turn]) : value;
	it->to[j * it->to_step].re = value.re;
	it->to[j * it->to_step].im = value.im;
}

static INLINED void radix_2(const struct butterfly *it)
{
	complex a = get(it, 0), b = get(it, 1);

	put(it, 0, plus(a, b));
	put(it, 1, minus(a, b));
}

static INLINED void radix_4(const struct butterfly *it)
{
	complex even_sum = plus(get(it, 0), get(it, 2)), even_gap = minus(get(it, 0), get(it, 2));
	complex odd_sum = plus(get(it, 1), get(it, 3)), odd_gap = minus(get(it, 1), get(it, 3));

	put(it, 0, plus(even_sum, odd_sum));
	put(it, 1, minus_i_times(even_gap, odd_gap));
	put(it, 2, minus(even_sum, odd_sum));
	put(it, 3, plus_i_times(even_gap, odd_gap));
}

static INLINED void radix_5(const struct butterfly *it)
{
	const float cos_72 = 0.309016994F, sin_72 = 0.951056516F;
	const float cos_144 = -0.809016994F, sin_144 = 0.587785252F;
	complex outer_sum = plus(get(it, 1), get(it, 4)), outer_gap = minus(get(it, 1), get(it, 4));
	complex inner_sum = plus(get(it, 2), get(it, 3)), inner_gap = minus(get(it, 2), get(it, 3));
	complex first = get(it, 0);
	complex even_1 = plus(first, plus(scaled(outer_sum, cos_72), scaled(inner_sum, cos_144)));
	complex even_2 = plus(first, plus(scaled(outer_sum, cos_144), scaled(inner_sum, cos_72)));
	complex odd_1 = plus(scaled(outer_gap, sin_72), scaled(inner_gap, sin_144));
	complex odd_2 = minus(scaled(outer_gap, sin_144), scaled(inner_gap, sin_72));

	put(it, 0, plus(first, plus(outer_sum, inner_sum)));
	put(it, 1, minus_i_times(even_1, odd_1));
	put(it, 2, minus_i_times(even_2, odd_2));
	put(it, 3, plus_i_times(even_2, odd_2));
	put(it, 4, plus_i_times(even_1, odd_1));
}

static INLINED void any_radix(const struct butterfly *it, size_t radix, size_t size)
{
	for (size_t j = 0; j < radix; j++) {
		complex sum = get(it, 0);

		for (size_t k = 1; k < radix; k++)
			sum = plus(sum,
				   times(get(it, k), it->roots[j * k % radix * (size / radix)]));
		put(it, j, sum);
	}
}

/* `done` is the product of the earlier passes' radices. */
static INLINED void run_pass(const struct fft *fft, const complex *from, complex *to, size_t done,
			     size_t radix)
{
	size_t apart = fft->size / 2 / radix;

	for (size_t group = 0; group < apart; group += done) {
		for (size_t i = 0; i < done; i++) {
			const struct butterfly it = {
				from + group + i, to + radix * group + i, apart, done, 2 * group,
				fft->roots
			};

			if (radix == 2)
				radix_2(&it);
			else if (radix == 4)
				radix_4(&it);
			else if (radix == 5)
				radix_5(&it);
			else
				any_radix(&it, radix, fft->size);
		}
	}
}

/* Parts the spectra of the even and the odd values, and joins them into that of the whole. */
static INLINED void find_powers(const struct fft *fft, const complex *pairs, lanes *powers)
{
	size_t half = fft->size / 2;

	for (size_t k = 0; k <= half / 2; k++) {
		const complex *low = &pairs[k], *high = &pairs[k ? half - k : 0];
		complex even = { low->re + high->re, low->im - high->im };
		complex odd = times((complex){ low->re - high->re, low->im + high->im },
				    fft->roots[k]);
		complex here = minus_i_times(even, odd), mirrored = plus_i_times(even, odd);

		powers[half - k] = (mirrored.re * mirrored.re + mirrored.im * mirrored.im) * 0.25F;
		powers[k] = (here.re * here.re + here.im * here.im) * 0.25F;
	}
}

static size_t next_radix(size_t left)
{
	size_t radix = 2;

	if (left % 4 == 0)
		return 4;
	while (left % radix)
		radix++;
	return radix;
}

VECTORISED static lanes *transform(const struct fft *fft, complex *from, complex *to)
{
	for (size_t done = 1, radix; done < fft->size / 2; done *= radix) {
		complex *result = to;

		radix = next_radix(fft->size / 2 / done);
		if (radix == 2)
			run_pass(fft, from, to, done, 2);
		else if (radix == 4)
			run_pass(fft, from, to, done, 4);
		else if (radix == 5)
			run_pass(fft, from, to, done, 5);
		else
			run_pass(fft, from, to, done, radix);
		to = from;
		from = result;
	}
	find_powers(fft, from, (lanes *)to);
	return (lanes *)to;
}

lanes *fft_power(const struct fft *fft, lanes *data, lanes *spare)
{
	return transform(fft, (complex *)data, (complex *)spare);
}
