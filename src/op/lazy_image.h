/*
 * An image on its way through the ops. Crops, a resize and flips are only noted, and are done in
 * one pass when pixels are wanted. That is also when the source is decoded, and only what is read.
 */
#pragma once

#include "codec/decode.h"
#include "op/affine.h"
#include "op/input.h"
#include "op/pad.h"
#include "simd/resample.h"

/* One thread's decoders and buffers. A pointer to it starts as NULL. */
struct image_scratch {
	struct decoding *decoding;
	struct resampler *resampler;
	byte_vec spare[2][2]; /* the picture lies in at most one of the pairs */
	struct pad_map pad_map;
};

void image_scratch_free(struct image_scratch *scratch);

/* `extent` pixels from `start` are stretched to `size`, of which `count` are kept, from `first`. */
struct span {
	uint32_t start, extent, size, first, count;
};

struct lazy_image {
	struct image_scratch *scratch;
	const struct image_input *input;
	struct image_facts facts; /* its size is the upright one */
	struct picture picture;	  /* with no data until the source is read */
	uint32_t channels;	  /* that it stands for: a grey picture may stand for three */

	/* What is still to be done to the picture or source. */
	struct span x, y;
	enum interpolation interpolation;
	bool flips;

	struct affine map; /* all that has been asked for, leading back to the upright source */
};

struct decode_settings {
	bool ignores_orientation, is_exact;
	uint32_t grey_bits;
};

/* Reads no more than the header. */
int lazy_open(struct lazy_image *image, struct decode_settings settings,
	      struct image_scratch **scratch, const struct image_input *input);

static inline struct size lazy_size(const struct lazy_image *image)
{
	return (struct size){ image->x.count, image->y.count };
}

void lazy_crop(struct lazy_image *image, struct rect rect);
int lazy_crop_padded(struct lazy_image *image, const struct padded_crop *crop);
int lazy_resize(struct lazy_image *image, struct size size, enum interpolation interpolation);
void lazy_flip(struct lazy_image *image);

/* Does what was noted, so that `picture` is the image, and may be changed. */
int lazy_evaluate(struct lazy_image *image, bool needs_color);

/* Two buffers in which the picture doesn't lie. */
byte_vec *lazy_spare(const struct lazy_image *image);

int lazy_write(struct lazy_image *image, const struct tensor *tensor);
