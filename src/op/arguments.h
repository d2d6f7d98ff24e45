/* The types of value that ops take. */
#pragma once

#include "op/calls.h"

struct argument_type {
	bool (*read)(const struct argument *argument, void *to); /* false if it doesn't suit */
	const char *description;
	const char *const *words; /* those that it takes, if any, ending with NULL */
};

extern const struct argument_type size_type, resize_type, side_type, count_type, channels_type,
	truth_type, chance_type, scale_type, share_type, ratio_type, factor_type, hue_type,
	interpolation_type, padding_type, padding_mode_type, fill_type, erasing_type, mean_type,
	std_type;
