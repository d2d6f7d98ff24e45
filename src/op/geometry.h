/* The sizes and rectangles that ops choose, with torchvision's rounding and distributions. */
#pragma once

#include "op/ops.h"

/*
 * One axis of a crop that may reach beyond the image. The image gets `before` and `after`, that
 * gets `extra` on both sides, and `count` pixels are taken of the whole, from `first`.
 */
struct cut {
	uint32_t before, after, extra;
	uint32_t first, count;
};

struct padded_crop {
	struct cut x, y;
	enum padding_mode mode;
	uint8_t fill[3];
};

/* Where the cut begins, counted from the image's first pixel. */
static inline int64_t cut_start(const struct cut *cut)
{
	return (int64_t)cut->first - cut->extra - cut->before;
}

/* Changes a size to what the op makes of it, which is never random. 0 by 0 stands for unknown. */
int size_after(const struct op *op, struct size *size);

/* These take only sizes that size_after() accepts. */
struct padded_crop choose_center_crop(const struct op *op, struct size size);
struct padded_crop choose_random_crop(const struct op *op, struct size size, struct rng *rng);
struct rect choose_resized_crop(const struct op *op, struct size size, struct rng *rng);
struct rect choose_erasure(const struct op *op, struct size size, struct rng *rng); /* or empty */
