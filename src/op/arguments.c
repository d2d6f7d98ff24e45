#include "op/arguments.h"

#include <math.h>

#include "base/options.h"
#include "op/lazy/pad.h"
#include "simd/resample.h"

#define MAX_SIDE 65535

static const char *const truths[] = { "false", "true", NULL };
static const char *const interpolations[] = { "bilinear", "bicubic", "nearest", NULL };
static const char *const padding_modes[] = { "constant", "edge", "reflect", "symmetric", NULL };
static const char *const mask_dtypes[] = { "uint8", "int16", "uint16", "int32", "int64", NULL };
static const char *const box_formats[] = { BOX_FORMATS, NULL };
static const char *const noises[] = { "random", NULL };
static const char *const presets[] = { "imagenet", "clip", NULL };

static const struct {
	struct color mean, std;
} preset_colors[] = {
	{ { { 0.485F, 0.456F, 0.406F }, true }, { { 0.229F, 0.224F, 0.225F }, true } },
	{ { { 0.48145466F, 0.4578275F, 0.40821073F }, true },
	  { { 0.26862954F, 0.26130258F, 0.27577711F }, true } },
};

int find_word(const struct argument *argument, const char *const *words)
{
	for (int i = 0; words[i]; i++)
		if (same_text_in_any_case(argument->word, words[i]))
			return i;
	return -1;
}

bool are_within(const struct argument *argument, double low, double high)
{
	for (uint32_t i = 0; i < argument->count; i++)
		if (argument->numbers[i] < low || argument->numbers[i] > high)
			return false;
	return argument->count > 0;
}

static bool are_whole(const struct argument *argument, double low, double high)
{
	for (uint32_t i = 0; i < argument->count; i++)
		if (argument->numbers[i] != floor(argument->numbers[i]))
			return false;
	return are_within(argument, low, high);
}

/* A short list repeats. */
static double number_at(const struct argument *argument, uint32_t index)
{
	return argument->numbers[index < argument->count ? index : index % MAX(argument->count, 1)];
}

static bool read_size(const struct argument *argument, void *to)
{
	if (argument->count > 2 || !are_whole(argument, 1, MAX_SIDE))
		return false;
	*(struct size *)to = (struct size){ .height = (uint32_t)number_at(argument, 0),
					    .width = (uint32_t)number_at(argument, 1) };
	return true;
}

static bool read_resize(const struct argument *argument, void *to)
{
	if (!read_size(argument, to))
		return false;
	if (argument->count == 1)
		((struct size *)to)->width = 0;
	return true;
}

bool read_whole(const struct argument *argument, double low, double high, uint32_t *to)
{
	if (argument->count != 1 || !are_whole(argument, low, high))
		return false;
	*to = (uint32_t)argument->numbers[0];
	return true;
}

static bool read_side(const struct argument *argument, void *to)
{
	return read_whole(argument, 1, MAX_SIDE, to);
}

static bool read_count(const struct argument *argument, void *to)
{
	return read_whole(argument, 0, 1000, to);
}

static bool read_channels(const struct argument *argument, void *to)
{
	return read_whole(argument, 1, 3, to) && argument->numbers[0] != 2;
}

static bool read_truth(const struct argument *argument, void *to)
{
	int word = find_word(argument, truths);

	*(bool *)to = word == 1 || argument->numbers[0] == 1;
	return word >= 0 || (argument->count == 1 && are_whole(argument, 0, 1));
}

static bool read_chance(const struct argument *argument, void *to)
{
	*(double *)to = argument->numbers[0];
	return argument->count == 1 && are_within(argument, 0, 1);
}

static bool read_range(const struct argument *argument, double low, double high, struct range *to)
{
	*to = (struct range){ argument->numbers[0], argument->numbers[1] };
	return argument->count == 2 && are_within(argument, low, high) && to->low <= to->high;
}

static bool read_scale(const struct argument *argument, void *to)
{
	return read_range(argument, 0, INFINITY, to) && argument->numbers[1] > 0;
}

static bool read_share(const struct argument *argument, void *to)
{
	return read_range(argument, 0, 1, to);
}

static bool read_ratio(const struct argument *argument, void *to)
{
	return read_range(argument, 0, INFINITY, to) && argument->numbers[0] > 0;
}

static bool read_factor(const struct argument *argument, void *to)
{
	double spread = argument->numbers[0];

	if (argument->count != 1)
		return read_range(argument, 0, 1000, to);
	*(struct range *)to = (struct range){ MAX(1 - spread, 0), 1 + spread };
	return are_within(argument, 0, 1000);
}

