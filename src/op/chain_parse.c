/* Puts ops together, and checks their order. */
#include "base/cleanup.h"
#include "op/chain.h"
#include "op/table.h"

static int add_op(struct op_chain *chain, struct op *op)
{
	const struct op *last = chain->count ? &chain->ops[chain->count - 1] : NULL;

	if (chain->settings.flags & SETTING_NORMALIZE && !op->ops->run_on_output)
		return fail(EINVAL, "it works on 8-bit pixels, so it must come before normalize");
	if (chain->count == MAX_OPS)
		return fail(EINVAL, "there are more than the limit of %d ops", MAX_OPS);
	op->stream = last ? last->stream + last->is_random : 0;
	chain->ops[chain->count++] = *op;
	chain->settings.first_op = chain->ops->ops->name;
	if (!op->ops->run_on_output)
		chain->count_before_output = chain->count;
	return 0;
}

static int add_call(struct op_chain *chain, const struct op_ops *ops, const struct call *call)
{
	struct op op = { ops, ops->is_random };
	int err = op_read_arguments(&op, call);

	if (err == 0 && chain->settings.flags & ops->setting)
		err = fail(EINVAL, "it is given twice");
	if (err == 0 && ops->bind)
		err = ops->bind(&op, &chain->settings);
	if (err == 0 && !ops->setting)
		err = add_op(chain, &op);
	chain->settings.flags |= ops->setting;
	return err < 0 ? fail_within(err, "%s", ops->name) : 0;
}

static int check_settings(const struct op_chain *chain)
{
	static const struct {
		uint32_t flags;
		const char *names;
	} rivals[] = {
		{ SETTING_FLOAT16 | SETTING_BFLOAT16, "float16 or bfloat16" },
		{ SETTING_EXIF | SETTING_IGNORE_ORIENTATION, "exif or ignore_orientation" },
		{ SETTING_KEEP_CROP | SETTING_KEEP_AFFINE, "keep_crop or keep_affine" },
	};
	uint32_t flags = chain->settings.flags;

	for (size_t i = 0; i < ARRAY_SIZE(rivals); i++)
		if ((flags & rivals[i].flags) == rivals[i].flags)
			return fail(EINVAL, "give %s, not both", rivals[i].names);
	if (flags & (SETTING_FLOAT16 | SETTING_BFLOAT16) && !(flags & SETTING_NORMALIZE))
		return fail(EINVAL, "%s needs normalize, which by itself scales pixels to 0..1",
			    flags & SETTING_FLOAT16 ? "float16" : "bfloat16");
	for (const struct op *op = chain->ops; op < chain->ops + chain->count; op++)
		if (flags & SETTING_KEEP_CROP && op->ops->not_a_crop)
			return fail(
				EINVAL,
				"keep_crop gives a rectangle, but %s %s; use keep_affine in its "
				"place",
				op->ops->name, op->ops->not_a_crop);
	return 0;
}

static struct tensor describe_tensor(const struct chain_settings *settings)
{
	bool normalizes = settings->flags & SETTING_NORMALIZE;
	struct tensor tensor = { .dtype = settings->flags & SETTING_FLOAT16    ? RF_FLOAT16
					  : settings->flags & SETTING_BFLOAT16 ? RF_BFLOAT16
					  : normalizes			       ? RF_FLOAT32
									       : RF_UINT8,
				 .hwc = settings->flags & SETTING_HWC };

	for (int i = 0; i < 3; i++) {
		double std = settings->std.of[i];

		tensor.scale[i] = normalizes ? (float)(1 / (255 * std)) : 1;
		tensor.bias[i] = (float)(0 - settings->mean.of[i] / std);
	}
	return tensor;
}

int chain_parse(const char *text, struct op_chain **chain)
{
	scoped_free struct op_chain *parsed = calloc(1, sizeof(*parsed));
	const struct op_ops *ops;
	struct call call;
	int err = parsed ? call_take(&text, &call) : fail_no_memory();

	if (err <= 0)
		return err
			       ?: fail(EINVAL, "there are no ops; decode by itself gives images as "
					       "they are");
	parsed->settings.std = (struct color){ { 1, 1, 1 } };
	for (; err > 0; err = call_take(&text, &call))
		if ((err = op_find(call.name, &ops)) < 0 ||
		    (err = add_call(parsed, ops, &call)) < 0)
			return err;
	if (err < 0 || (err = check_settings(parsed)) < 0)
		return err;
	parsed->tensor = describe_tensor(&parsed->settings);
	*chain = take(parsed);
	return 0;
}
