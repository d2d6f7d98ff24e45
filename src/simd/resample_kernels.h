/* The resampler's inner loops. Every version of one gives the same bits as the plain one. */
#pragma once

#include "simd/filter.h"

/* Element i becomes fmaf(pixel, scale[i % 3], bias[i % 3]); the three repeat to fill vectors. */
#define LEVELS_PERIOD 24

struct levels {
	float scale[LEVELS_PERIOD], bias[LEVELS_PERIOD];
};

/* A row, or several, of one plane or three. */
struct planes {
	uint8_t *data;
	size_t gap;
};

typedef void join_kernel(uint8_t *to, const uint8_t *from, size_t plane_gap, size_t count);
typedef void normalize_kernel(void *to, const uint8_t *from, size_t count,
			      const struct levels *levels);

struct resample_kernels {
	/*
	 * These write to the resampler's own rows, as far as a whole STEP. They read up to
	 * PICTURE_SLACK bytes past a picture's row, and up to STEP on either side of another.
	 */
	void (*split)(uint8_t *to, size_t plane_gap, const uint8_t *rgbx, size_t count);
	void (*mirror)(uint8_t *to, const uint8_t *from, size_t count);
	void (*across_narrow)(struct planes to, struct planes from, size_t planes,
			      const struct row_filter *filter);
	void (*across_wide)(uint8_t *to, const uint8_t *from, const struct row_filter *filter);
	/* From `offset` in each row. `taps` is even. */
	void (*down)(uint8_t *to, const uint8_t *const *rows, size_t offset, const int16_t *weights,
		     size_t taps, size_t count);

	/* These touch no more than `count` pixels. */
	join_kernel *join_rgb, *join_rgbx;
	normalize_kernel *to_float32, *to_float16, *to_bfloat16;
};

extern const struct resample_kernels plain_kernels;

/* Each overwrites the kernels that it has, and returns true, if this processor can run them. */
bool resample_kernels_avx2(struct resample_kernels *kernels);
bool resample_kernels_neon(struct resample_kernels *kernels);

/* resample() makes its own, with the fastest kernels. Returns NULL for lack of memory. */
struct resampler *resampler_new(const struct resample_kernels *kernels);
