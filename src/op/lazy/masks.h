/*
 * Masks as pictures, so that the geometric ops can move them. An id takes a grey pixel, or the red
 * and green of a coloured one. Objects' masks take a bit each.
 */
#pragma once

#include "codec/outlines.h"
#include "op/lazy/lazy_image.h"

#define IGNORED_ID 255
#define OBJECTS_IN_A_MASK 24

struct mask {
	struct picture picture; /* in the scratch */
	uint32_t orientation;	/* its own */
	uint8_t fill;
};

int mask_decode(struct image_scratch *scratch, const uint8_t *data, size_t size, struct mask *mask);
int mask_from_array(struct image_scratch *scratch, const void *data, enum rf_dtype dtype,
		    struct size size, struct mask *mask);

/* Each pixel has its object's label: 0 where there is none, and IGNORED_ID where two overlap. */
int mask_of_classes(struct image_scratch *scratch, const struct outlines *outlines,
		    struct mask *mask);

/* Bit i is that of object numbers[i]. They are in rising order. */
int mask_of_objects(struct image_scratch *scratch, const struct outlines *outlines,
		    const uint32_t *numbers, size_t count, struct mask *mask);

/* At the top left of `room`, with IGNORED_ID in the rest. -EINVAL if an id doesn't fit. */
int mask_store_ids(const struct picture *picture, void *to, enum rf_dtype dtype, struct size room);

/* Each of the first `count` bits as a plane of 0 and 1. */
void mask_store_objects(const struct picture *picture, size_t count, uint8_t *to);
