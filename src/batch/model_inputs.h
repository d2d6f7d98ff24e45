/* What Hugging Face's models take besides padded or packed tokens: targets, a mask and positions.
 */
#pragma once

#include "batch/padding.h"

#define NO_COLUMN (-1)

/* Zeroed, it does nothing. */
struct model_inputs {
	bool applies;
	uint64_t row_length;		     /* when packing */
	long ids, mask, positions, segments; /* stored columns, or NO_COLUMN */
	long labels;			     /* likewise, if they can be marked as no target */
	long label;			     /* a stored class or score, to be given as `labels` */
	bool makes_labels, makes_mask;
	int64_t ignored;      /* the label that is no target */
	size_t first_field;   /* of those that it adds, among a batch's */
	size_t lengths_field; /* that of the padded ids */
};

/* Appends the fields that it will make to `added`, which follow the columns in a batch. */
int model_inputs_init(struct model_inputs *inputs, const struct padding *padding,
		      struct dataset *dataset, field_vec *added);

/* A packed batch leaves out stored fields that would let its documents see each other. */
bool model_inputs_hide(const struct model_inputs *inputs, size_t field);

/* -EBADMSG if a document that is about to be packed has been padded already. */
int model_inputs_check(const struct model_inputs *inputs, const struct target *target, size_t row);

/*
 * Follows padding_apply(), and likewise only counts if the heap is too small. `substitutions` is
 * NULL unless samples that stand in for others are to have no targets.
 */
void model_inputs_apply(const struct model_inputs *inputs, const struct batch_indices *indices,
			const uint8_t *substitutions, struct target *target,
			struct layout_field *fields);
