/*
 * From the terms of a grey or YCbCr JPEG's blocks to part of its picture. The channels are kept as
 * they are stored, and a row is upsampled and converted only when the resampler asks for it.
 */
#pragma once

#include "codec/jpeg/aliasing.h"
#include "codec/jpeg/scan.h"

struct plane {
	uint32_t across, down; /* its blocks in a unit */
	uint32_t size;	       /* that a block becomes */
	struct size whole;     /* of the image, in its samples */
	struct picture part;   /* the samples of the units that are decoded */
	uint32_t left, top;    /* of those */
	int16_t steps[PAIR_TERMS];
	struct aliasing aliasing;
};

/* Starts zeroed, and is kept from image to image. */
struct planes_reader {
	struct row_source source; /* first, for its callback to find the rest */
	struct jpeg_kernels kernels;
	struct plane planes[MAX_CHANNELS];
	uint32_t count;
	bool is_stretched[2]; /* the chroma, across and down */
	bool is_shrunk;
	struct rect part;  /* that is wanted, in pixels */
	struct rect units; /* that are decoded for it */
	struct size all_units;
	struct term_rows rows;
	uint8_t *lines; /* three of colour, and two of stretched chroma */
	size_t line_size;
	byte_vec storage;
};

/* Whether this takes the image, whose header has been read. libjpeg decodes any other. */
bool planes_can_read(const struct jpeg_decompress_struct *info);

/* `part` is of the shrunk image. */
int planes_begin(struct planes_reader *reader, const struct jpeg_decompress_struct *info,
		 uint32_t shrink, struct rect part);

/* `table` is the channel's quantization table. */
void planes_set_steps(struct planes_reader *reader, uint32_t channel, const JQUANT_TBL *table);

/* Transforms `rows`, which are the `y`th of `units`, and leaves them zeroed. */
void planes_add_row(struct planes_reader *reader, uint32_t y);

/* Gives the part. Unless it `may_defer`, one in colour is made in `storage`. */
int planes_finish(struct planes_reader *reader, bool may_defer, byte_vec *storage,
		  struct picture *picture);

/* How strong, in levels, the detail was that shrinking may have aliased. */
double planes_aliasing(const struct planes_reader *reader);
