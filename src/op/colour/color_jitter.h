/* torchvision's ColorJitter, with its results on Pillow images. */
#pragma once

#include "op/op.h"

/* A range that is only 1, or for hue only 0, leaves its step out. */
struct color_jitter {
	struct range brightness, contrast, saturation, hue;
};

int color_jitter(struct picture *picture, const struct color_jitter *jitter, struct rng *rng);
