/* An image's boxes and keypoints. They are moved op by op, so a crop clips them for good. */
#pragma once

#include "base/options.h"
#include "op/lazy/affine.h"
#include "simd/picture.h"

struct box {
	double left, top, right, bottom;
	uint32_t number; /* among those that were given */
};

struct keypoint {
	double x, y, visibility;
};

/* A zeroed one is empty. */
struct objects {
	VEC(struct box) boxes;	     /* those that are left */
	VEC(struct keypoint) points; /* all, with no visibility once they have left the image */
	bool is_mirrored;

	/* Of those that are given. */
	bool is_relative; /* the boxes are shares of the sides */
	bool is_upright;
	struct size declared; /* or 0 by 0 */
};

void objects_free(struct objects *objects);

/* In pixels of an image of `size`. */
int objects_copy(struct objects *to, const struct objects *from, struct size size);

/* `step` leads back from the result, which has `size`. Boxes with nothing left in it go. */
void objects_move(struct objects *objects, struct affine step, struct size size);

static inline bool box_format_is_relative(enum box_format format)
{
	return format >= BOXES_RELATIVE_XYXY;
}

/* Relative numbers stay so. */
struct box box_read(const double numbers[4], enum box_format format);

void box_write(const struct box *box, enum box_format format, struct size size, float numbers[4]);
