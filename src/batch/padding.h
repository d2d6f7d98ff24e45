/* Makes ragged lists of numbers into dense rows: each padded to the longest, or packed together. */
#pragma once

#include "batch/collator.h"
#include "order/order.h"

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
	uint64_t value; /* in the column's type */
};

/* Zeroed, it does nothing. */
struct padding {
	VEC(struct padded_column) columns;
	uint64_t multiple;
	uint64_t row_length; /* when packing */
	bool has_ids;	     /* among the columns */
};

/*
 * A list that only happens to be dense in these files is made ragged, if `pad` is for it. Fields
 * that a model takes get the types that it needs, unless `dtype` names others.
 */
int padding_init(struct padding *padding, struct dataset *dataset,
		 const struct rf_options *options);
void padding_free(struct padding *padding);

/* NULL if the column isn't padded. */
const struct padded_column *padding_find(const struct padding *padding, long column);

static inline void column_retype(struct column *column, enum rf_dtype dtype)
{
	column->is_typed |= column->field.dtype != dtype;
	column->field.dtype = dtype;
}

/* What it adds to a batch: each column's lengths, or the segments and positions. */
size_t padding_field_count(const struct padding *padding);
struct field padding_field(const struct padding *padding, const struct dataset *dataset,
			   size_t which);

/* How long a sample's value is, in a column that is still ragged. */
uint64_t ragged_length(const struct target *target, const struct layout_field *field, size_t row);

void padding_fill(uint8_t *to, const uint8_t *end, uint64_t value, size_t element);

/* Makes a field dense, in the heap. NULL if that is too small, but the field has its shape. */
uint8_t *padding_claim(struct target *target, struct layout_field *field, size_t rows,
		       uint64_t width);

/*
 * Rewrites the columns into the heap, and fills in `added`. If the heap proves too small it only
 * counts what is needed.
 */
void padding_apply(const struct padding *padding, const struct batch_indices *indices,
		   struct target *target, struct layout_field *columns,
		   const struct layout_field *added);
