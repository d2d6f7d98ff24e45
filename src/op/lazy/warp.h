/* Pillow's affine transform. */
#pragma once

#include "op/lazy/affine.h"
#include "simd/resample.h"

/*
 * Points the picture at a new one of `size` in `spare`, with `fill` wherever nothing of the
 * old one lands. A grey picture takes fill[0]. No side of the result may span 2^30 source pixels.
 */
int warp(struct picture *picture, const struct affine *affine, struct size size,
	 enum interpolation interpolation, const uint8_t fill[3], byte_vec *spare);
