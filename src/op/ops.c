#include "op/ops.h"

#include "base/text.h"
#include "op/arguments.h"

#define MAX_PARAMETERS 5

struct parameter {
	const char *name;
	const struct argument_type *type;
	size_t offset;
	const char *fallback; /* NULL if it is required; "none" leaves zeroes */
};

struct op_type {
	const char *name;
	struct parameter parameters[MAX_PARAMETERS + 1];
	bool is_random;
	int (*settle)(struct op *op); /* what concerns more than one argument */
};

static int settle_resize(struct op *op)
{
	if (op->max_size && op->size.width)
		return fail(EINVAL, "max_size needs size to be one number, the shorter side");
	if (op->max_size && op->max_size <= op->size.height)
		return fail(EINVAL, "max_size must be above size");
	return 0;
}

static int settle_grayscale(struct op *op)
{
	if (op->p < 1 && op->num_output_channels == 1)
		return fail(EINVAL, "with p below 1 some images keep their colour, so "
				    "num_output_channels cannot be 1");
	if (op->p == 1 && !op->num_output_channels)
		op->num_output_channels = 1;
	return 0;
}

static int settle_rand_augment(struct op *op)
{
	if (op->augment.num_magnitude_bins < 2)
		return fail(EINVAL, "num_magnitude_bins must be at least 2");
	if (op->augment.magnitude >= op->augment.num_magnitude_bins)
		return fail(EINVAL, "magnitude must be below num_magnitude_bins, which is %u",
			    op->augment.num_magnitude_bins);
	return 0;
}

static int settle_normalize(struct op *op)
{
	if (op->mean.std && op->std.is_given)
		return fail(EINVAL, "imagenet and clip bring their own std");
	if (op->mean.std)
		op->std = *op->mean.std;
	if (op->mean.is_given != op->std.is_given)
		return fail(EINVAL, "give both mean and std, or neither");
	if (!op->std.is_given)
		op->std = (struct color){ { 1, 1, 1 } };
	return 0;
}

static int settle_grey_bits(struct op *op)
{
	return op->bits < 8 || op->bits > 16 ? fail(EINVAL, "bits must be from 8 to 16") : 0;
}

