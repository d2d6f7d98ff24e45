/* The fields of masks: files, arrays, and COCO's outlines. */
#pragma once

#include "op/chain.h"
#include "pipeline/image/shapes.h"

enum mask_kind {
	MASK_FILE,
	MASK_ARRAY,
	MASK_OF_CLASSES,
	MASK_OF_OBJECTS,
};

struct mask_field {
	enum mask_kind kind;
	long column;
	struct shaped output; /* with no `dims` if it is dense */
};

typedef VEC(struct mask_field) mask_fields;

int mask_fields_find(mask_fields *masks, struct schema *schema, const char *list);

/* They are dense or ragged as the image is, but for objects' masks. */
int mask_fields_bind(mask_fields *masks, struct schema *schema, const struct image_output *image,
		     enum rf_dtype dtype);

/* What the ops have made of one sample's image. */
struct moved_image {
	const struct op_chain *chain;
	const struct lazy_image *source;
	uint64_t key;
	struct size size;
	const struct objects *left; /* NULL if it has no boxes */
};

int mask_fields_plan(const mask_fields *masks, struct draft *draft, size_t row,
		     const struct moved_image *image);
void mask_fields_reshape(const mask_fields *masks, struct draft *draft, struct size room);
int mask_fields_write(const mask_fields *masks, const struct draft *draft, size_t row,
		      const struct moved_image *image);
