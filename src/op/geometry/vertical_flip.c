#include "op/op.h"

struct vertical_flip {
	double p;
};

static int run_vertical_flip(const struct op *op, struct lazy_image *image, struct rng *rng)
{
	const struct vertical_flip *it = op_arguments(op);
	struct size size = lazy_size(image);

	if (!rng_chance(rng, it->p))
		return 0;
	return lazy_warp(image, (struct affine){ 1, 0, 0, 0, -1, size.height }, size,
			 INTERPOLATION_NEAREST, (const uint8_t[3]){ 0 });
}

const struct op_ops op_vertical_flip = {
	"vertical_flip",      { PARAMETER(vertical_flip, p, chance, "0.5") },
	.is_random = true,    .not_a_crop = "turns it upside down",
	.is_geometric = true, .run = run_vertical_flip,
};
