/* Ops that put margins around an image. */
#include "op/geometry/geometry.h"

struct margin_op {
	struct margins padding;
	struct size size;
	struct range side_range;
	enum padding_mode padding_mode;
	uint8_t fill[3];
	double p;
};

static int check_fill(const struct op *op, const struct image_shape *shape)
{
	const struct margin_op *it = op_arguments(op);

	return op_check_grey(op->ops->name, shape,
			     it->padding_mode != PADDING_CONSTANT || fill_is_grey(it->fill));
}

static int bind_pad(struct op *op, struct chain_settings *settings)
{
	op->copies_objects = ((const struct margin_op *)op_arguments(op))->padding_mode >=
			     PADDING_REFLECT;
	return 0;
}

/* Each of the two ops leaves the other's argument zero. */
static struct margins margins_for(const struct margin_op *it, struct size size)
{
	struct margins margins = it->padding;

	margins.right += it->size.width - MIN(it->size.width, size.width);
	margins.bottom += it->size.height - MIN(it->size.height, size.height);
	return margins;
}

static int plan_pad(const struct op *op, struct image_shape *shape)
{
	struct margins margins = margins_for(op_arguments(op), shape->size);

	if (shape->size.width) {
		shape->size.width += margins.left + margins.right;
		shape->size.height += margins.top + margins.bottom;
	}
	return check_fill(op, shape);
}

static int run_pad(const struct op *op, struct lazy_image *image, struct rng *rng)
{
	const struct margin_op *it = op_arguments(op);

	return add_margins(image, margins_for(it, lazy_size(image)), it->padding_mode, it->fill);
}

const struct op_ops op_pad = {
	"pad",
	{
		PARAMETER(margin_op, padding, padding, NULL),
		PARAMETER(margin_op, fill, fill, "0"),
		PARAMETER(margin_op, padding_mode, padding_mode, "constant"),
	},
	.is_geometric = true,
	.bind = bind_pad,
	.plan = plan_pad,
	.run = run_pad,
};

const struct op_ops op_pad_to = {
	"pad_to",
	{ PARAMETER(margin_op, size, size, NULL), PARAMETER(margin_op, fill, fill, "0") },
	.is_geometric = true,
	.plan = plan_pad,
	.run = run_pad,
};

static int plan_zoom_out(const struct op *op, struct image_shape *shape)
{
	return op_plan_any_size(op, shape) ?: check_fill(op, shape);
}

static int run_zoom_out(const struct op *op, struct lazy_image *image, struct rng *rng)
{
	const struct margin_op *it = op_arguments(op);
	struct size size = lazy_size(image), canvas;
	struct margins margins;
	double factor;

	if (!rng_chance(rng, it->p))
		return 0;
	factor = draw_within(it->side_range, rng);
	canvas = size_from(size.width * factor, size.height * factor);
	margins.left = rng_below(rng, canvas.width - size.width);
	margins.top = rng_below(rng, canvas.height - size.height);
	margins.right = canvas.width - size.width - margins.left;
	margins.bottom = canvas.height - size.height - margins.top;
	return add_margins(image, margins, PADDING_CONSTANT, it->fill);
}

const struct op_ops op_zoom_out = {
	"zoom_out",
	{
		PARAMETER(margin_op, fill, fill, "0"),
		PARAMETER(margin_op, side_range, growth, "[1, 4]"),
		PARAMETER(margin_op, p, chance, "0.5"),
	},
	.is_random = true,
	.is_geometric = true,
	.plan = plan_zoom_out,
	.run = run_zoom_out,
};
