/* A chain as it is parsed. */
#pragma once

#include "op/augment.h"
#include "op/calls.h"

#define MAX_OPS 32
#define MAX_SIDE 65535

enum op_kind {
	OP_RESIZE,
	OP_CENTER_CROP,
	OP_RANDOM_CROP,
	OP_RANDOM_RESIZED_CROP,
	OP_FLIP,
	OP_COLOR_JITTER,
	OP_GRAYSCALE,
	OP_RAND_AUGMENT,
	OP_RANDOM_ERASING,
	/* The rest are settings of the whole chain, and aren't kept among its ops. */
	OP_NORMALIZE,
	OP_DECODE,
	OP_EXIF,
	OP_IGNORE_ORIENTATION,
	OP_EXACT,
	OP_GREY_BITS,
	OP_FLOAT16,
	OP_BFLOAT16,
	OP_RAGGED,
	OP_HWC,
	OP_KEEP_CROP,
	OP_KEEP_AFFINE,
	OP_KINDS,
};

enum padding_mode {
	PADDING_CONSTANT,
	PADDING_EDGE,
	PADDING_REFLECT,
	PADDING_SYMMETRIC,
};

struct margins {
	uint32_t left, top, right, bottom;
};

/* A number for each channel. One that stands for all is repeated. */
struct color {
	float of[3];
	bool is_given, is_random;
	const struct color *std; /* of a mean that was given by name */
};

/* Each kind uses the members that are named after its arguments. */
struct op {
	enum op_kind kind;
	uint32_t stream; /* how many random ops come before it */
	bool follows_normalize;

	struct size size; /* resize's width is 0 if the height stands for the shorter side */
	uint32_t max_size;
	enum interpolation interpolation;
	struct margins padding;
	bool pad_if_needed;
	enum padding_mode padding_mode;
	uint8_t fill[3];
	struct range scale, ratio;
	double p;
	uint32_t num_output_channels; /* 0 leaves them as they are */
	uint32_t bits;
	struct color value, mean, std;
	struct color_jitter jitter;
	struct rand_augment augment;
};

struct op_chain {
	struct op ops[MAX_OPS];
	uint32_t count;
	uint32_t count_before_output; /* those after are erasings, done to the output itself */
	bool ignores_orientation, is_exact, hwc, is_ragged, keeps_crop, crop_is_affine;
	uint32_t grey_bits; /* 0 if it isn't given */
	enum rf_dtype dtype;
	struct color mean, std;
	float scale[3], bias[3];
};

int op_from_call(const struct call *call, struct op *op);
const char *op_name(enum op_kind kind);
bool op_is_random(const struct op *op);

static inline bool color_is_grey(const struct color *color)
{
	return color->of[0] == color->of[1] && color->of[0] == color->of[2];
}
