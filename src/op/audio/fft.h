/* The power spectra of several frames at once, each in its own lane of a vector. */
#pragma once

#include "base/util.h"

#define LANES 8
#define MAX_FFT_SIZE 16384

typedef float lanes __attribute__((vector_size(LANES * sizeof(float)), aligned(4), may_alias));

struct complex_lanes {
	lanes re, im;
};

struct fft {
	uint32_t size; /* even */
	struct root {
		float re, im;
	} roots[]; /* of unity, `size` of them */
};

/* For free(), or NULL. */
struct fft *fft_make(uint32_t size);

/*
 * `data` has `size` real values, and `spare` room for as many. Both are overwritten.
 * Returns whichever then has the size / 2 + 1 powers.
 */
lanes *fft_power(const struct fft *fft, lanes *data, lanes *spare);
