/* torchvision's augmentations of colour and shape, with its results on Pillow images. */
#pragma once

#include "op/affine.h"
#include "op/rng.h"
#include "simd/resample.h"

struct range {
	double low, high;
};

/* A range that is only 1, or for hue only 0, leaves its step out. */
struct color_jitter {
	struct range brightness, contrast, saturation, hue;
};

struct rand_augment {
	uint32_t num_ops, magnitude, num_magnitude_bins;
	enum interpolation interpolation;
	uint8_t fill[3];
};

/*
 * These change the picture in place, or point it at a new one of the same size in `spare`, which
 * must not be where it lies now. Grey stays grey, but where `fill` has a colour. Shears,
 * moves and turns are appended to `map`.
 */
int color_jitter(struct picture *picture, const struct color_jitter *jitter, struct rng *rng);
int rand_augment(struct picture *picture, const struct rand_augment *augment, struct rng *rng,
		 byte_vec spare[2], struct affine *map);