static bool read_hue(const struct argument *argument, void *to)
{
	if (argument->count != 1)
		return read_range(argument, -0.5, 0.5, to);
	*(struct range *)to = (struct range){ -argument->numbers[0], argument->numbers[0] };
	return are_within(argument, 0, 0.5);
}

static bool read_interpolation(const struct argument *argument, void *to)
{
	int word = find_word(argument, interpolations);

	*(enum interpolation *)to = (enum interpolation)MAX(word, 0);
	return word >= 0;
}

static bool read_padding(const struct argument *argument, void *to)
{
	if (argument->count == 3 || !are_whole(argument, 0, MAX_SIDE))
		return false;
	*(struct margins *)to = (struct margins){ (uint32_t)number_at(argument, 0),
						  (uint32_t)number_at(argument, 1),
						  (uint32_t)number_at(argument, 2),
						  (uint32_t)number_at(argument, 3) };
	return true;
}

static bool read_padding_mode(const struct argument *argument, void *to)
{
	int word = find_word(argument, padding_modes);

	*(enum padding_mode *)to = (enum padding_mode)MAX(word, 0);
	return word >= 0;
}

static bool read_color(const struct argument *argument, double low, double high, struct color *to)
{
	if ((argument->count != 1 && argument->count != 3) || !are_within(argument, low, high))
		return false;
	for (uint32_t i = 0; i < 3; i++)
		to->of[i] = (float)number_at(argument, i);
	to->is_given = true;
	return true;
}

static bool read_fill(const struct argument *argument, void *to)
{
	if ((argument->count != 1 && argument->count != 3) || !are_whole(argument, 0, 255))
		return false;
	for (uint32_t i = 0; i < 3; i++)
		((uint8_t *)to)[i] = (uint8_t)number_at(argument, i);
	return true;
}

static bool read_erasing(const struct argument *argument, void *to)
{
	struct color *value = to;

	value->is_random = find_word(argument, noises) >= 0;
	return value->is_random || read_color(argument, -65504, 65504, value);
}

/* The bounds catch a mean that was meant for pixels from 0 to 255. */
static bool read_mean(const struct argument *argument, void *to)
{
	struct color *mean = to;
	int preset = find_word(argument, presets);

	if (preset < 0)
		return read_color(argument, -1, 1, mean);
	*mean = preset_colors[preset].mean;
	mean->std = &preset_colors[preset].std;
	return true;
}

static bool read_std(const struct argument *argument, void *to)
{
	return read_color(argument, 1e-30, 1e30, to);
}

static bool read_amount(const struct argument *argument, void *to)
{
	*(double *)to = argument->numbers[0];
	return argument->count == 1 && are_within(argument, 0, MAX_SIDE);
}

static bool read_classes(const struct argument *argument, void *to)
{
	return read_whole(argument, 1, 1 << 24, to);
}

static bool read_either_way(const struct argument *argument, double most, struct range *to)
{
	if (argument->count != 1)
		return read_range(argument, -most, most, to);
	*to = (struct range){ -argument->numbers[0], argument->numbers[0] };
	return are_within(argument, 0, most);
}

static bool read_angle(const struct argument *argument, void *to)
{
	return read_either_way(argument, 360, to);
}

static bool read_shear(const struct argument *argument, void *to)
{
	const double *numbers = argument->numbers;

	if (argument->count != 4)
		return read_either_way(argument, 80, &((struct shear *)to)->x);
	*(struct shear *)to = (struct shear){ { numbers[0], numbers[1] },
					      { numbers[2], numbers[3] } };
	return are_within(argument, -80, 80) && numbers[0] <= numbers[1] &&
	       numbers[2] <= numbers[3];
}

static bool read_shift(const struct argument *argument, void *to)
{
	*(struct pair *)to = (struct pair){ number_at(argument, 0), number_at(argument, 1) };
	return argument->count <= 2 && are_within(argument, 0, 1);
}

static bool read_spread(const struct argument *argument, void *to)
{
	struct range *range = to;

	*range = (struct range){ number_at(argument, 0), number_at(argument, 1) };
	return argument->count <= 2 && are_within(argument, 0.01, 100) && range->low <= range->high;
}

static bool read_growth(const struct argument *argument, void *to)
{
	return read_spread(argument, to) && argument->numbers[0] >= 1;
}

