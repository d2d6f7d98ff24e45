#include "op/colour/colour.h"
#include "op/op.h"

struct grayscale {
	uint32_t num_output_channels; /* 0 leaves them as they are */
	double p;
};

static int bind_grayscale(struct op *op, struct chain_settings *settings)
{
	struct grayscale *it = op_arguments(op);

	op->is_random = it->p < 1;
	if (op->is_random && it->num_output_channels == 1)
		return fail(EINVAL, "with p below 1 some images keep their colour, so "
				    "num_output_channels cannot be 1");
	if (!op->is_random && !it->num_output_channels)
		it->num_output_channels = 1;
	return 0;
}

static int plan_grayscale(const struct op *op, struct image_shape *shape)
{
	const struct grayscale *it = op_arguments(op);

	shape->channels = it->num_output_channels ?: shape->channels;
	return 0;
}

static int run_grayscale(const struct op *op, struct lazy_image *image, struct rng *rng)
{
	const struct grayscale *it = op_arguments(op);
	int err = 0;

	if (rng_chance(rng, it->p) && (err = lazy_evaluate(image, false)) == 0)
		make_grey(&image->picture);
	return err;
}

const struct op_ops op_grayscale = {
	"grayscale",
	{
		PARAMETER(grayscale, num_output_channels, channels, "none"),
		PARAMETER(grayscale, p, chance, "1"),
	},
	.bind = bind_grayscale,
	.plan = plan_grayscale,
	.run = run_grayscale,
};
