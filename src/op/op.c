#include "op/op.h"

int op_check_grey(const char *name, const struct image_shape *shape, bool is_grey)
{
	if (is_grey || shape->channels != 1)
		return 0;
	return fail(EINVAL,
		    "%s has values for three channels, but the image has one; give it single "
		    "values, or use grayscale(3) before it",
		    name);
}

int op_plan_any_size(const struct op *op, struct image_shape *shape)
{
	shape->size = (struct size){ 0 };
	return 0;
}
