/* Ops that say how a whole chain decodes and writes, and change no pixels of their own. */
#include "op/op.h"

struct normalize {
	struct color mean, std;
};

static int bind_normalize(struct op *op, struct chain_settings *settings)
{
	struct normalize *it = op_arguments(op);

	if (it->mean.std && it->std.is_given)
		return fail(EINVAL, "imagenet and clip bring their own std");
	if (it->mean.std)
		it->std = *it->mean.std;
	if (it->mean.is_given != it->std.is_given)
		return fail(EINVAL, "give both mean and std, or neither");
	if (it->mean.is_given) {
		settings->mean = it->mean;
		settings->std = it->std;
	}
	return 0;
}

const struct op_ops op_normalize = {
	"normalize",
	{ PARAMETER(normalize, mean, mean, "none"), PARAMETER(normalize, std, std, "none") },
	.setting = SETTING_NORMALIZE,
	.bind = bind_normalize,
};

struct grey_bits {
	uint32_t bits;
};

static int bind_grey_bits(struct op *op, struct chain_settings *settings)
{
	const struct grey_bits *it = op_arguments(op);

	settings->grey_bits = it->bits;
	return it->bits < 8 || it->bits > 16 ? fail(EINVAL, "bits must be from 8 to 16") : 0;
}

const struct op_ops op_grey_bits = {
	"grey_bits",
	{ PARAMETER(grey_bits, bits, count, "16") },
	.setting = SETTING_GREY_BITS,
	.bind = bind_grey_bits,
};

static int bind_first(struct op *op, struct chain_settings *settings)
{
	return settings->first_op ? fail(EINVAL, "it must come before %s", settings->first_op) : 0;
}

const struct op_ops op_decode = { "decode", .setting = SETTING_DECODE, .bind = bind_first };
const struct op_ops op_exif = { "exif", .setting = SETTING_EXIF, .bind = bind_first };
const struct op_ops op_ignore_orientation = { "ignore_orientation",
					      .setting = SETTING_IGNORE_ORIENTATION };
const struct op_ops op_exact = { "exact", .setting = SETTING_EXACT };
const struct op_ops op_float16 = { "float16", .setting = SETTING_FLOAT16 };
const struct op_ops op_bfloat16 = { "bfloat16", .setting = SETTING_BFLOAT16 };
const struct op_ops op_ragged = { "ragged", .setting = SETTING_RAGGED };
const struct op_ops op_hwc = { "hwc", .setting = SETTING_HWC };
const struct op_ops op_keep_crop = { "keep_crop", .setting = SETTING_KEEP_CROP };
const struct op_ops op_keep_affine = { "keep_affine", .setting = SETTING_KEEP_AFFINE };
const struct op_ops op_same_draws = { "same_draws", .setting = SETTING_SAME_DRAWS };
const struct op_ops op_upright_targets = { "upright_targets", .setting = SETTING_UPRIGHT_TARGETS };

struct form {
	uint32_t count;
	enum rf_dtype dtype;
	enum box_format format;
};

static int bind_form(struct op *op, struct chain_settings *settings)
{
	const struct form *it = op_arguments(op);

	settings->views = it->count ?: settings->views;
	settings->mask_dtype = it->dtype ?: settings->mask_dtype;
	settings->box_format = it->format ?: settings->box_format;
	return op->ops->setting == SETTING_VIEWS && !it->count
		       ? fail(EINVAL, "count must be at least 1")
		       : 0;
}

const struct op_ops op_views = {
	"views",
	{ PARAMETER(form, count, count, NULL) },
	.setting = SETTING_VIEWS,
	.bind = bind_form,
};

const struct op_ops op_masks_as = {
	"masks_as",
	{ PARAMETER(form, dtype, mask_dtype, NULL) },
	.setting = SETTING_MASKS_AS,
	.bind = bind_form,
};

const struct op_ops op_boxes_as = {
	"boxes_as",
	{ PARAMETER(form, format, box_format, NULL) },
	.setting = SETTING_BOXES_AS,
	.bind = bind_form,
};

static int bind_pad_batch(struct op *op, struct chain_settings *settings)
{
	settings->pad_batch = *(const struct pad_batch *)op_arguments(op);
	return 0;
}

const struct op_ops op_pad_batch = {
	"pad_batch",
	{ PARAMETER(pad_batch, multiple, side, "1"), PARAMETER(pad_batch, mask, truth, "false") },
	.setting = SETTING_PAD_BATCH,
	.bind = bind_pad_batch,
};
