/* What is asked of the resampler. */
#pragma once

#include "ringfeed.h"
#include "simd/picture.h"

enum interpolation {
	INTERPOLATION_BILINEAR,
	INTERPOLATION_BICUBIC,
	INTERPOLATION_NEAREST,
};

/*
 * The source from `start` for `extent` is stretched to `size` pixels, as in Pillow's resize() with
 * a box, and `count` of those are wanted, from `first`. The filter stops at the picture's edges.
 */
struct axis {
	double start, extent;
	uint32_t size;
	uint32_t first, count;
};

struct resampling {
	struct axis x, y;
	enum interpolation interpolation;
	bool flips; /* left to right, last of all */
};

/* x.count by y.count pixels, at the top left of its room. Nothing outside them is written. */
struct tensor {
	void *data;	     /* aligned to its elements */
	enum rf_dtype dtype; /* uint8, or a float type that gets pixel * scale + bias */
	uint32_t channels;   /* 1 only from grey; 3; or, for uint8 with `hwc`, 4 as in a picture */
	bool hwc;
	float scale[3], bias[3];
	struct size room; /* or 0 by 0 if there are no gaps */
};

/* The pixels, from `*low` to before `*high`, that an axis reads of a source with `available`. */
void axis_reach(const struct axis *axis, enum interpolation interpolation, uint32_t available,
		uint32_t *low, uint32_t *high);
