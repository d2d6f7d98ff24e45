#pragma once

#include "op/lazy/affine.h"
#include "simd/picture.h"

/* These three say how the upright image lies in one stored with this EXIF orientation. */
static inline bool swaps_axes(uint32_t orientation)
{
	return orientation >= 5;
}

static inline bool reverses_x(uint32_t orientation)
{
	return orientation == 2 || orientation == 3 || orientation == 6 || orientation == 7;
}

static inline bool reverses_y(uint32_t orientation)
{
	return orientation == 3 || orientation == 4 || orientation == 7 || orientation == 8;
}

/* From stored to upright, or back. */
static inline struct size turned_size(struct size size, uint32_t orientation)
{
	return swaps_axes(orientation) ? (struct size){ size.height, size.width } : size;
}

/* Leads from the upright image back to the stored one. */
struct affine orientation_map(uint32_t orientation, struct size upright);

/* Turns a picture upright, given EXIF's orientation. Any new one lies in `spare`. */
int orient(struct picture *picture, uint32_t orientation, byte_vec *spare);
