/* Crops that reach beyond the image. Only the pixels within the crop are ever made. */
#pragma once

#include "op/geometry.h"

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
