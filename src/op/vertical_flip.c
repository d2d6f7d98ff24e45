#include "op/op.h"

struct vertical_flip {
	double p;
};

static int run_vertical_flip(const struct op *op, struct lazy_image *image, struct rng *rng)
{
	const struct vertical_flip *it = op_arguments(op);
	struct picture from, *to = &image->picture;
	int err;

	if (!rng_chance(rng, it->p))
		return 0;
	err = lazy_evaluate(image, false);
	from = image->picture;
	if (err == 0)
		err = picture_make(to, lazy_spare(image), lazy_size(image), from.pixel_size);
	for (size_t y = 0; err == 0 && y < from.height; y++)
		memcpy(to->data + y * to->stride, from.data + (from.height - 1 - y) * from.stride,
		       to->stride);
	affine_append(&image->map, (struct affine){ 1, 0, 0, 0, -1, from.height });
	return err;
}

const struct op_ops op_vertical_flip = {
	"vertical_flip",	  { PARAMETER(vertical_flip, p, chance, "0.5") },
	.is_random = true,	  .not_a_crop = "turns it upside down",
	.run = run_vertical_flip,
};
