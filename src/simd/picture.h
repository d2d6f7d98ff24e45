/* Eight-bit pixels, row by row. */
#pragma once

#include "base/vec.h"

/* Pillow refuses the same number, as a bomb. */
#define MAX_PIXELS 178956970

/* This many bytes after a picture's last pixel may be read, so that no loop needs a slow end. */
#define PICTURE_SLACK 64

struct size {
	uint32_t width, height;
};

static inline bool same_size(struct size a, struct size b)
{
	return a.width == b.width && a.height == b.height;
}

struct rect {
	uint32_t left, top, width, height;
};

/* Makes rows in colour as they are wanted. It writes three planes, to a multiple of 32 pixels. */
struct row_source {
	void (*fill)(struct row_source *source, size_t x, size_t y, size_t count, uint8_t *to,
		     size_t plane_gap);
};

/* It borrows its pixels. */
struct picture {
	uint8_t *data;
	size_t stride;
	uint32_t width, height;
	uint32_t pixel_size; /* 1 for grey, or 4 for red, green, blue and a spare byte */
	struct row_source
		*deferred; /* in place of `data`, for resample() and the test of shrinking */
};

/* Points a picture at `storage`, which grows to fit and is kept for the next. */
static inline int picture_make(struct picture *picture, byte_vec *storage, struct size size,
			       uint32_t pixel_size)
{
	size_t stride = (size_t)size.width * pixel_size;

	if (vec_reserve(storage, stride * size.height + PICTURE_SLACK) < 0)
		return -ENOMEM;
	*picture = (struct picture){ storage->at, stride, size.width, size.height, pixel_size };
	return 0;
}

static inline struct picture picture_part(const struct picture *picture, struct rect part)
{
	return (struct picture){ picture->data + part.top * picture->stride +
					 (size_t)part.left * picture->pixel_size,
				 picture->stride, part.width, part.height, picture->pixel_size };
}

static inline bool picture_lies_in(const struct picture *picture, const byte_vec *storage)
{
	return (uintptr_t)picture->data - (uintptr_t)storage->at < storage->capacity;
}

static inline bool fill_is_grey(const uint8_t fill[3])
{
	return fill[0] == fill[1] && fill[0] == fill[2];
}
