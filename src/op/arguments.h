/* The types of value that ops take. */
#pragma once

#include "op/calls.h"

struct range {
	double low, high;
};

struct margins {
	uint32_t left, top, right, bottom;
};

struct pair {
	double x, y;
};

struct shear {
	struct range x, y;
};

struct number_list {
	float of[MAX_NUMBERS];
	uint32_t count;
};

/* For a filter that is bilinear or bicubic, by a draw. */
#define INTERPOLATION_RANDOM ((enum interpolation)3)

/* A number for each channel. One that stands for all is repeated. */
struct color {
	float of[3];
	bool is_given, is_random;
	const struct color *std; /* of a mean that was given by name */
};

static inline bool color_is_grey(const struct color *color)
{
	return color->of[0] == color->of[1] && color->of[0] == color->of[2];
}

struct argument_type {
	bool (*read)(const struct argument *argument, void *to); /* false if it doesn't suit */
	const char *description;
	const char *const *words; /* those that it takes, if any, ending with NULL */
};

/* For a type's read(). The first gives a place in `words`, or -1. */
int find_word(const struct argument *argument, const char *const *words);
bool are_within(const struct argument *argument, double low, double high);
bool read_whole(const struct argument *argument, double low, double high, uint32_t *to);

extern const struct argument_type size_type, resize_type, side_type, count_type, channels_type,
	truth_type, chance_type, scale_type, share_type, ratio_type, factor_type, hue_type,
	interpolation_type, padding_type, padding_mode_type, fill_type, erasing_type, mean_type,
	std_type, amount_type, angle_type, shear_type, shift_type, spread_type, growth_type,
	sides_type, weights_type, word_type, filter_type, mask_dtype_type, box_format_type,
	classes_type;
