/* Puts ops together, and checks their order. */
#include <math.h>

#include "base/cleanup.h"
#include "op/chain.h"
#include "op/ops.h"

struct draft {
	struct op_chain *chain;
	bool has[OP_KINDS];
	uint32_t random_count;
};

static bool holds_levels(const struct color *color)
{
	for (int i = 0; i < 3; i++)
		if (color->of[i] < 0 || color->of[i] > 255 || color->of[i] != floorf(color->of[i]))
			return false;
	return true;
}

static int add_op(struct draft *draft, struct op *op)
{
	struct op_chain *chain = draft->chain;
	bool erases = op->kind == OP_RANDOM_ERASING;

	op->follows_normalize = draft->has[OP_NORMALIZE];
	if (op->follows_normalize && !erases)
		return fail(EINVAL, "%s works on 8-bit pixels, so it must come before normalize",
			    op_name(op->kind));
	if (erases && !op->follows_normalize && !holds_levels(&op->value))
		return fail(EINVAL, "random_erasing: value must be whole and from 0 to 255, "
				    "unless the op comes after normalize");
	if (chain->count == MAX_OPS)
		return fail(EINVAL, "there are more than the limit of %d ops", MAX_OPS);
	op->stream = draft->random_count;
	draft->random_count += op_is_random(op);
	draft->has[op->kind] = true;
	chain->ops[chain->count++] = *op;
	if (!erases)
		chain->count_before_output = chain->count;
	return 0;
}

static int add_setting(struct draft *draft, const struct op *op)
{
	struct op_chain *chain = draft->chain;

	if (draft->has[op->kind])
		return fail(EINVAL, "%s is given twice", op_name(op->kind));
	if ((op->kind == OP_DECODE || op->kind == OP_EXIF) && chain->count)
		return fail(EINVAL, "%s must come before %s", op_name(op->kind),
			    op_name(chain->ops[0].kind));
	if (op->kind == OP_GREY_BITS)
		chain->grey_bits = op->bits;
	if (op->kind == OP_NORMALIZE) {
		chain->mean = op->mean;
		chain->std = op->std;
	}
	draft->has[op->kind] = true;
	return 0;
}

static int apply_settings(const bool has[OP_KINDS], struct op_chain *chain)
{
	if (has[OP_FLOAT16] && has[OP_BFLOAT16])
		return fail(EINVAL, "give float16 or bfloat16, not both");
	if ((has[OP_FLOAT16] || has[OP_BFLOAT16]) && !has[OP_NORMALIZE])
		return fail(EINVAL, "%s needs normalize, which by itself scales pixels to 0..1",
			    has[OP_FLOAT16] ? "float16" : "bfloat16");
	if (has[OP_EXIF] && has[OP_IGNORE_ORIENTATION])
		return fail(EINVAL, "give exif or ignore_orientation, not both");
	if (has[OP_KEEP_CROP] && has[OP_KEEP_AFFINE])
		return fail(EINVAL, "give keep_crop or keep_affine, not both");
	if (has[OP_KEEP_CROP] && has[OP_RAND_AUGMENT])
		return fail(EINVAL,
			    "keep_crop gives a rectangle, but rand_augment shears and rotates; "
			    "use keep_affine in its place");
	chain->ignores_orientation = has[OP_IGNORE_ORIENTATION];
	chain->is_exact = has[OP_EXACT];
	chain->hwc = has[OP_HWC];
	chain->is_ragged = has[OP_RAGGED];
	chain->keeps_crop = has[OP_KEEP_CROP] || has[OP_KEEP_AFFINE];
	chain->crop_is_affine = has[OP_KEEP_AFFINE];
	chain->dtype = has[OP_FLOAT16]	   ? RF_FLOAT16
		       : has[OP_BFLOAT16]  ? RF_BFLOAT16
		       : has[OP_NORMALIZE] ? RF_FLOAT32
					   : RF_UINT8;
	for (int i = 0; i < 3; i++) {
		double std = chain->std.of[i];

		chain->scale[i] = has[OP_NORMALIZE] ? (float)(1 / (255 * std)) : 1;
		chain->bias[i] = (float)(0 - chain->mean.of[i] / std);
	}
	return 0;
}

int chain_parse(const char *text, struct op_chain **chain)
{
	scoped_free struct op_chain *parsed = calloc(1, sizeof(*parsed));
	struct draft draft = { parsed };
	struct call call;

	if (!parsed)
		return fail_no_memory();
	parsed->std = (struct color){ { 1, 1, 1 } };
	int err = call_take(&text, &call);

	if (err == 0)
		return fail(EINVAL, "there are no ops; decode by itself gives images as they are");
	for (; err > 0; err = call_take(&text, &call)) {
		struct op op;

		err = op_from_call(&call, &op);
		if (err == 0)
			err = op.kind < OP_NORMALIZE ? add_op(&draft, &op)
						     : add_setting(&draft, &op);
		if (err < 0)
			return err;
	}
	if (err == 0)
		err = apply_settings(draft.has, parsed);
	if (err == 0)
		*chain = take(parsed);
	return err;
}

void chain_free(struct op_chain *chain)
{
	free(chain);
}
