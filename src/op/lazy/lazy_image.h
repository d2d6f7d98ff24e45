/*
 * An image on its way through the ops. Crops, a resize and flips are only noted, and are done in
 * one pass when pixels are wanted. That is also when the source is decoded, and only what is read.
 */
#pragma once

#include "codec/decode.h"
#include "op/lazy/affine.h"
#include "op/lazy/input.h"
#include "op/lazy/pad.h"
#include "simd/resample.h"

/* One thread's decoders and buffers. A pointer to it starts as NULL. */
struct image_scratch {
	struct decoding *decoding, *mask_decoding;
	struct resampler *resampler;
	byte_vec spare[2][2]; /* the picture lies in at most one of the pairs */
	byte_vec shared, mask, line;
	struct pad_map pad_map;
	struct objects objects; /* of the image in hand, as far as the ops have got */
};

void image_scratch_free(struct image_scratch *scratch);

/* `extent` pixels from `start` are stretched to `size`, of which `count` are kept, from `first`. */
struct span {
	uint32_t start, extent, size, first, count;
};

/* Ops draw the same in each role, which is how a mask follows its image. */
enum lazy_role {
	ROLE_PIXELS,
	ROLE_MASK, /* only geometric ops run, with nearest, and with `mask_fill` */
	ROLE_PLAN, /* nothing is decoded */
};

/* One decoding for several results. Their plans gather what they read, and lazy_share() decodes. */
struct shared_source {
	uint32_t left, top, right, bottom; /* of the upright source; then of the shrunk one */
	uint32_t shrink;		   /* 0 at first */
	double ratio;			   /* the least of the resizes' */
	enum interpolation interpolation;
	struct picture picture;
};

struct lazy_image {
	struct image_scratch *scratch;
	const struct image_input *input;
	struct image_facts facts; /* its size is the upright one */
	struct picture picture;	  /* with no data until the source is read */
	uint32_t channels;	  /* that it stands for: a grey picture may stand for three */

	enum lazy_role role;
	uint8_t mask_fill[3];
	bool has_read; /* the source */
	bool has_upright_targets;
	struct shared_source *shared; /* or NULL */

	/* What is still to be done to the picture or source. */
	struct span x, y;
	enum interpolation interpolation;
	bool flips;

	struct affine map; /* all that has been asked for, leading back to the upright source */
};

struct decode_settings {
	bool ignores_orientation, has_upright_targets;
	uint32_t grey_bits;
};

/* Reads no more than the header. Each result then starts from a copy, with lazy_begin(). */
int lazy_open(struct lazy_image *image, struct decode_settings settings,
	      struct image_scratch **scratch, const struct image_input *input);

int lazy_begin(struct lazy_image *image, enum lazy_role role);
int lazy_share(struct lazy_image *source);

/* Turns a mask as its image has been, unless it has an orientation, and makes it the picture. */
int lazy_take_mask(struct lazy_image *image, struct picture mask, uint32_t orientation);

static inline struct size lazy_size(const struct lazy_image *image)
{
	return (struct size){ image->x.count, image->y.count };
}

void lazy_crop(struct lazy_image *image, struct rect rect);
int lazy_crop_padded(struct lazy_image *image, const struct padded_crop *crop);
int lazy_resize(struct lazy_image *image, struct size size, enum interpolation interpolation);
void lazy_flip(struct lazy_image *image);
int lazy_warp(struct lazy_image *image, struct affine step, struct size size,
	      enum interpolation interpolation, const uint8_t fill[3]);

/* Does what was noted, so that `picture` is the image, and may be changed. */
int lazy_evaluate(struct lazy_image *image, bool needs_color);

/* Two buffers in which the picture doesn't lie. */
byte_vec *lazy_spare(const struct lazy_image *image);

int lazy_write(struct lazy_image *image, const struct tensor *tensor);
