/* What the ops that choose rectangles share, with torchvision's rounding and distributions. */
#pragma once

#include <math.h>

#include "op/op.h"

#define ATTEMPTS 10

/* A width of 0 stands for the shorter side. */
static inline int size_check(struct size size)
{
	if ((uint64_t)size.height * (size.width ?: size.height) > MAX_PIXELS)
		return fail(EINVAL, "size comes to more than the limit of %d pixels", MAX_PIXELS);
	return 0;
}

/* Two sides, whose product follows `scale` and whose quotient follows `ratio`. */
static inline void draw_sides(struct range scale, struct range ratio, struct size size,
			      struct rng *rng, double *dividend, double *divisor)
{
	double area = (double)size.width * size.height * rng_between(rng, scale.low, scale.high);
	double quotient = exp(rng_between(rng, log(ratio.low), log(ratio.high)));

	*dividend = rint(sqrt(area * quotient));
	*divisor = rint(sqrt(area / quotient));
}

static inline double draw_within(struct range range, struct rng *rng)
{
	return rng_between(rng, range.low, range.high);
}

/* Rounded down, as Python's int() does. One that is too large is refused when it is made. */
static inline struct size size_from(double width, double height)
{
	return (struct size){ (uint32_t)CLAMP(width, 1, MAX_PIXELS + 1.0),
			      (uint32_t)CLAMP(height, 1, MAX_PIXELS + 1.0) };
}

static inline int add_margins(struct lazy_image *image, struct margins margins,
			      enum padding_mode mode, const uint8_t fill[3])
{
	struct size size = lazy_size(image);
	struct padded_crop crop = {
		{ margins.left, margins.right, .count = margins.left + size.width + margins.right },
		{ margins.top, margins.bottom,
		  .count = margins.top + size.height + margins.bottom },
		mode,
	};

	if (mode == PADDING_CONSTANT)
		memcpy(crop.fill, fill, sizeof(crop.fill));
	return lazy_crop_padded(image, &crop);
}

/* Anticlockwise, about the centre. */
static inline struct affine rotation(struct size size, double degrees)
{
	double sine = sin(degrees * (M_PI / 180)), cosine = cos(degrees * (M_PI / 180));
	double x = size.width / 2.0, y = size.height / 2.0;

	return (struct affine){ cosine, -sine,	sine * y - cosine * x + x,
				sine,	cosine, -sine * x - cosine * y + y };
}

static inline struct rect place_anywhere(double width, double height, struct size size,
					 struct rng *rng)
{
	struct rect rect = { .width = (uint32_t)width, .height = (uint32_t)height };

	rect.top = rng_below(rng, size.height - rect.height + 1);
	rect.left = rng_below(rng, size.width - rect.width + 1);
	return rect;
}
