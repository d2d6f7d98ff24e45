/* Resizes that keep the image's shape, by a factor that is drawn or that fits a frame. */
#include "op/geometry/geometry.h"

struct scaling {
	struct size size;
	struct range scale_range;
	struct number_list min_size;
	uint32_t max_size;
	enum interpolation interpolation;
	uint8_t fill[3];
	bool upscale, random;
};

static int scale_by(struct lazy_image *image, double factor, enum interpolation interpolation)
{
	struct size size = lazy_size(image);

	return lazy_resize(image, size_from(size.width * factor, size.height * factor),
			   interpolation);
}

static double factor_to_fit(struct size size, struct size frame)
{
	return MIN((double)frame.width / size.width, (double)frame.height / size.height);
}

static int run_scale_jitter(const struct op *op, struct lazy_image *image, struct rng *rng)
{
	const struct scaling *it = op_arguments(op);

	return scale_by(image,
			factor_to_fit(lazy_size(image), it->size) *
				draw_within(it->scale_range, rng),
			it->interpolation);
}

const struct op_ops op_scale_jitter = {
	"scale_jitter",
	{
		PARAMETER(scaling, size, size, NULL),
		PARAMETER(scaling, scale_range, spread, "[0.1, 2]"),
		PARAMETER(scaling, interpolation, interpolation, "bilinear"),
	},
	.is_random = true,
	.is_geometric = true,
	.plan = op_plan_any_size,
	.run = run_scale_jitter,
};

static int run_random_shortest_size(const struct op *op, struct lazy_image *image, struct rng *rng)
{
	const struct scaling *it = op_arguments(op);
	struct size size = lazy_size(image);
	double factor = (double)it->min_size.of[rng_below(rng, it->min_size.count)] /
			MIN(size.width, size.height);

	if (it->max_size)
		factor = MIN(factor, (double)it->max_size / MAX(size.width, size.height));
	return scale_by(image, factor, it->interpolation);
}

const struct op_ops op_random_shortest_size = {
	"random_shortest_size",
	{
		PARAMETER(scaling, min_size, sides, NULL),
		PARAMETER(scaling, max_size, side, "none"),
		PARAMETER(scaling, interpolation, interpolation, "bilinear"),
	},
	.is_random = true,
	.is_geometric = true,
	.plan = op_plan_any_size,
	.run = run_random_shortest_size,
};

static int plan_letterbox(const struct op *op, struct image_shape *shape)
{
	const struct scaling *it = op_arguments(op);

	shape->size = it->size;
	return size_check(it->size) ?: op_check_grey(op->ops->name, shape, fill_is_grey(it->fill));
}

static int run_letterbox(const struct op *op, struct lazy_image *image, struct rng *rng)
{
	const struct scaling *it = op_arguments(op);
	struct size size = lazy_size(image);
	double factor = MIN(factor_to_fit(size, it->size), it->upscale ? INFINITY : 1);
	uint32_t across, down;

	size = size_from(rint(size.width * factor), rint(size.height * factor));
	across = it->size.width - size.width;
	down = it->size.height - size.height;
	return lazy_resize(image, size, it->interpolation)
		       ?: add_margins(image,
				      (struct margins){ across / 2, down / 2, across - across / 2,
							down - down / 2 },
				      PADDING_CONSTANT, it->fill);
}

const struct op_ops op_letterbox = {
	"letterbox",
	{
		PARAMETER(scaling, size, size, NULL),
		PARAMETER(scaling, fill, fill, "114"),
		PARAMETER(scaling, upscale, truth, "true"),
		PARAMETER(scaling, interpolation, interpolation, "bilinear"),
	},
	.is_geometric = true,
	.plan = plan_letterbox,
	.run = run_letterbox,
};

static int run_bucket_crop(const struct op *op, struct lazy_image *image, struct rng *rng)
{
	const struct scaling *it = op_arguments(op);
	struct size size = lazy_size(image), bucket = image->input->bucket;
	double factor = 1 / factor_to_fit(bucket, size);
	int err;

	size = size_from(rint(size.width * factor), rint(size.height * factor));
	if ((err = lazy_resize(image, size, it->interpolation)) < 0)
		return err;
	lazy_crop(image, it->random ? place_anywhere(bucket.width, bucket.height, size, rng)
				    : (struct rect){ (size.width - bucket.width) / 2,
						     (size.height - bucket.height) / 2,
						     bucket.width, bucket.height });
	return 0;
}

const struct op_ops op_bucket_crop = {
	"bucket_crop",
	{
		PARAMETER(scaling, random, truth, "false"),
		PARAMETER(scaling, interpolation, interpolation, "bilinear"),
	},
	.is_random = true,
	.is_geometric = true,
	.needs_buckets = true,
	.plan = op_plan_any_size,
	.run = run_bucket_crop,
};
