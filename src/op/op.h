/* What an image op provides. Each is in a file of its family, and has a line in table.c. */
#pragma once

#include "op/lazy/lazy_image.h"
#include "op/parameters.h"
#include "op/rng.h"

enum setting {
	SETTING_EXIF = 1 << 0,
	SETTING_IGNORE_ORIENTATION = 1 << 1,
	SETTING_EXACT = 1 << 2,
	SETTING_NORMALIZE = 1 << 3,
	SETTING_FLOAT16 = 1 << 4,
	SETTING_BFLOAT16 = 1 << 5,
	SETTING_RAGGED = 1 << 6,
	SETTING_HWC = 1 << 7,
	SETTING_KEEP_CROP = 1 << 8,
	SETTING_KEEP_AFFINE = 1 << 9,
	SETTING_DECODE = 1 << 10,
	SETTING_GREY_BITS = 1 << 11,
	SETTING_VIEWS = 1 << 12,
	SETTING_SAME_DRAWS = 1 << 13,
	SETTING_PAD_BATCH = 1 << 14,
	SETTING_MASKS_AS = 1 << 15,
	SETTING_BOXES_AS = 1 << 16,
	SETTING_UPRIGHT_TARGETS = 1 << 17,
	SETTING_MIXUP = 1 << 18,
	SETTING_CUTMIX = 1 << 19,
	SETTING_SOFT_LABELS = 1 << 20,
};

#define SETTINGS_OF_MIXING (SETTING_MIXUP | SETTING_CUTMIX | SETTING_SOFT_LABELS)

struct pad_batch {
	uint32_t multiple;
	bool mask;
};

struct mixer {
	double alpha, p;
};

struct mixing {
	struct mixer mixup, cutmix; /* zeroed if not given; a `p` below 0 is still to be settled */
	uint32_t num_classes;	    /* 0 if it isn't given */
	double smoothing;
};

/* What holds for a chain as a whole, as far as it has been bound. */
struct chain_settings {
	uint32_t flags;	    /* enum setting */
	uint32_t grey_bits; /* 0 if it isn't given */
	struct color mean, std;
	uint32_t views; /* 0 if the output has no such axis */
	struct pad_batch pad_batch;
	enum rf_dtype mask_dtype;
	enum box_format box_format;
	struct mixing mixing;
	const char *first_op; /* that changes pixels, or NULL */
};

struct image_shape {
	struct size size; /* 0 by 0 while it depends on the image */
	uint32_t channels;
};

struct op {
	const struct op_ops *ops;
	bool is_random;
	uint32_t stream;	/* how many random ops come before it */
	uint32_t inner;		/* how many of those that follow are within it */
	double chance;		/* that it runs at all */
	bool copies_objects;	/* as mirrored padding does, so boxes wouldn't cover them all */
	uint64_t arguments[16]; /* the op's own struct, which its parameters fill */
};

/* As MEMBER_PARAMETER, and checks that the struct fits in an op. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a tag and a member take none */
#define PARAMETER(arguments_type, member, kind, fallback) \
	{ #member, &kind##_type, \
	  offsetof(struct arguments_type, member) + \
		  0 * sizeof(char[sizeof(((struct op *)0)->arguments) - \
				  sizeof(struct arguments_type)]), \
	  fallback }
/* NOLINTEND(bugprone-macro-parentheses) */

static inline void *op_arguments(const struct op *op)
{
	return (void *)op->arguments;
}

/* The one after it, and after all that it holds. */
static inline const struct op *op_after(const struct op *op)
{
	return op + 1 + op->inner;
}

/* Any of the functions may be NULL. */
struct op_ops {
	const char *name;
	struct parameter parameters[MAX_PARAMETERS + 1];
	bool is_random;
	bool is_geometric; /* so it runs for masks too, and when only sizes are wanted */
	bool needs_boxes, needs_buckets;
	enum setting setting;	/* if it is one, and so has no place among the ops that run */
	const char *not_a_crop; /* what it does that keep_crop's rectangle cannot describe */

	/* Checks the arguments together, once. Messages needn't name the op. */
	int (*bind)(struct op *op, struct chain_settings *settings);

	/* Changes a shape to what run() makes of it. A size that is random becomes 0 by 0. */
	int (*plan)(const struct op *op, struct image_shape *shape);

	/* Gets only shapes that plan() accepts. All of its randomness comes from `rng`. */
	int (*run)(const struct op *op, struct lazy_image *image, struct rng *rng);

	/* For one that holds others: the only one of them to run. NULL runs them all. */
	const struct op *(*choose)(const struct op *op, struct rng *rng);

	/* Takes run()'s place at the end of a chain, and so lets the op follow normalize. */
	void (*run_on_output)(const struct op *op, const struct tensor *tensor, struct size size,
			      struct rng *rng);
};

/* For plan(): fails if `is_grey` is false of what an op paints on an image with one channel. */
int op_check_grey(const char *name, const struct image_shape *shape, bool is_grey);

/* A plan() for an op whose result's size depends on its draws. */
int op_plan_any_size(const struct op *op, struct image_shape *shape);
