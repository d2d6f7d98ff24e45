#include "op/geometry/geometry.h"

struct resize {
	struct size size; /* its width is 0 if the height stands for the shorter side */
	enum interpolation interpolation;
	uint32_t min_size, max_size;
};

static int bind_resize(struct op *op, struct chain_settings *settings)
{
	const struct resize *it = op_arguments(op);

	if (it->max_size && it->size.width)
		return fail(EINVAL, "max_size needs size to be one number, the shorter side");
	if (it->max_size && it->max_size <= it->size.height)
		return fail(EINVAL, "max_size must be above size");
	return size_check(it->size);
}

static int fit_shorter_side(const struct resize *it, struct size *size)
{
	bool is_tall = size->width <= size->height;
	uint64_t shorter = it->size.height;
	uint64_t longer = shorter * MAX(size->width, size->height) / MIN(size->width, size->height);

	if (it->max_size && longer > it->max_size) {
		shorter = MAX(it->max_size * shorter / longer, 1);
		longer = it->max_size;
	}
	if (longer > MAX_PIXELS / shorter)
		return fail(
			EBADMSG,
			"resize would make an image of %ux%u larger than the limit of %d pixels; "
			"give it max_size",
			size->width, size->height, MAX_PIXELS);
	size->width = (uint32_t)(is_tall ? shorter : longer);
	size->height = (uint32_t)(is_tall ? longer : shorter);
	return 0;
}

static int plan_resize(const struct op *op, struct image_shape *shape)
{
	const struct resize *it = op_arguments(op);

	if (!it->size.width)
		return shape->size.width ? fit_shorter_side(it, &shape->size) : 0;
	shape->size = it->size;
	return 0;
}

static int run_resize(const struct op *op, struct lazy_image *image, struct rng *rng)
{
	const struct resize *it = op_arguments(op);
	struct image_shape shape = { lazy_size(image) };

	return plan_resize(op, &shape) ?: lazy_resize(image, shape.size, it->interpolation);
}

const struct op_ops op_resize = {
	"resize",
	{
		PARAMETER(resize, size, resize, NULL),
		PARAMETER(resize, interpolation, interpolation, "bilinear"),
		PARAMETER(resize, max_size, side, "none"),
	},
	.bind = bind_resize,
	.plan = plan_resize,
	.is_geometric = true,
	.run = run_resize,
};

static int bind_random_resize(struct op *op, struct chain_settings *settings)
{
	const struct resize *it = op_arguments(op);

	return it->max_size > it->min_size ? 0 : fail(EINVAL, "max_size must be above min_size");
}

static int run_random_resize(const struct op *op, struct lazy_image *image, struct rng *rng)
{
	const struct resize *it = op_arguments(op);
	struct resize drawn = { .size.height = it->min_size +
					       rng_below(rng, it->max_size - it->min_size) };
	struct size size = lazy_size(image);

	return fit_shorter_side(&drawn, &size) ?: lazy_resize(image, size, it->interpolation);
}

const struct op_ops op_random_resize = {
	"random_resize",
	{
		PARAMETER(resize, min_size, side, NULL),
		PARAMETER(resize, max_size, side, NULL),
		PARAMETER(resize, interpolation, interpolation, "bilinear"),
	},
	.is_random = true,
	.is_geometric = true,
	.bind = bind_random_resize,
	.plan = op_plan_any_size,
	.run = run_random_resize,
};
