#include "op/rand_augment.h"

#include <math.h>

#include "op/colour.h"
#include "op/raw.h"
#include "op/warp.h"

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

static byte_vec *unused_spare(const struct picture *picture, byte_vec spare[2])
{
	return &spare[picture_lies_in(picture, &spare[0])];
}

/* Anticlockwise, about the centre. */
static struct affine rotation(const struct picture *picture, double degrees)
{
	double sine = sin(degrees * (M_PI / 180)), cosine = cos(degrees * (M_PI / 180));
	double x = picture->width / 2.0, y = picture->height / 2.0;

	return (struct affine){ cosine, -sine,	sine * y - cosine * x + x,
				sine,	cosine, -sine * x - cosine * y + y };
}

static int apply_warp(struct picture *picture, const struct rand_augment *augment,
		      enum augment_op op, int sign, byte_vec spare[2], struct affine *map)
{
	const uint8_t *fill = augment->fill;
	struct affine affine = { .xx = 1, .yy = 1 };

	if (op == AUGMENT_SHEAR_X)
		affine.xy = sign * strength(augment, 0, 0.3);
	else if (op == AUGMENT_SHEAR_Y)
		affine.yx = sign * strength(augment, 0, 0.3);
	else if (op == AUGMENT_TRANSLATE_X)
		affine.x0 = -sign * floor(strength(augment, 0, MAX_TRANSLATION * picture->width));
	else if (op == AUGMENT_TRANSLATE_Y)
		affine.y0 = -sign * floor(strength(augment, 0, MAX_TRANSLATION * picture->height));
	else
		affine = rotation(picture, sign * strength(augment, 0, 30));
	affine_append(map, affine);

	if (picture->pixel_size == 1 && !fill_is_grey(fill) &&
	    make_colored(picture, unused_spare(picture, spare)) < 0)
		return -ENOMEM;
	return warp(picture, &affine, augment->interpolation, fill, unused_spare(picture, spare));
}

/* From 8 down to 4, with halves rounded to even. */
static uint32_t posterize_bits(const struct rand_augment *augment)
{
	return 8 -
	       (uint32_t)rint(4.0 * augment->magnitude / MAX(augment->num_magnitude_bins - 1, 1));
}

int apply_augment_op(struct picture *picture, const struct rand_augment *augment,
		     enum augment_op op, int sign, byte_vec spare[2], struct affine *map)
{
	double factor = 1 + sign * strength(augment, 0, 0.9);

	switch (op) {
	case AUGMENT_IDENTITY:
		break;
	case AUGMENT_SHEAR_X:
	case AUGMENT_SHEAR_Y:
	case AUGMENT_TRANSLATE_X:
	case AUGMENT_TRANSLATE_Y:
	case AUGMENT_ROTATE:
		return apply_warp(picture, augment, op, sign, spare, map);
	case AUGMENT_BRIGHTNESS:
		adjust_brightness(picture, factor);
		break;
	case AUGMENT_COLOR:
		adjust_saturation(picture, factor);
		break;
	case AUGMENT_CONTRAST:
		adjust_contrast(picture, factor);
		break;
	case AUGMENT_SHARPNESS:
		return adjust_sharpness(picture, factor, unused_spare(picture, spare));
	case AUGMENT_POSTERIZE:
		posterize(picture, posterize_bits(augment));
		break;
	case AUGMENT_SOLARIZE:
		solarize(picture, (uint8_t)ceil(strength(augment, 255, 0)));
		break;
	case AUGMENT_AUTOCONTRAST:
		autocontrast(picture);
		break;
	case AUGMENT_EQUALIZE:
		equalize(picture);
		break;
	}
	return 0;
}

int rand_augment(struct picture *picture, const struct rand_augment *augment, struct rng *rng,
		 byte_vec spare[2], struct affine *map)
{
	for (uint32_t i = 0; i < augment->num_ops; i++) {
		enum augment_op op = rng_below(rng, AUGMENT_OPS);
		int sign = rng_below(rng, 2) ? -1 : 1;
		int err = apply_augment_op(picture, augment, op, sign, spare, map);

		if (err < 0)
			return err;
	}
	return 0;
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
	return lazy_evaluate(image, false)
		       ?: rand_augment(&image->picture, op_arguments(op), rng, lazy_spare(image),
				       &image->map);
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
	.not_a_crop = "shears and rotates",
	.bind = bind_rand_augment,
	.plan = plan_rand_augment,
	.run = run_rand_augment,
};
