#include "op/augment/rand_augment.h"

/* The longest move, as a share of the side. */
#define MAX_TRANSLATION (150.0 / 331)

/* The magnitude's entry of torch.linspace(), which works in float32 from the nearer end. */
static double strength(const struct rand_augment *augment, double weakest, double strongest)
{
	uint32_t bin = augment->magnitude, bins = augment->num_magnitude_bins;
	float first = (float)weakest, last = (float)strongest;
	double step;

	if (bins < 2)
		return first;
	step = (last - first) / (float)(bins - 1);
	return (float)(bin < bins / 2 ? first + step * bin : last - step * (bins - 1 - bin));
}

double rand_augment_amount(const struct rand_augment *augment, enum augment_op op, int sign,
			   struct size size)
{
	bool is_wide = augment->is_wide;
	uint32_t side = op == AUGMENT_TRANSLATE_X ? size.width : size.height;

	switch (op) {
	case AUGMENT_SHEAR_X:
	case AUGMENT_SHEAR_Y:
		return sign * strength(augment, 0, is_wide ? 0.99 : 0.3);
	case AUGMENT_TRANSLATE_X:
	case AUGMENT_TRANSLATE_Y:
		return -sign * floor(strength(augment, 0, is_wide ? 32 : MAX_TRANSLATION * side));
	case AUGMENT_ROTATE:
		return sign * strength(augment, 0, is_wide ? 135 : 30);
	case AUGMENT_POSTERIZE: /* with halves rounded to even */
		return 8 - rint((is_wide ? 6.0 : 4.0) * augment->magnitude /
				MAX(augment->num_magnitude_bins - 1, 1));
	case AUGMENT_SOLARIZE:
		return strength(augment, 255, 0);
	default:
		return 1 + sign * strength(augment, 0, is_wide ? 0.99 : 0.9);
	}
}

static int augment_once(struct lazy_image *image, const struct rand_augment *it, struct rng *rng)
{
	enum augment_op op = rng_below(rng, AUGMENT_OPS);
	int sign = rng_below(rng, 2) ? -1 : 1;

	return augment_apply(image, op, rand_augment_amount(it, op, sign, lazy_size(image)),
			     it->interpolation, it->fill);
}

static int bind_rand_augment(struct op *op, struct chain_settings *settings)
{
	const struct rand_augment *it = op_arguments(op);

	if (it->num_magnitude_bins < 2)
		return fail(EINVAL, "num_magnitude_bins must be at least 2");
	if (it->magnitude >= it->num_magnitude_bins)
		return fail(EINVAL, "magnitude must be below num_magnitude_bins, which is %u",
			    it->num_magnitude_bins);
	return 0;
}

static int plan_rand_augment(const struct op *op, struct image_shape *shape)
{
	const struct rand_augment *it = op_arguments(op);

	return op_check_grey(op->ops->name, shape, fill_is_grey(it->fill));
}

static int run_rand_augment(const struct op *op, struct lazy_image *image, struct rng *rng)
{
	const struct rand_augment *it = op_arguments(op);
	int err = lazy_evaluate(image, false);

	for (uint32_t i = 0; err == 0 && i < it->num_ops; i++)
		err = augment_once(image, it, rng);
	return err;
}

const struct op_ops op_rand_augment = {
	"rand_augment",
	{
		PARAMETER(rand_augment, num_ops, count, "2"),
		PARAMETER(rand_augment, magnitude, count, "9"),
		PARAMETER(rand_augment, num_magnitude_bins, count, "31"),
		PARAMETER(rand_augment, interpolation, interpolation, "nearest"),
		PARAMETER(rand_augment, fill, fill, "0"),
	},
	.is_random = true,
	.is_geometric = true,
	.not_a_crop = "shears and rotates",
	.bind = bind_rand_augment,
	.plan = plan_rand_augment,
	.run = run_rand_augment,
};

static int run_trivial_augment(const struct op *op, struct lazy_image *image, struct rng *rng)
{
	struct rand_augment drawn = *(const struct rand_augment *)op_arguments(op);

	drawn.is_wide = true;
	drawn.magnitude = rng_below(rng, drawn.num_magnitude_bins);
	return augment_once(image, &drawn, rng);
}

const struct op_ops op_trivial_augment = {
	"trivial_augment",
	{
		PARAMETER(rand_augment, num_magnitude_bins, count, "31"),
		PARAMETER(rand_augment, interpolation, interpolation, "nearest"),
		PARAMETER(rand_augment, fill, fill, "0"),
	},
	.is_random = true,
	.is_geometric = true,
	.not_a_crop = "shears and rotates",
	.bind = bind_rand_augment,
	.plan = plan_rand_augment,
	.run = run_trivial_augment,
};
