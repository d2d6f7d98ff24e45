/* One source file's records. */
#pragma once

#include "format/field.h"
#include "io/file.h"

#define RECORD_MAX (2 * GIB - MIB)

typedef VEC(uint64_t) offset_vec;
typedef VEC(uint32_t) length_vec;
typedef VEC(struct row_group) group_vec;

struct shard {
	/*
	 * What opening finds, and the index keeps. Record i runs from offsets[i] to offsets[i + 1],
	 * and may take in bytes that its format passes over. With no offsets, records are `stride`
	 * bytes each, from `start`. A vector with no capacity lies in a mapped index.
	 */
	const struct format_ops *format;
	uint64_t count;
	uint64_t start, stride;
	offset_vec offsets;
	field_vec fields;
	uint32_t variant;   /* the format's own note on how to parse */
	byte_vec notes;	    /* and any more that it needs, aligned to 8 */
	bool sampled;	    /* the fields come from only some of a tar's samples */
	length_vec lengths; /* of one field in each record, if they are wanted: see lengths.h */
	uint32_t length_field;
	group_vec groups; /* of a file that has row groups, and of its leaves behind a URL */

	/* What the dataset adds. */
	const char *path;
	uint32_t file; /* that holds the content, from `base` */
	uint64_t base;
	uint64_t stored_size;  /* of its source */
	bool is_compressed;    /* as a whole */
	unsigned store;	       /* that reads that file */
	uint32_t source;       /* which of the table's sources, as the user listed them */
	uint64_t first;	       /* the index of its first sample */
	uint64_t length;       /* of a record with no offsets; windows differ from their stride */
	uint32_t *renumbering; /* from its fields to the table's; NULL if they agree */
	uint32_t *relabelling; /* from its classes to the table's */
};

void shard_free(struct shard *shard);

static inline uint64_t shard_offset(const struct shard *shard, uint64_t record)
{
	return shard->offsets.at ? shard->offsets.at[record]
				 : shard->start + record * shard->stride;
}

/* Its records are read through their row groups: see columnar/groups.h. */
static inline bool shard_is_grouped(const struct shard *shard)
{
	return shard->groups.count && shard->fields.count;
}

static inline const struct row_group *shard_group(const struct shard *shard, uint64_t record)
{
	const struct row_group *low = shard->groups.at;

	for (size_t count = shard->groups.count; count > 1; count -= count / 2)
		low += low[count / 2].first_row <= record ? count / 2 : 0;
	return low;
}

/* The number that a sink knows one of the shard's own fields by. */
static inline uint32_t shard_field(const struct shard *shard, uint32_t field)
{
	return shard->renumbering ? shard->renumbering[field] : field;
}

/* The `nth` of `picks` records that are spread evenly from the first of `count` to the last. */
static inline uint64_t spread_pick(uint64_t nth, uint64_t picks, uint64_t count)
{
	return !nth || picks == count ? nth : (count - 1) * nth / (picks - 1);
}
