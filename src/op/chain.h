/* The `image` option: a list of ops, and running it on one image. */
#pragma once

#include "op/op.h"

#define MAX_OPS 32

/* It doesn't change once it is parsed, so threads share it. */
struct op_chain {
	struct op ops[MAX_OPS];
	uint32_t count;
	uint32_t count_before_output; /* those after run on the output itself */
	struct chain_settings settings;
	struct tensor tensor; /* all but its data and channels */
};

/* The chain is for free(). */
int chain_parse(const char *text, struct op_chain **chain);

/* Left, top, width and height in the upright source; whether it was flipped; the source's size. */
#define CROP_NUMBERS 7

/* The fields for those, and for the matrix, are named after the image's. */
#define CROP_SUFFIX ".crop"
#define AFFINE_SUFFIX ".affine"

struct image_output {
	struct size size; /* 0 by 0 if it depends on the image */
	uint32_t channels;
	enum rf_dtype dtype;
	bool hwc;
	bool keeps_crop;
	bool crop_is_affine;   /* a 2 by 3 matrix, from the source to the result, in place of those
				  numbers */
	bool is_ragged;	       /* each image keeps the size that it comes to */
	float mean[3], std[3]; /* that undo the normalising; 0 and 1 without it */
};

/* What comes of inputs like this one, whose `data` is ignored. Fails if the ops cannot take it. */
int chain_output(const struct op_chain *chain, const struct image_input *input,
		 struct image_output *output);

/* The size that this very image comes to, from its header alone. -EBADMSG if that is damaged. */
int chain_measure(const struct op_chain *chain, struct image_scratch **scratch,
		  const struct image_input *input, struct size *size);

/*
 * Writes the image to `to`, and to `crop` if that isn't NULL. -EBADMSG for a damaged image, and
 * -EINVAL, saying what op to add, for one that doesn't come to `size`.
 */
int chain_run(const struct op_chain *chain, struct image_scratch **scratch,
	      const struct image_input *input, struct size size, void *to, float *crop);
