#include "op/op.h"

struct flip {
	double p;
};

static int run_flip(const struct op *op, struct lazy_image *image, struct rng *rng)
{
	const struct flip *it = op_arguments(op);

	if (rng_chance(rng, it->p))
		lazy_flip(image);
	return 0;
}

const struct op_ops op_flip = {
	"flip",
	{ PARAMETER(flip, p, chance, "0.5") },
	.is_random = true,
	.is_geometric = true,
	.run = run_flip,
};
