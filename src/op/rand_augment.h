/* torchvision's RandAugment, with its results on Pillow images. */
#pragma once

#include "op/op.h"

struct rand_augment {
	uint32_t num_ops, magnitude, num_magnitude_bins;
	enum interpolation interpolation;
	uint8_t fill[3];
};

/*
 * Changes the picture in place, or points it at a new one of the same size in `spare`, which must
 * not be where it lies now. Grey stays grey, but where `fill` has a colour. Shears, moves and turns
 * are appended to `map`.
 */
int rand_augment(struct picture *picture, const struct rand_augment *augment, struct rng *rng,
		 byte_vec spare[2], struct affine *map);

enum augment_op {
	AUGMENT_IDENTITY,
	AUGMENT_SHEAR_X,
	AUGMENT_SHEAR_Y,
	AUGMENT_TRANSLATE_X,
	AUGMENT_TRANSLATE_Y,
	AUGMENT_ROTATE,
	AUGMENT_BRIGHTNESS,
	AUGMENT_COLOR,
	AUGMENT_CONTRAST,
	AUGMENT_SHARPNESS,
	AUGMENT_POSTERIZE,
	AUGMENT_SOLARIZE,
	AUGMENT_AUTOCONTRAST,
	AUGMENT_EQUALIZE,
};

#define AUGMENT_OPS (AUGMENT_EQUALIZE + 1)

/* `sign` is 1 or -1, and matters from the shears to sharpness. The magnitude is one of the bins. */
int apply_augment_op(struct picture *picture, const struct rand_augment *augment,
		     enum augment_op op, int sign, byte_vec spare[2], struct affine *map);
