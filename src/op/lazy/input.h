#pragma once

#include "op/lazy/objects.h"

/* An encoded image, or else raw uint8 pixels with no gaps. Its bytes aren't changed. */
struct image_input {
	const uint8_t *data;
	size_t size;
	struct size raw_size;  /* 0 by 0 if it is encoded */
	uint32_t raw_channels; /* 1, 3 or 4 */
	bool raw_is_planar;
	struct hints *hints;	       /* may be NULL */
	const struct objects *objects; /* likewise */
	struct size bucket;	       /* for bucket_crop */
	const struct codec_ops *codec; /* NULL to go by the content */
};

static inline uint32_t input_channels(const struct image_input *input)
{
	return input->raw_size.width && input->raw_channels == 1 ? 1 : 3;
}