/* clang-format off */
#define TAKES(member, type, fallback) { #member, &type##_type, offsetof(struct op, member), fallback }
/* NOLINTBEGIN(bugprone-macro-parentheses): offsetof takes none */
#define TAKES_IN(group, member, type, fallback) \
	{ #member, &type##_type, offsetof(struct op, group.member), fallback }
/* NOLINTEND(bugprone-macro-parentheses) */

static const struct op_type op_types[OP_KINDS] = {
	[OP_RESIZE] = { "resize", {
		TAKES(size, resize, NULL),
		TAKES(interpolation, interpolation, "bilinear"),
		TAKES(max_size, side, "none"),
	}, .settle = settle_resize },
	[OP_CENTER_CROP] = { "center_crop", {
		TAKES(size, size, NULL),
	} },
	[OP_RANDOM_CROP] = { "random_crop", {
		TAKES(size, size, NULL),
		TAKES(padding, padding, "0"),
		TAKES(pad_if_needed, truth, "false"),
		TAKES(fill, fill, "0"),
		TAKES(padding_mode, padding_mode, "constant"),
	}, .is_random = true },
	[OP_RANDOM_RESIZED_CROP] = { "random_resized_crop", {
		TAKES(size, size, NULL),
		TAKES(scale, scale, "[0.08, 1]"),
		TAKES(ratio, ratio, "[3/4, 4/3]"),
		TAKES(interpolation, interpolation, "bilinear"),
	}, .is_random = true },
	[OP_FLIP] = { "flip", {
		TAKES(p, chance, "0.5"),
	}, .is_random = true },
	[OP_COLOR_JITTER] = { "color_jitter", {
		TAKES_IN(jitter, brightness, factor, "0"),
		TAKES_IN(jitter, contrast, factor, "0"),
		TAKES_IN(jitter, saturation, factor, "0"),
		TAKES_IN(jitter, hue, hue, "0"),
	}, .is_random = true },
	[OP_GRAYSCALE] = { "grayscale", {
		TAKES(num_output_channels, channels, "none"),
		TAKES(p, chance, "1"),
	}, .settle = settle_grayscale },
	[OP_RAND_AUGMENT] = { "rand_augment", {
		TAKES_IN(augment, num_ops, count, "2"),
		TAKES_IN(augment, magnitude, count, "9"),
		TAKES_IN(augment, num_magnitude_bins, count, "31"),
		TAKES_IN(augment, interpolation, interpolation, "nearest"),
		TAKES_IN(augment, fill, fill, "0"),
	}, .is_random = true, .settle = settle_rand_augment },
	[OP_RANDOM_ERASING] = { "random_erasing", {
		TAKES(p, chance, "0.5"),
		TAKES(scale, share, "[0.02, 0.33]"),
		TAKES(ratio, ratio, "[0.3, 3.3]"),
		TAKES(value, erasing, "0"),
	}, .is_random = true },
	[OP_NORMALIZE] = { "normalize", {
		TAKES(mean, mean, "none"),
		TAKES(std, std, "none"),
	}, .settle = settle_normalize },
	[OP_DECODE] = { "decode" },
	[OP_EXIF] = { "exif" },
	[OP_IGNORE_ORIENTATION] = { "ignore_orientation" },
	[OP_EXACT] = { "exact" },
	[OP_GREY_BITS] = { "grey_bits", {
		TAKES(bits, count, "16"),
	}, .settle = settle_grey_bits },
	[OP_FLOAT16] = { "float16" },
	[OP_BFLOAT16] = { "bfloat16" },
	[OP_RAGGED] = { "ragged" },
	[OP_HWC] = { "hwc" },
	[OP_KEEP_CROP] = { "keep_crop" },
	[OP_KEEP_AFFINE] = { "keep_affine" },
};
/* clang-format on */

const char *op_name(enum op_kind kind)
{
	return op_types[kind].name;
}

bool op_is_random(const struct op *op)
{
	return op_types[op->kind].is_random || (op->kind == OP_GRAYSCALE && op->p < 1);
}

static int find_kind(const char *name)
{
	struct suggestion suggestion = { name };
	char names[512] = "";

	for (int kind = 0; kind < OP_KINDS; kind++) {
		if (same_text(name, op_types[kind].name))
			return kind;
		suggestion_offer(&suggestion, op_types[kind].name);
		text_append(names, sizeof(names), "%s%s", kind ? ", " : "", op_types[kind].name);
	}
	if (suggestion.nearest)
		return fail(EINVAL, "unknown op '%s'%s", name, suggestion_phrase(&suggestion).text);
	return fail(EINVAL, "unknown op '%s'; the ops are %s", name, names);
}

static int find_parameter(const struct op_type *type, const struct call *call, uint32_t position)
{
	const char *name = call->arguments[position].name;
	struct suggestion suggestion = { name };
	char names[128] = "";

	if (!name[0] && position > 0 && call->arguments[position - 1].name[0])
		return fail(EINVAL, "an argument without a name follows one with a name");
	for (uint32_t i = 0; type->parameters[i].name; i++) {
		const char *candidate = type->parameters[i].name;

		if (name[0] ? same_text(name, candidate) : i == position)
			return (int)i;
		suggestion_offer(&suggestion, candidate);
		text_append(names, sizeof(names), "%s%s", i ? ", " : "", candidate);
	}
	if (!names[0])
		return fail(EINVAL, "it takes no arguments");
	if (!name[0])
		return fail(EINVAL, "too many arguments; it takes %s", names);
	if (suggestion.nearest)
		return fail(EINVAL, "unknown argument '%s'%s", name,
			    suggestion_phrase(&suggestion).text);
	return fail(EINVAL, "unknown argument '%s'; it takes %s", name, names);
}

static bool is_none(const struct argument *argument)
{
	return same_text_in_any_case(argument->word, "none");
}

static int refuse_value(const struct parameter *parameter, const struct argument *argument)
{
	struct suggestion suggestion = { argument->word };

	for (const char *const *word = parameter->type->words; word && *word; word++)
		suggestion_offer(&suggestion, *word);
	return fail(EINVAL, "%s must be %s, not %.*s%s", parameter->name,
		    parameter->type->description, argument->length, argument->text,
		    suggestion_phrase(&suggestion).text);
}

static int read_parameter(const struct parameter *parameter, const struct argument *argument,
			  struct op *op)
{
	struct argument fallback = { 0 };

	if (!argument || is_none(argument)) {
		const char *text = parameter->fallback;

		if (!text)
			return fail(EINVAL, "%s is missing, as in %s(224)", parameter->name,
				    op_name(op->kind));
		int err = argument_take_value(&text, &fallback);

		if (err < 0 || is_none(&fallback))
			return err;
		argument = &fallback;
	}
	if (!parameter->type->read(argument, (char *)op + parameter->offset))
		return refuse_value(parameter, argument);
	return 0;
}

static int read_arguments(const struct op_type *type, const struct call *call, struct op *op)
{
	const struct argument *given[MAX_PARAMETERS + 1] = { 0 };

	for (uint32_t i = 0; i < call->count; i++) {
		int index = find_parameter(type, call, i);

		if (index < 0)
			return index;
		if (given[index])
			return fail(EINVAL, "%s is given twice", type->parameters[index].name);
		given[index] = &call->arguments[i];
	}
	for (uint32_t i = 0; type->parameters[i].name; i++) {
		int err = read_parameter(&type->parameters[i], given[i], op);

		if (err < 0)
			return err;
	}
	if ((uint64_t)op->size.height * (op->size.width ?: op->size.height) > MAX_PIXELS)
		return fail(EINVAL, "size comes to more than the limit of %d pixels", MAX_PIXELS);
	return type->settle ? type->settle(op) : 0;
}

int op_from_call(const struct call *call, struct op *op)
{
	int kind = find_kind(call->name);

	if (kind < 0)
		return kind;
	*op = (struct op){ .kind = (enum op_kind)kind };
	int err = read_arguments(&op_types[kind], call, op);

	return err < 0 ? fail_within(err, "%s", call->name) : 0;
}
