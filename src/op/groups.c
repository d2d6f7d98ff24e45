/* Ops that hold others, which follow them in the chain. */
#include "op/op.h"

struct one_of {
	struct number_list weights;
};

static double weight_of(const struct op *op, uint32_t nth)
{
	const struct number_list *weights = &((const struct one_of *)op_arguments(op))->weights;

	return weights->count ? weights->of[nth] : 1;
}

static double total_weight(const struct op *op)
{
	double total = 0;
	uint32_t nth = 0;

	for (const struct op *it = op + 1; it < op_after(op); it = op_after(it))
		total += weight_of(op, nth++);
	return total;
}

static int bind_one_of(struct op *op, struct chain_settings *settings)
{
	uint32_t count = 0, weights = ((const struct one_of *)op_arguments(op))->weights.count;

	for (const struct op *it = op + 1; it < op_after(op); it = op_after(it))
		count++;
	if ((weights && weights != count) || total_weight(op) <= 0)
		return fail(EINVAL, "weights needs %u numbers, which aren't all 0", count);
	return 0;
}

static const struct op *choose_one(const struct op *op, struct rng *rng)
{
	double left = rng_between(rng, 0, total_weight(op));
	const struct op *chosen = op + 1;

	for (uint32_t nth = 0; op_after(chosen) < op_after(op) && (left -= weight_of(op, nth)) >= 0;
	     nth++)
		chosen = op_after(chosen);
	return chosen;
}

const struct op_ops op_one_of = {
	"one_of",
	{ PARAMETER(one_of, weights, weights, "none") },
	.is_random = true,
	.bind = bind_one_of,
	.choose = choose_one,
};

const struct op_ops op_apply = { "apply" };
