/* The column that the image ops apply to, and where their results go in a batch. */
#pragma once

#include "batch/collator.h"
#include "op/chain.h"

#define CROP_SUFFIX ".crop"
#define AFFINE_SUFFIX ".affine"
#define DIMS_SUFFIX ".dims"

/* Zeroed, there are no ops. */
struct imaging {
	struct op_chain *chain;
	/* The first becomes the result. Each sample's image is in one of them. */
	VEC(uint32_t) columns;
	struct image_input layout; /* of raw pixels, or zeroed */
	struct image_output output;
};

int imaging_init(struct imaging *imaging, struct dataset *dataset,
		 const struct rf_options *options);
void imaging_free(struct imaging *imaging);

/* -EBADMSG if more than one of the columns has an image. */
int imaging_input(const struct imaging *imaging, const struct target *target, size_t row,
		  struct image_input *input);

/* Of one image. */
uint64_t imaging_bytes(const struct imaging *imaging, struct size size);

/* Makes the column's description that of the results. */
void imaging_describe(const struct imaging *imaging, struct size size, uint64_t at, size_t rows,
		      struct layout_field *field);

/* Of one image, as the layout has it. */
void imaging_shape(const struct imaging *imaging, struct size size, uint64_t shape[3]);

/* The field that `ragged` adds. */
struct field imaging_shape_field(const struct imaging *imaging, const struct dataset *dataset);

/* The field that keep_crop or keep_affine adds. */
struct field imaging_crop_field(const struct imaging *imaging, const struct dataset *dataset);
