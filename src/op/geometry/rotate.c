/* torchvision's RandomRotation and RandomAffine, with their results on Pillow images. */
#include "op/geometry/geometry.h"

struct turn {
	struct range degrees, scale;
	struct pair translate;
	struct shear shear;
	enum interpolation interpolation;
	bool expand;
	uint8_t fill[3];
};

static int plan_turn(const struct op *op, struct image_shape *shape)
{
	const struct turn *it = op_arguments(op);

	if (it->expand)
		shape->size = (struct size){ 0 };
	return op_check_grey(op->ops->name, shape, fill_is_grey(it->fill));
}

/* The whole pixels that a stretch takes when its middle is that of `length`. */
static double pixels_around(double stretch, uint32_t length, bool is_quarter_turn)
{
	return is_quarter_turn ? rint(stretch)
			       : ceil((length + stretch) / 2) - floor((length - stretch) / 2);
}

static int run_rotate(const struct op *op, struct lazy_image *image, struct rng *rng)
{
	const struct turn *it = op_arguments(op);
	struct size size = lazy_size(image), result = size;
	double degrees = draw_within(it->degrees, rng);
	struct affine step = rotation(size, degrees);
	double along = fabs(step.xx), across = fabs(step.xy);

	if (it->expand) {
		result = size_from(pixels_around(along * size.width + across * size.height,
						 size.width, fmod(degrees, 90) == 0),
				   pixels_around(across * size.width + along * size.height,
						 size.height, fmod(degrees, 90) == 0));
		affine_append(&step,
			      (struct affine){ 1, 0, ((double)size.width - result.width) / 2, 0, 1,
					       ((double)size.height - result.height) / 2 });
	}
	return lazy_warp(image, step, result, it->interpolation, it->fill);
}

const struct op_ops op_rotate = {
	"rotate",
	{
		PARAMETER(turn, degrees, angle, NULL),
		PARAMETER(turn, interpolation, interpolation, "nearest"),
		PARAMETER(turn, expand, truth, "false"),
		PARAMETER(turn, fill, fill, "0"),
	},
	.is_random = true,
	.is_geometric = true,
	.not_a_crop = "rotates",
	.plan = plan_turn,
	.run = run_rotate,
};

/* About the centre, the image is sheared across, sheared down, turned clockwise, scaled and moved.
 */
static int run_affine(const struct op *op, struct lazy_image *image, struct rng *rng)
{
	const struct turn *it = op_arguments(op);
	struct size size = lazy_size(image);
	double x = size.width / 2.0, y = size.height / 2.0;
	double degrees = draw_within(it->degrees, rng);
	double right = rint(rng_between(rng, -1, 1) * it->translate.x * size.width);
	double down = rint(rng_between(rng, -1, 1) * it->translate.y * size.height);
	double scale = draw_within(it->scale, rng);
	double shear_x = tan(draw_within(it->shear.x, rng) * (M_PI / 180));
	double shear_y = tan(draw_within(it->shear.y, rng) * (M_PI / 180));
	struct affine step = { 1, shear_x, x, 0, 1, y };

	affine_append(&step, (struct affine){ 1, 0, 0, shear_y, 1, 0 });
	affine_append(&step, rotation((struct size){ 0 }, -degrees));
	affine_append(&step, (struct affine){ .xx = 1 / scale, .yy = 1 / scale });
	affine_append(&step, (struct affine){ 1, 0, -x - right, 0, 1, -y - down });
	return lazy_warp(image, step, size, it->interpolation, it->fill);
}

const struct op_ops op_affine = {
	"affine",
	{
		PARAMETER(turn, degrees, angle, "0"),
		PARAMETER(turn, translate, shift, "0"),
		PARAMETER(turn, scale, spread, "1"),
		PARAMETER(turn, shear, shear, "0"),
		PARAMETER(turn, interpolation, interpolation, "nearest"),
		PARAMETER(turn, fill, fill, "0"),
	},
	.is_random = true,
	.is_geometric = true,
	.not_a_crop = "shears and rotates",
	.plan = plan_turn,
	.run = run_affine,
};
