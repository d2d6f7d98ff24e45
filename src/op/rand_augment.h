/* The ops that RandAugment draws from. */
#pragma once

#include "op/augment.h"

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
