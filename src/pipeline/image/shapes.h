/* Outputs whose shapes differ from sample to sample. */
#pragma once

#include "batch/draft.h"

#define DIMS_SUFFIX ".dims"

/* A ragged field, and the one that has each sample's shape. */
struct shaped {
	long values, dims;
};

static inline long add_beside(struct schema *schema, long owner, const char *suffix,
			      struct field field)
{
	return schema_add(
		schema, field_named_after(field, schema_field(schema, (size_t)owner)->name, suffix),
		FROM_SAMPLE_STEP);
}

static inline int shaped_add_dims(struct shaped *it, struct schema *schema, uint64_t ndim)
{
	it->dims = it->values < 0
			   ? it->values
			   : add_beside(schema, it->values, DIMS_SUFFIX,
					(struct field){
						.dtype = RF_INT64, .ndim = 1, .shape = { ndim } });
	return (int)MIN(it->dims, 0);
}

static inline int shaped_replace(struct shaped *it, struct schema *schema, long column,
				 enum rf_dtype dtype, uint64_t ndim)
{
	it->values = schema_replace(schema, (size_t)column,
				    (struct field){ .dtype = dtype, .ragged = true },
				    FROM_SAMPLE_STEP);
	return shaped_add_dims(it, schema, ndim);
}

static inline void *output_of(const struct draft *draft, long field, size_t row)
{
	return field == NO_FIELD ? NULL : draft_value(&draft->fields.at[field], row).data;
}

static inline void output_plan(struct draft *draft, long field, size_t row, uint64_t elements)
{
	draft->fields.at[field].slices.at[row].size =
		elements * rf_dtype_size(draft->fields.at[field].layout.dtype);
}

/* Gives the values' memory. */
static inline void *shaped_begin(const struct shaped *it, const struct draft *draft, size_t row,
				 const uint64_t *shape)
{
	memcpy(output_of(draft, it->dims, row), shape, draft->fields.at[it->dims].row_size);
	return output_of(draft, it->values, row);
}

static inline void output_reshape(struct draft *draft, long field, uint32_t ndim,
				  const uint64_t *shape)
{
	if (field == NO_FIELD ||
	    memcmp(draft->fields.at[field].layout.shape, shape, ndim * sizeof(*shape)) == 0)
		return;
	draft_set_shape(&draft->fields.at[field], ndim, shape);
	draft->has_reshaped = true;
}
