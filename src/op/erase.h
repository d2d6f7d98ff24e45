/* The painting that random_erasing does, on a picture or on the output. */
#pragma once

#include "op/ops.h"

/* A grey picture takes only a grey value. */
void erase_in_picture(const struct picture *picture, struct rect rect, const struct op *op,
		      struct rng *rng);
void erase_in_tensor(const struct tensor *tensor, struct size size, struct rect rect,
		     const struct op *op, struct rng *rng);
