/* Those changes, and the ops that make one of them. */
#include "op/augment/augment.h"

#include "op/colour/colour.h"
#include "op/geometry/geometry.h"

static struct affine step_for(enum augment_op op, double amount, struct size size)
{
	if (op == AUGMENT_ROTATE)
		return rotation(size, amount);
	return (struct affine){ 1,
				op == AUGMENT_SHEAR_X ? amount : 0,
				op == AUGMENT_TRANSLATE_X ? amount : 0,
				op == AUGMENT_SHEAR_Y ? amount : 0,
				1,
				op == AUGMENT_TRANSLATE_Y ? amount : 0 };
}

static int change_colour(struct lazy_image *image, enum augment_op op, double amount)
{
	struct picture *picture = &image->picture;

	if (op == AUGMENT_BRIGHTNESS)
		adjust_brightness(picture, amount);
	else if (op == AUGMENT_COLOR)
		adjust_saturation(picture, amount);
	else if (op == AUGMENT_CONTRAST)
		adjust_contrast(picture, amount);
	else if (op == AUGMENT_SHARPNESS)
		return adjust_sharpness(picture, amount, lazy_spare(image));
	else if (op == AUGMENT_POSTERIZE)
		posterize(picture, (uint32_t)CLAMP(amount, 0, 8));
	else if (op == AUGMENT_SOLARIZE && amount <= 255)
		solarize(picture, (uint8_t)ceil(amount));
	else if (op == AUGMENT_SOLARIZE_ADD)
		solarize_add(picture, (uint8_t)MIN(amount, 128));
	else if (op == AUGMENT_AUTOCONTRAST)
		autocontrast(picture);
	else if (op == AUGMENT_EQUALIZE)
		equalize(picture);
	return 0;
}

int augment_apply(struct lazy_image *image, enum augment_op op, double amount,
		  enum interpolation interpolation, const uint8_t fill[3])
{
	int err;

	if (op >= AUGMENT_SHEAR_X && op <= AUGMENT_ROTATE)
		return lazy_warp(image, step_for(op, amount, lazy_size(image)), lazy_size(image),
				 interpolation, fill);
	err = lazy_evaluate(image, false);
	return err < 0 || image->role != ROLE_PIXELS ? err : change_colour(image, op, amount);
}

struct change {
	union {
		double amount, threshold, bits, sharpness_factor;
	};
};

#define CHANGE(name, kind, ...) \
	static int run_##name(const struct op *op, struct lazy_image *image, struct rng *rng) \
	{ \
		return augment_apply(image, kind, \
				     ((const struct change *)op_arguments(op))->amount, \
				     INTERPOLATION_NEAREST, NULL); \
	} \
	const struct op_ops op_##name = { #name, .run = run_##name, __VA_ARGS__ }

static int bind_posterize(struct op *op, struct chain_settings *settings)
{
	double bits = ((const struct change *)op_arguments(op))->bits;

	return bits > 8 || bits != floor(bits) ? fail(EINVAL, "bits must be whole, and at most 8")
					       : 0;
}

/* torchvision's threshold for float images runs to 1, and would here invert all but black. */
static int bind_solarize(struct op *op, struct chain_settings *settings)
{
	double threshold = ((const struct change *)op_arguments(op))->threshold;

	return threshold > 0 && threshold < 1 ? fail(EINVAL, "threshold is a level from 0 to 255")
					      : 0;
}

CHANGE(solarize, AUGMENT_SOLARIZE, .parameters = { PARAMETER(change, threshold, amount, "128") },
       .bind = bind_solarize);
CHANGE(posterize, AUGMENT_POSTERIZE, .parameters = { PARAMETER(change, bits, amount, NULL) },
       .bind = bind_posterize);
CHANGE(sharpness, AUGMENT_SHARPNESS,
       .parameters = { PARAMETER(change, sharpness_factor, amount, NULL) });
CHANGE(invert, AUGMENT_SOLARIZE);
CHANGE(autocontrast, AUGMENT_AUTOCONTRAST);
CHANGE(equalize, AUGMENT_EQUALIZE);
