#pragma once

#include "simd/picture.h"

#define MAX_BLUR_RADIUS 300

/* A Gaussian, with the edges reflected. The new picture lies in `spare`; `storage` is scratch. */
int blur(struct picture *picture, double sigma, uint32_t radius, byte_vec *spare,
	 byte_vec *storage);
