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

static inline struct rect place_anywhere(double width, double height, struct size size,
					 struct rng *rng)
{
	struct rect rect = { .width = (uint32_t)width, .height = (uint32_t)height };

	rect.top = rng_below(rng, size.height - rect.height + 1);
	rect.left = rng_below(rng, size.width - rect.width + 1);
	return rect;
}
