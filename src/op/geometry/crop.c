#include "op/geometry/geometry.h"

/* Each crop uses the members that are named after its parameters. */
struct crop {
	struct size size;
	struct margins padding;
	bool pad_if_needed;
	uint8_t fill[3];
	enum padding_mode padding_mode;
	struct range scale, ratio;
	enum interpolation interpolation;
	uint32_t min_size, max_size;
};

static int bind_crop(struct op *op, struct chain_settings *settings)
{
	const struct crop *it = op_arguments(op);

	op->copies_objects = it->padding_mode >= PADDING_REFLECT;
	return it->min_size > it->max_size ? fail(EINVAL, "max_size is below min_size")
					   : size_check(it->size);
}

static int plan_crop(const struct op *op, struct image_shape *shape)
{
	shape->size = ((const struct crop *)op_arguments(op))->size;
	return 0;
}

static struct cut center_cut(uint32_t length, uint32_t count)
{
	if (count > length)
		return (struct cut){ .before = (count - length) / 2,
				     .after = (count - length + 1) / 2,
				     .count = count };
	/* Python rounds halves to even, as rint() does. */
	return (struct cut){ .first = (uint32_t)rint((length - count) / 2.0), .count = count };
}

static int run_center_crop(const struct op *op, struct lazy_image *image, struct rng *rng)
{
	const struct crop *it = op_arguments(op);
	struct size size = lazy_size(image);

	return lazy_crop_padded(image,
				&(struct padded_crop){ center_cut(size.width, it->size.width),
						       center_cut(size.height, it->size.height) });
}

const struct op_ops op_center_crop = {
	"center_crop",
	{
		PARAMETER(crop, size, size, NULL),
	},
	.bind = bind_crop,
	.plan = plan_crop,
	.is_geometric = true,
	.run = run_center_crop,
};

static int plan_random_crop(const struct op *op, struct image_shape *shape)
{
	const struct crop *it = op_arguments(op);
	struct size size = shape->size;

	if (size.width && !it->pad_if_needed &&
	    (size.width + it->padding.left + it->padding.right < it->size.width ||
	     size.height + it->padding.top + it->padding.bottom < it->size.height))
		return fail(EINVAL,
			    "random_crop cannot take %ux%u from an image of %ux%u; "
			    "give it pad_if_needed=true, or put resize before it",
			    it->size.width, it->size.height, size.width, size.height);
	shape->size = it->size;
	return op_check_grey(op->ops->name, shape,
			     it->padding_mode != PADDING_CONSTANT || fill_is_grey(it->fill));
}

static struct cut random_cut(uint32_t length, uint32_t before, uint32_t after, uint32_t count,
			     struct rng *rng)
{
	uint32_t padded = before + length + after;
	uint32_t extra = count > padded ? count - padded : 0;

	return (struct cut){ before, after, extra, rng_below(rng, padded + 2 * extra - count + 1),
			     count };
}

static int run_random_crop(const struct op *op, struct lazy_image *image, struct rng *rng)
{
	const struct crop *it = op_arguments(op);
	struct padded_crop crop = { .mode = it->padding_mode };
	struct size size = lazy_size(image);

	crop.y = random_cut(size.height, it->padding.top, it->padding.bottom, it->size.height, rng);
	crop.x = random_cut(size.width, it->padding.left, it->padding.right, it->size.width, rng);
	if (crop.mode == PADDING_CONSTANT)
		memcpy(crop.fill, it->fill, sizeof(crop.fill));
	return lazy_crop_padded(image, &crop);
}

const struct op_ops op_random_crop = {
	"random_crop",
	{
		PARAMETER(crop, size, size, NULL),
		PARAMETER(crop, padding, padding, "0"),
		PARAMETER(crop, pad_if_needed, truth, "false"),
		PARAMETER(crop, fill, fill, "0"),
		PARAMETER(crop, padding_mode, padding_mode, "constant"),
	},
	.is_random = true,
	.bind = bind_crop,
	.plan = plan_random_crop,
	.is_geometric = true,
	.run = run_random_crop,
};

static struct rect choose_resized_crop(const struct crop *it, struct size size, struct rng *rng)
{
	double ratio = (double)size.width / size.height;
	struct size part = size;

	for (int i = 0; i < ATTEMPTS; i++) {
		double width, height;

		draw_sides(it->scale, it->ratio, size, rng, &width, &height);
		if (width > 0 && width <= size.width && height > 0 && height <= size.height)
			return place_anywhere(width, height, size, rng);
	}
	if (ratio < it->ratio.low)
		part.height = (uint32_t)MAX(rint(size.width / it->ratio.low), 1);
	else if (ratio > it->ratio.high)
		part.width = (uint32_t)MAX(rint(size.height * it->ratio.high), 1);
	return (struct rect){ (size.width - part.width) / 2, (size.height - part.height) / 2,
			      part.width, part.height };
}

static int run_random_resized_crop(const struct op *op, struct lazy_image *image, struct rng *rng)
{
	const struct crop *it = op_arguments(op);

	lazy_crop(image, choose_resized_crop(it, lazy_size(image), rng));
	return lazy_resize(image, it->size, it->interpolation);
}

const struct op_ops op_random_resized_crop = {
	"random_resized_crop",
	{
		PARAMETER(crop, size, size, NULL),
		PARAMETER(crop, scale, scale, "[0.08, 1]"),
		PARAMETER(crop, ratio, ratio, "[3/4, 4/3]"),
		PARAMETER(crop, interpolation, interpolation, "bilinear"),
	},
	.is_random = true,
	.bind = bind_crop,
	.plan = plan_crop,
	.is_geometric = true,
	.run = run_random_resized_crop,
};

static uint32_t draw_side(const struct crop *it, uint32_t length, struct rng *rng)
{
	uint32_t least = MIN(it->min_size, length);

	return least + rng_below(rng, MIN(it->max_size, length) - least + 1);
}

static int run_random_size_crop(const struct op *op, struct lazy_image *image, struct rng *rng)
{
	struct size size = lazy_size(image);
	uint32_t width = draw_side(op_arguments(op), size.width, rng);
	uint32_t height = draw_side(op_arguments(op), size.height, rng);

	lazy_crop(image, place_anywhere(width, height, size, rng));
	return 0;
}

const struct op_ops op_random_size_crop = {
	"random_size_crop",
	{ PARAMETER(crop, min_size, side, NULL), PARAMETER(crop, max_size, side, NULL) },
	.is_random = true,
	.is_geometric = true,
	.bind = bind_crop,
	.plan = op_plan_any_size,
	.run = run_random_size_crop,
};
