#include "op/table.h"

#include "base/text.h"

/* clang-format off */
#define EACH_OP(X) \
	X(resize) \
	X(random_resize) \
	X(random_shortest_size) \
	X(scale_jitter) \
	X(letterbox) \
	X(center_crop) \
	X(random_crop) \
	X(random_resized_crop) \
	X(random_size_crop) \
	X(iou_crop) \
	X(bucket_crop) \
	X(pad) \
	X(pad_to) \
	X(zoom_out) \
	X(flip) \
	X(vertical_flip) \
	X(rotate) \
	X(affine) \
	X(color_jitter) \
	X(grayscale) \
	X(blur) \
	X(solarize) \
	X(invert) \
	X(posterize) \
	X(autocontrast) \
	X(equalize) \
	X(sharpness) \
	X(rand_augment) \
	X(trivial_augment) \
	X(timm_rand_augment) \
	X(random_erasing) \
	X(sanitize_boxes) \
	X(one_of) \
	X(apply) \
	X(views) \
	X(same_draws) \
	X(mixup) \
	X(cutmix) \
	X(soft_labels) \
	X(pad_batch) \
	X(masks_as) \
	X(boxes_as) \
	X(upright_targets) \
	X(normalize) \
	X(decode) \
	X(exif) \
	X(ignore_orientation) \
	X(exact) \
	X(grey_bits) \
	X(float16) \
	X(bfloat16) \
	X(ragged) \
	X(hwc) \
	X(keep_crop) \
	X(keep_affine)
/* clang-format on */

#define DECLARE(name) extern const struct op_ops op_##name;
#define LIST(name) &op_##name,

EACH_OP(DECLARE)

static const struct op_ops *const table[] = { EACH_OP(LIST) };

int op_find(const char *name, const struct op_ops **ops)
{
	struct suggestion suggestion = { name };
	char names[768] = "";

	for (size_t i = 0; i < ARRAY_SIZE(table); i++) {
		*ops = table[i];
		if (same_text(name, table[i]->name))
			return 0;
		suggestion_offer(&suggestion, table[i]->name);
		text_append(names, sizeof(names), "%s%s", i ? ", " : "", table[i]->name);
	}
	/* By spelling, "vflip" is nearest to the other axis. */
	if (suggestion.nearest && strchr(name, 'v') && strstr(name, "flip"))
		suggestion.nearest = op_vertical_flip.name;
	if (suggestion.nearest)
		return fail(EINVAL, "unknown op '%s'%s", name, suggestion_phrase(&suggestion).text);
	return fail(EINVAL, "unknown op '%s'; the ops are %s", name, names);
}
