/*
 * Turns a leaf's items, in order, into records: see record.h. An item at level 0 begins a row, and
 * any other belongs to the last list that was begun at the level before.
 */
#pragma once

#include "format/cached_copy.h"
#include "format/columnar/record.h"

/* Ends a pass that has no copy to write to, at a row that isn't one range of the file. */
#define NOT_IN_PLACE (-EXDEV)

/* Starts zeroed, but for the first three. */
struct column_writer {
	const struct leaf_type *type;
	uint64_t most_bytes;
	struct copy_writer *copy; /* NULL if rows are only to be found where they lie */

	struct column_summary summary;
	uint32_t seen_levels; /* a bit for each that `shape` has a length for */
	uint64_t spent;
	offset_vec offsets; /* with no copy */
	length_vec sizes;

	/* The row in hand, if it is a list. */
	uint32_t items[MAX_LEVELS + 1];
	bool has_nulls;
	byte_vec values;
	byte_vec nulls[MAX_LEVELS + 1];
	VEC(int64_t) lengths[MAX_LEVELS + 1];
};

void writer_free(struct column_writer *writer);

/* Whether float64 would change any of these. */
bool exceeds_float(enum rf_dtype dtype, const uint8_t *numbers, size_t count);

int writer_add_list(struct column_writer *writer, uint32_t level);
int writer_add_null(struct column_writer *writer, uint32_t level);

/* These add items at the last level. */
int writer_add_numbers(struct column_writer *writer, const uint8_t *numbers, size_t count);
int writer_add_bytes(struct column_writer *writer, const uint8_t *bytes, size_t size);
int writer_add_decimal(struct column_writer *writer, __int128 digits, uint32_t scale);

/* With no copy, it takes only these and null rows: a string, or a list of numbers. */
int writer_add_range(struct column_writer *writer, uint64_t offset, uint64_t size);

/* Ends the last row, and any copy. */
int writer_finish(struct column_writer *writer);
