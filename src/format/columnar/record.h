/*
 * A leaf as a shard. A row is one record: its values, end to end. Level 0 is the row, level 1 the
 * items of its list, and so on. If those don't follow from the values, the record is *described*:
 *
 *	values
 *	for each level from 1, a byte for each item: is it null?	if any is
 *	for each of the counted levels, an int64 for each item: its length
 *	for each level from 1, a uint32: its items
 *	a byte: is any item null?
 *
 * A described record of no bytes is a null row.
 */
#pragma once

#include "format/columnar/leaf.h"

/* In a record's size. */
#define DESCRIBED (1U << 31)

/* A shard's notes are this, then any sizes, and then the names of its classes, each with a NUL. */
struct column_notes {
	struct leaf_type type;
	uint32_t null_levels, exceeds_float; /* as in the summary */
	uint64_t sizes; /* a uint32 for each record, or none if the offsets tell them */
};

/* What a pass over the leaf found. A cached copy ends with any sizes, and then this. */
struct column_summary {
	uint64_t rows;
	uint32_t stride;	    /* of every record, or 0 if there are sizes */
	uint32_t shape[MAX_LEVELS]; /* the length of every list at a level, or 0 */
	uint16_t null_levels;	    /* a bit for each that has a null */
	uint16_t exceeds_float;	    /* it may have an integer that float64 would change */
};

/* From 1 to this, items have lengths. The row's own follows from its size. */
static inline uint32_t counted_levels(const struct leaf_type *type)
{
	return type->levels ? type->levels - (type->kind == LEAF_NUMBER) : 0;
}

/* A shard's first field is the values. */
static inline uint32_t null_field(uint32_t level)
{
	return 1 + level;
}

static inline uint32_t lengths_field(const struct leaf_type *type, uint32_t level)
{
	return null_field(type->levels) + level;
}

static inline const struct column_notes *column_notes(const struct shard *shard)
{
	return (const struct column_notes *)shard->notes.at;
}

static inline byte_vec column_classes(const struct shard *shard)
{
	size_t at = sizeof(struct column_notes) + column_notes(shard)->sizes * sizeof(uint32_t);

	return (byte_vec){ shard->notes.at + at, shard->notes.count - at };
}

int column_add_fields(const struct leaf *leaf, const struct column_summary *summary,
		      field_vec *fields);

/* For format_ops. */
void column_locate(const struct shard *shard, uint64_t record, const struct field *const *wanted,
		   struct extent *extent);
int column_parse(const struct shard *shard, struct record record, struct sink *sink);
bool column_can_parse(const struct shard *shard);
