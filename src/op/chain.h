/* A list of ops, and running it on one image. */
#pragma once

#include "op/lazy/masks.h"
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
	uint32_t views;	       /* 0 if it has no such axis */
	bool is_padded;	       /* to the batch's largest */
	bool is_ragged;	       /* each image keeps the size that it comes to */
	float mean[3], std[3]; /* that undo the normalising; 0 and 1 without it */
};

/* What comes of inputs like this one, whose `data` is ignored. Fails if the ops cannot take it. */
int chain_output(const struct op_chain *chain, const struct image_input *input,
		 struct image_output *output);

/* Reads the header: -EBADMSG if that is damaged. The source then serves chains with like settings.
 */
int chain_open(const struct op_chain *chain, struct image_scratch **scratch,
	       const struct image_input *input, struct lazy_image *source);

/* Frees the buffers if the image was a giant. */
void chain_close(struct image_scratch **scratch, const struct lazy_image *source);

/*
 * In these, all randomness comes from `key`, and the input's objects are left in the scratch as the
 * ops leave them. The first gives the size that the image comes to, and decodes nothing.
 */
int chain_plan(const struct op_chain *chain, const struct lazy_image *source, uint64_t key,
	       struct size *size);

struct placement {
	void *to;
	struct size size; /* that it must have; if it is padded, it is set to that of the image */
	float *crop;	  /* or NULL */
};

/* -EBADMSG for a damaged image, and -EINVAL, saying what op to add, for one of another size. */
int chain_write(const struct op_chain *chain, const struct lazy_image *source, uint64_t key,
		struct placement *placement);

/* Moves a mask as the image is moved. The result lasts until the scratch is next used. */
int chain_move_mask(const struct op_chain *chain, const struct lazy_image *source, uint64_t key,
		    struct mask *mask);

/* Fails if an op needs what the sample hasn't, or cannot carry what it has. */
int chain_check_targets(const struct op_chain *chain, bool has_boxes, bool has_keypoints,
			bool has_masks);
