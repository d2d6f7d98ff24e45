/* Ops that go by the image's boxes. */
#include "op/geometry/geometry.h"

/* One draw in seven leaves the image alone, so this many never happen. */
#define MAX_ROUNDS 1000

struct iou_crop {
	double min_scale, max_scale, min_aspect_ratio, max_aspect_ratio;
	struct number_list sampler_options;
	uint32_t trials;
};

static bool holds_centre(struct rect rect, const struct box *box)
{
	double x = (box->left + box->right) / 2, y = (box->top + box->bottom) / 2;

	return x > rect.left && x < rect.left + rect.width && y > rect.top &&
	       y < rect.top + rect.height;
}

static double box_area(const struct box *box)
{
	return (box->right - box->left) * (box->bottom - box->top);
}

/* They overlap. */
static double overlap(struct rect rect, const struct box *box)
{
	double common = box_area(&(struct box){ MAX(box->left, rect.left), MAX(box->top, rect.top),
						MIN(box->right, rect.left + rect.width),
						MIN(box->bottom, rect.top + rect.height) });

	return common / (box_area(box) + (double)rect.width * rect.height - common);
}

static bool try_crop(const struct iou_crop *it, const struct lazy_image *image, double least,
		     struct rng *rng, struct rect *rect)
{
	struct size size = lazy_size(image);

	rect->width = (uint32_t)(size.width * rng_between(rng, it->min_scale, it->max_scale));
	rect->height = (uint32_t)(size.height * rng_between(rng, it->min_scale, it->max_scale));
	if (!rect->width || !rect->height || rect->width < it->min_aspect_ratio * rect->height ||
	    rect->width > it->max_aspect_ratio * rect->height)
		return false;
	rect->left = rng_below(rng, size.width - rect->width);
	rect->top = rng_below(rng, size.height - rect->height);
	vec_each (box, &image->scratch->objects.boxes)
		if (holds_centre(*rect, box) && overlap(*rect, box) >= least)
			return true;
	return false;
}

static void crop_around_centres(struct lazy_image *image, struct rect rect)
{
	struct objects *objects = &image->scratch->objects;
	size_t kept = 0;

	vec_each (box, &objects->boxes)
		if (holds_centre(rect, box))
			objects->boxes.at[kept++] = *box;
	objects->boxes.count = kept;
	lazy_crop(image, rect);
}

static int run_iou_crop(const struct op *op, struct lazy_image *image, struct rng *rng)
{
	const struct iou_crop *it = op_arguments(op);
	struct rect rect;

	for (int round = 0; round < MAX_ROUNDS && image->scratch->objects.boxes.count; round++) {
		double least = it->sampler_options.of[rng_below(rng, it->sampler_options.count)];

		if (least >= 1)
			break;
		for (uint32_t trial = 0; trial < it->trials; trial++) {
			if (try_crop(it, image, least, rng, &rect)) {
				crop_around_centres(image, rect);
				return 0;
			}
		}
	}
	return 0;
}

static int bind_iou_crop(struct op *op, struct chain_settings *settings)
{
	const struct iou_crop *it = op_arguments(op);

	if (it->min_scale > it->max_scale || it->min_aspect_ratio > it->max_aspect_ratio)
		return fail(EINVAL, "a minimum is above its maximum");
	return 0;
}

const struct op_ops op_iou_crop = {
	"iou_crop",
	{
		PARAMETER(iou_crop, min_scale, chance, "0.3"),
		PARAMETER(iou_crop, max_scale, chance, "1"),
		PARAMETER(iou_crop, min_aspect_ratio, amount, "0.5"),
		PARAMETER(iou_crop, max_aspect_ratio, amount, "2"),
		PARAMETER(iou_crop, sampler_options, weights, "[0, 0.1, 0.3, 0.5, 0.7, 0.9, 1]"),
		PARAMETER(iou_crop, trials, count, "40"),
	},
	.is_random = true,
	.is_geometric = true,
	.needs_boxes = true,
	.bind = bind_iou_crop,
	.plan = op_plan_any_size,
	.run = run_iou_crop,
};

struct sanitize {
	double min_size, min_area;
};

static int run_sanitize(const struct op *op, struct lazy_image *image, struct rng *rng)
{
	const struct sanitize *it = op_arguments(op);
	struct objects *objects = &image->scratch->objects;
	size_t kept = 0;

	vec_each (box, &objects->boxes)
		if (MIN(box->right - box->left, box->bottom - box->top) >= it->min_size &&
		    box_area(box) >= it->min_area)
			objects->boxes.at[kept++] = *box;
	objects->boxes.count = kept;
	return 0;
}

const struct op_ops op_sanitize_boxes = {
	"sanitize_boxes",
	{ PARAMETER(sanitize, min_size, amount, "1"), PARAMETER(sanitize, min_area, amount, "1") },
	.is_geometric = true,
	.needs_boxes = true,
	.run = run_sanitize,
};
