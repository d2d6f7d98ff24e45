/* A batch in the making. Its values may lie anywhere until it is collated. */
#pragma once

#include "base/arena.h"
#include "batch/layout.h"
#include "batch/schema.h"
#include "order/order.h"

struct slice {
	uint8_t *data; /* NULL for a long value that is left in its file */
	uint64_t size;
};

struct draft_field {
	struct layout_field layout; /* with its shape in this batch */
	bool is_ragged;
	size_t rows;
	uint64_t row_size; /* if it is dense */
	uint8_t *data;
	VEC(struct slice) slices; /* if it is ragged, one for each row */
	VEC(uint64_t) notes; /* for the step that makes it, or where unread values are; they start
				empty */
};

/*
 * A row is one of the samples, but in the outputs of a batch step when they are packed. The arrays
 * are kept for the next batch. A zeroed one needs only its schema and seed.
 */
struct draft {
	const struct schema *schema;
	uint64_t seed;

	struct batch_indices indices;
	uint64_t epoch;
	bool has_repeats;	/* so a sample's randomness goes by its position too */
	byte_vec substitutions; /* for each row, how many samples were tried before this one */
	byte_vec notes;		/* see struct layout_header */
	uint64_t record_bytes;

	VEC(struct draft_field) fields; /* one for each of the schema's entries */
	bool has_reshaped;		/* a sample step, for all rows of an output */
	struct arena scratch;

	/* The part of the batch's memory that ragged values may stay in. It can grow to `room`. */
	struct slice records;
	uint64_t room;
	uint64_t records_at, tail_at, notes_at;
};

void draft_free(struct draft *draft);

/* Starts on the samples in `indices`, none of which is a substitute yet. */
int draft_begin(struct draft *draft);

/* Empties the fields. */
int draft_clear(struct draft *draft);

static inline size_t draft_samples(const struct draft *draft)
{
	return draft->indices.samples.count;
}

static inline size_t draft_batch_rows(const struct draft *draft)
{
	return draft->indices.row_ends.count ?: draft_samples(draft);
}

static inline struct slice draft_value(const struct draft_field *field, size_t row)
{
	return field->is_ragged
		       ? field->slices.at[row]
		       : (struct slice){ field->data + row * field->row_size, field->row_size };
}

static inline uint64_t draft_value_length(const struct draft_field *field, size_t row)
{
	return draft_value(field, row).size / rf_dtype_size(field->layout.dtype);
}

/* Memory for a ragged value that isn't in its record as it is. NULL if there is none. */
static inline uint8_t *draft_take(struct draft *draft, size_t column, uint64_t size,
				  uint64_t alignment)
{
	uint64_t at = align_up(draft->records.size, alignment);

	if (!draft->schema->entries.at[column].is_delivered || !range_fits(at, size, draft->room))
		return arena_take(&draft->scratch, size, alignment);
	draft->records.size = at + size;
	return draft->records.data + at;
}

/* Rows that have no note yet get 0. */
int draft_note(struct draft_field *field, size_t row, uint64_t note);

/* For a dense output whose shape the schema leaves open. */
void draft_set_shape(struct draft_field *field, uint32_t ndim, const uint64_t *shape);

/* Whether a row is only there to fill the batch, or in a damaged sample's place. */
static inline bool draft_row_is_filler(const struct draft *draft, size_t row)
{
	return row >= draft->indices.real || draft->substitutions.at[row];
}

/* The numbers are part of the order. */
enum key_use {
	KEY_FOR_OPS = 0,
	KEY_FOR_PLUGIN = 1,
	KEY_FOR_USER = 2,
	KEY_FOR_BATCH = 3,
};

/* A row's random bits. */
uint64_t draft_key(const struct draft *draft, size_t row, enum key_use use);

/* Puts the sample, and its file and record in a table, before the last error. */
int draft_fail_at(const struct draft *draft, uint32_t table, size_t row, int err);
