/* Puts ops together, and checks their order. */
#include "base/cleanup.h"
#include "op/augment/mixing.h"
#include "op/chain.h"
#include "op/table.h"

static int add_calls(struct op_chain *chain, const char *text, bool is_inner);

/* NOLINTNEXTLINE(misc-no-recursion): each level takes one of MAX_OPS */
static int add_inner(struct op_chain *chain, struct op *op, const struct call *call)
{
	scoped_free char *text = strndup(call->inner ?: "", call->inner_length);
	int err = text ? add_calls(chain, text, true) : fail_no_memory();

	op->inner = (uint32_t)(chain->ops + chain->count - op - 1);
	return err
		       ?: op->inner
			  ? 0
			  : fail(EINVAL, "it takes ops, as in %s(blur, solarize)", call->name);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static int add_op(struct op_chain *chain, struct op read, const struct call *call, bool is_inner)
{
	struct op *op = &chain->ops[chain->count];
	int err = 0;

	if (chain->settings.flags & SETTING_NORMALIZE && !read.ops->run_on_output)
		return fail(EINVAL, "it works on 8-bit pixels, so it must come before normalize");
	if (chain->count++ == MAX_OPS)
		return fail(EINVAL, "there are more than the limit of %d ops", MAX_OPS);
	*op = read;
	if (!op->ops->run)
		err = add_inner(chain, op, call);
	if (err == 0 && op->ops->bind)
		err = op->ops->bind(op, &chain->settings);
	op->is_random |= op->chance < 1;
	chain->settings.first_op = chain->ops->ops->name;
	if (!op->ops->run_on_output || is_inner)
		chain->count_before_output = chain->count;
	return err;
}

static int add_setting(struct op_chain *chain, struct op *op, bool is_inner)
{
	int err = is_inner				     ? fail(EINVAL,
								    "it holds for every image, so it cannot be within another op")
		  : chain->settings.flags & op->ops->setting ? fail(EINVAL, "it is given twice")
		  : op->ops->bind			     ? op->ops->bind(op, &chain->settings)
							     : 0;

	chain->settings.flags |= op->ops->setting;
	return err;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static int add_calls(struct op_chain *chain, const char *text, bool is_inner)
{
	struct call call;
	int err;

	while ((err = call_take(&text, &call)) > 0) {
		struct op op = { .chance = 1 };

		if ((err = op_find(call.name, &op.ops)) < 0)
			return err;
		op.is_random = op.ops->is_random;
		err = parameters_read(op.ops->parameters, &call, op.arguments,
				      op.ops->setting ? NULL : &op.chance)
			      ?: op.ops->setting ? add_setting(chain, &op, is_inner)
						 : add_op(chain, op, &call, is_inner);
		if (err < 0)
			return fail_within(err, "%s", op.ops->name);
	}
	return err;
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
		{ SETTING_VIEWS | SETTING_PAD_BATCH, "views or pad_batch" },
	};
	uint32_t flags = chain->settings.flags;

	for (size_t i = 0; i < ARRAY_SIZE(rivals); i++)
		if ((flags & rivals[i].flags) == rivals[i].flags)
			return fail(EINVAL, "give %s, not both", rivals[i].names);
	if (flags & (SETTING_MIXUP | SETTING_CUTMIX) && flags & (SETTING_VIEWS | SETTING_PAD_BATCH))
		return fail(EINVAL, "mixup and cutmix take one image of one size for each sample, "
				    "so they cannot go with views or pad_batch");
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
	int err;

	if (!parsed)
		return fail_no_memory();
	if (!text[strspn(text, " \t\r\n")])
		return fail(EINVAL, "there are no ops; decode by itself gives images as they are");
	parsed->settings = (struct chain_settings){ .std = { { 1, 1, 1 } },
						    .mask_dtype = RF_INT64,
						    .box_format = BOXES_XYXY };
	err = add_calls(parsed, text, false)
		      ?: check_settings(parsed) ?: mixing_settle(&parsed->settings.mixing);
	if (err < 0)
		return err;
	for (uint32_t i = 1; i < parsed->count; i++)
		parsed->ops[i].stream = parsed->ops[i - 1].stream + parsed->ops[i - 1].is_random;
	parsed->tensor = describe_tensor(&parsed->settings);
	*chain = take(parsed);
	return 0;
}
