/* Shards of one format, end to end, and the fields that describe them all. */
#pragma once

#include "dataset/sources/source.h"
#include "format/format.h"

struct table {
	char name[SOURCE_NAME_MAX]; /* from NAME=PATH, or "" */
	const char *part;	    /* of the files of the first table with that name, or NULL */
	const struct format_ops *format;
	VEC(struct shard) shards;    /* none is empty */
	field_vec fields;	     /* as the format names them, merged over the shards */
	const struct field **wanted; /* for each of those, its column, or NULL */
	string_vec classes;	     /* what the labels of sample files stand for */
	uint64_t samples;
	uint32_t sources, last_spec; /* as the user listed them */
	bool has_variants;	     /* some shard's variant isn't 0 */
	bool is_listed;	  /* the user named some of its files, and so chose their order */
	bool has_windows; /* seq_len has cut it */
	bool is_array;	  /* every record is the value of the one field */
};

typedef VEC(struct table) table_vec;

/* Takes the shard, which isn't empty. Messages don't name its file. */
int table_add(struct table *table, struct shard *shard);
void table_free(struct table *table);

static inline const struct shard *table_shard(const struct table *table, uint64_t sample)
{
	const struct shard *low = table->shards.at;

	for (size_t count = table->shards.count; count > 1; count -= count / 2)
		low += low[count / 2].first <= sample ? count / 2 : 0;
	return low;
}
