/* torchvision's RandAugment and TrivialAugmentWide, with their results on Pillow images. */
#pragma once

#include "op/augment/augment.h"

#define AUGMENT_OPS (AUGMENT_EQUALIZE + 1)

struct rand_augment {
	uint32_t num_ops, magnitude, num_magnitude_bins;
	enum interpolation interpolation;
	uint8_t fill[3];
	bool is_wide;
};

/* `sign` is 1 or -1, and matters from the shears to sharpness. */
double rand_augment_amount(const struct rand_augment *augment, enum augment_op op, int sign,
			   struct size size);
