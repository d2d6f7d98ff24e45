/* Crops that reach beyond the image. Only the pixels within the crop are ever made. */
#pragma once

#include "simd/picture.h"

enum padding_mode {
	PADDING_CONSTANT,
	PADDING_EDGE,
	PADDING_REFLECT,
	PADDING_SYMMETRIC,
};

/*
 * One axis of a crop that may reach beyond the image. The image gets `before` and `after`, that
 * gets `extra` on both sides, and `count` pixels are taken of the whole, from `first`.
 */
struct cut {
	uint32_t before, after, extra;
	uint32_t first, count;
};

struct padded_crop {
	struct cut x, y;
	enum padding_mode mode;
	uint8_t fill[3];
};

/* Where the cut begins, counted from the image's first pixel. */
static inline int64_t cut_start(const struct cut *cut)
{
	return (int64_t)cut->first - cut->extra - cut->before;
}

/* Which of the image's columns and rows each of the crop's shows, or -1 for the fill. */
struct pad_map {
	VEC(int32_t) columns, rows;
};

/* Fills in the map, which counts from `needed`: the least part of the image that the crop shows. */
int pad_plan(struct pad_map *map, const struct padded_crop *crop, struct size size,
	     struct rect *needed);

/* `from` is the needed part, and `to` has the crop's size and the same kind of pixel. */
void pad_copy(const struct pad_map *map, const uint8_t fill[3], const struct picture *from,
	      const struct picture *to);
