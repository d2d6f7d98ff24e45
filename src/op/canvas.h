/*
 * An image on its way through the ops. Crops, a resize and flips are only noted, and are done in
 * one pass when pixels are wanted. That is also when the source is decoded, and only what is read.
 */
#pragma once

#include "codec/decode.h"
#include "op/affine.h"
#include "op/pad.h"
#include "op/pipeline.h"

struct studio {
	struct decoding *decoding;
	struct resampler *resampler;
	byte_vec spare[2][2]; /* the picture lies in at most one of the pairs */
	struct pad_map pad_map;
};

/* `extent` pixels from `start` are stretched to `size`, of which `count` are kept, from `first`. */
struct span {
	uint32_t start, extent, size, first, count;
};

struct canvas {
	struct studio *studio;
	const struct image_input *input;
	struct image_facts facts; /* its size is the upright one */
	struct picture picture;	  /* with no data until the source is read */

	/* What is still to be done to the picture or source. */
	struct span x, y;
	enum interpolation interpolation;
	bool flips;

	struct affine map; /* all that has been asked for, leading back to the upright source */
};

/* Reads no more than the header. */
int canvas_open(struct canvas *canvas, const struct pipeline *pipeline, struct studio **studio,
		const struct image_input *input);

static inline struct size canvas_size(const struct canvas *canvas)
{
	return (struct size){ canvas->x.count, canvas->y.count };
}

void canvas_crop(struct canvas *canvas, struct rect rect);
int canvas_crop_padded(struct canvas *canvas, const struct padded_crop *crop);
int canvas_resize(struct canvas *canvas, struct size size, enum interpolation interpolation);
void canvas_flip(struct canvas *canvas);

/* Does what was noted, so that `picture` is the image, and may be changed. */
int canvas_settle(struct canvas *canvas, bool needs_color);

/* Two buffers in which the picture doesn't lie. */
byte_vec *canvas_spare(const struct canvas *canvas);

int canvas_write(struct canvas *canvas, const struct tensor *tensor);
