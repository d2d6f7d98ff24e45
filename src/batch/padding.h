/* Makes ragged lists of numbers into dense rows: each padded to the longest, or packed together. */
#pragma once

#include "batch/step.h"

#define SEGMENTS_FIELD "segment_ids"
#define POSITIONS_FIELD "positions"
#define LENGTH_SUFFIX ".length"

/* Hugging Face's names, and the label that torch's losses leave out. */
#define IDS_FIELD "input_ids"
#define MASK_FIELD "attention_mask"
#define LABELS_FIELD "labels"
#define IGNORED_LABEL (-100)

struct padded_column {
	uint32_t column;
	uint64_t value;	      /* in the column's type */
	long output, lengths; /* there are no lengths when packing */
};

struct padding {
	VEC(struct padded_column) columns;
	uint64_t multiple;
	uint64_t row_length;	  /* when packing */
	bool has_ids;		  /* among the columns */
	long segments, positions; /* the outputs that packing adds */
};

/*
 * A list that only happens to be dense in these files is made ragged, if `pad` is for it. Fields
 * that a model takes get the types that it needs, unless `dtype` names others. Returns 0 if
 * nothing is to be padded.
 */
int padding_bind(struct padding *padding, struct schema *schema, const struct rf_options *options);

/* NULL if the column isn't padded. */
const struct padded_column *padding_find(const struct padding *padding, long column);

static inline void column_retype(struct column *column, enum rf_dtype dtype)
{
	column->is_typed |= column->field.dtype != dtype;
	column->field.dtype = dtype;
}

void padding_fill(uint8_t *to, const uint8_t *end, uint64_t value, size_t element);

/* -EBADMSG if a row that is to be packed isn't as long as the order takes it to be. */
int padding_check(const struct padding *padding, const struct draft *draft, size_t row);
void padding_plan(const struct padding *padding, struct draft *draft);
void padding_run(const struct padding *padding, const struct draft *draft);
