#include "op/lazy/objects.h"

#include <math.h>

/* Less than this, in pixels, is what rounding leaves of nothing. */
#define HAIR 1e-4

void objects_free(struct objects *objects)
{
	vec_free(&objects->boxes);
	vec_free(&objects->points);
}

int objects_copy(struct objects *to, const struct objects *from, struct size size)
{
	double x = from->is_relative ? size.width : 1, y = from->is_relative ? size.height : 1;

	to->is_mirrored = false;
	to->boxes.count = to->points.count = 0;
	vec_each (box, &from->boxes)
		if (box->right > box->left && box->bottom > box->top &&
		    vec_push(&to->boxes, (struct box){ box->left * x, box->top * y, box->right * x,
						       box->bottom * y, box->number }) < 0)
			return -ENOMEM;
	vec_each (point, &from->points)
		if (vec_push(&to->points, *point) < 0)
			return -ENOMEM;
	return 0;
}

/* The least and the most of `across * x + down * y + shift` over a box, within `length`. */
static void reach(const struct box *box, const double row[3], uint32_t length, double *low,
		  double *high)
{
	double middle = row[0] * (box->left + box->right) / 2 +
			row[1] * (box->top + box->bottom) / 2 + row[2];
	double half = fabs(row[0]) * (box->right - box->left) / 2 +
		      fabs(row[1]) * (box->bottom - box->top) / 2;

	*low = CLAMP(middle - half, 0, length);
	*high = CLAMP(middle + half, 0, length);
}

void objects_move(struct objects *objects, struct affine step, struct size size)
{
	struct affine it = affine_inverse(&step);
	size_t kept = 0;

	objects->is_mirrored ^= it.xx * it.yy < it.xy * it.yx;
	vec_each (box, &objects->boxes) {
		struct box moved = { .number = box->number };

		reach(box, (double[]){ it.xx, it.xy, it.x0 }, size.width, &moved.left,
		      &moved.right);
		reach(box, (double[]){ it.yx, it.yy, it.y0 }, size.height, &moved.top,
		      &moved.bottom);
		if (moved.right - moved.left > HAIR && moved.bottom - moved.top > HAIR)
			objects->boxes.at[kept++] = moved;
	}
	objects->boxes.count = kept;
	vec_each (point, &objects->points) {
		double x = it.xx * point->x + it.xy * point->y + it.x0;
		double y = it.yx * point->x + it.yy * point->y + it.y0;
		bool is_within = x > -HAIR && y > -HAIR && x < size.width + HAIR &&
				 y < size.height + HAIR;

		*point = is_within && point->visibility != 0
				 ? (struct keypoint){ x, y, point->visibility }
				 : (struct keypoint){ 0 };
	}
}

static enum box_format layout_of(enum box_format format)
{
	return box_format_is_relative(format) ? format - BOXES_RELATIVE_XYXY + BOXES_XYXY : format;
}

struct box box_read(const double numbers[4], enum box_format format)
{
	double x = numbers[0], y = numbers[1], width = numbers[2], height = numbers[3];

	if (layout_of(format) == BOXES_XYWH)
		return (struct box){ x, y, x + width, y + height };
	if (layout_of(format) == BOXES_CXCYWH)
		return (struct box){ x - width / 2, y - height / 2, x + width / 2, y + height / 2 };
	return (struct box){ x, y, numbers[2], numbers[3] };
}

void box_write(const struct box *box, enum box_format format, struct size size, float numbers[4])
{
	const double starts[] = { box->left, box->top }, ends[] = { box->right, box->bottom };

	for (int i = 0; i < 2; i++) {
		double whole = !box_format_is_relative(format) ? 1 : i ? size.height : size.width;
		double first = layout_of(format) == BOXES_CXCYWH ? (starts[i] + ends[i]) / 2
								 : starts[i];
		double second = layout_of(format) == BOXES_XYXY ? ends[i] : ends[i] - starts[i];

		numbers[i] = (float)(first / whole);
		numbers[i + 2] = (float)(second / whole);
	}
}
