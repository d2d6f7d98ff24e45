#pragma once

#include "simd/picture.h"

/* Turns a picture upright, given EXIF's orientation. Any new one lies in `spare`. */
int orient(struct picture *picture, uint32_t orientation, byte_vec *spare);
