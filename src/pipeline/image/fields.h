/* Finds the columns that hold images. */
#pragma once

#include "batch/draft.h"
#include "op/lazy/input.h"

struct image_field {
	VEC(uint32_t) columns;	   /* each sample's image is in one; a result replaces the first */
	struct image_input layout; /* of raw pixels, or zeroed */
};

/*
 * In any case. The name of a joined folder stands for its files, which take that name, and its
 * labels are then left out if it has no classes. NO_FIELD if there is none.
 */
long column_find(struct schema *schema, const char *name);
long column_need(struct schema *schema, const char *option, const char *name);

/* Only the first of several files that lie end to end would be decoded. */
int column_check_is_single(const struct dataset *dataset, uint32_t number, const char *kind);

bool column_holds_images(const struct schema *schema, long column);

/* With no name, the obvious one. */
int image_field_find(struct image_field *it, struct schema *schema, const char *name);
int image_field_read(const struct image_field *it, const struct draft *draft, size_t row,
		     struct image_input *input);
