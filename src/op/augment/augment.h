/* The changes that RandAugment and its kin choose among, as Pillow makes them. */
#pragma once

#include "op/op.h"

enum augment_op {
	AUGMENT_IDENTITY,
	AUGMENT_SHEAR_X, /* the amount is a slope */
	AUGMENT_SHEAR_Y,
	AUGMENT_TRANSLATE_X, /* pixels, to the left */
	AUGMENT_TRANSLATE_Y,
	AUGMENT_ROTATE,	    /* degrees */
	AUGMENT_BRIGHTNESS, /* a factor */
	AUGMENT_COLOR,
	AUGMENT_CONTRAST,
	AUGMENT_SHARPNESS,
	AUGMENT_POSTERIZE, /* bits that are kept */
	AUGMENT_SOLARIZE,  /* the first level that is inverted */
	AUGMENT_AUTOCONTRAST,
	AUGMENT_EQUALIZE,
	AUGMENT_SOLARIZE_ADD, /* levels */
};

/* The last two are for the geometric ones. The others do nothing to a mask. */
int augment_apply(struct lazy_image *image, enum augment_op op, double amount,
		  enum interpolation interpolation, const uint8_t fill[3]);