static bool read_weights(const struct argument *argument, void *to)
{
	struct number_list *list = to;

	for (list->count = 0; list->count < argument->count; list->count++)
		list->of[list->count] = (float)MIN(argument->numbers[list->count], 1e30);
	return are_within(argument, 0, 1e30);
}

static bool read_sides(const struct argument *argument, void *to)
{
	return are_whole(argument, 1, MAX_SIDE) && read_weights(argument, to);
}

static bool read_word(const struct argument *argument, void *to)
{
	memcpy(to, argument->word, WORD_MAX);
	return *argument->word;
}

static bool read_filter(const struct argument *argument, void *to)
{
	if (find_word(argument, noises) < 0)
		return read_interpolation(argument, to);
	*(enum interpolation *)to = INTERPOLATION_RANDOM;
	return true;
}

static bool read_mask_dtype(const struct argument *argument, void *to)
{
	static const enum rf_dtype dtypes[] = { RF_UINT8, RF_INT16, RF_UINT16, RF_INT32, RF_INT64 };
	int word = find_word(argument, mask_dtypes);

	*(enum rf_dtype *)to = dtypes[MAX(word, 0)];
	return word >= 0;
}

static bool read_box_format(const struct argument *argument, void *to)
{
	*(enum box_format *)to = (enum box_format)(find_word(argument, box_formats) + 1);
	return *(enum box_format *)to != BOXES_AUTO;
}

#define SIZES "a side or [height, width], in whole numbers from 1 to 65535"

const struct argument_type size_type = { read_size, SIZES };
const struct argument_type resize_type = { read_resize, SIZES };
const struct argument_type side_type = { read_side, "a whole number from 1 to 65535" };
const struct argument_type count_type = { read_count, "a whole number from 0 to 1000" };
const struct argument_type channels_type = { read_channels, "1 or 3" };
const struct argument_type truth_type = { read_truth, "true or false", truths };
const struct argument_type chance_type = { read_chance, "a number from 0 to 1" };
const struct argument_type scale_type = { read_scale, "[low, high], from 0 up" };
const struct argument_type share_type = { read_share, "[low, high], from 0 to 1" };
const struct argument_type ratio_type = { read_ratio, "[low, high], above 0" };
const struct argument_type factor_type = { read_factor, "a number or [low, high], from 0 to 1000" };
const struct argument_type hue_type = { read_hue,
					"a number from 0 to 0.5, or [low, high] from -0.5 to 0.5" };
const struct argument_type interpolation_type = { read_interpolation,
						  "bilinear, bicubic or nearest", interpolations };
const struct argument_type padding_type = { read_padding,
					    "1, 2 or 4 whole numbers from 0 to 65535" };
const struct argument_type padding_mode_type = { read_padding_mode,
						 "constant, edge, reflect or symmetric",
						 padding_modes };
const struct argument_type fill_type = { read_fill, "1 or 3 whole numbers from 0 to 255" };
const struct argument_type erasing_type = { read_erasing, "1 or 3 numbers, or random", noises };
const struct argument_type mean_type = {
	read_mean, "imagenet, clip, or 1 or 3 numbers for pixels that run from 0 to 1", presets
};
const struct argument_type std_type = { read_std, "1 or 3 numbers above 0" };
const struct argument_type amount_type = { read_amount, "a number from 0 to 65535" };
const struct argument_type classes_type = { read_classes, "a whole number from 1 to 16777216" };
const struct argument_type angle_type = { read_angle, "degrees up to 360, or [low, high]" };
const struct argument_type shear_type = {
	read_shear, "degrees up to 80, [low, high], or that for x and then for y"
};
const struct argument_type shift_type = { read_shift,
					  "a share of the side, or [across, down], from 0 to 1" };
const struct argument_type spread_type = { read_spread,
					   "a number or [low, high], from 0.01 to 100" };
const struct argument_type growth_type = { read_growth, "a number or [low, high], from 1 to 100" };
const struct argument_type sides_type = { read_sides, "whole numbers from 1 to 65535" };
const struct argument_type weights_type = { read_weights, "numbers from 0 up" };
const struct argument_type word_type = { read_word, "a word in quotes" };
const struct argument_type filter_type = { read_filter, "bilinear, bicubic, nearest or random",
					   interpolations };
const struct argument_type mask_dtype_type = { read_mask_dtype,
					       "uint8, int16, uint16, int32 or int64",
					       mask_dtypes };
const struct argument_type box_format_type = { read_box_format,
					       "xyxy, xywh or cxcywh, perhaps after relative_",
					       box_formats };
