/* What a Parquet file's footer says. The numbers in enums are the format's own. */
#pragma once

#include "format/cached_copy.h"
#include "format/columnar/leaf.h"
#include "format/parquet/thrift.h"

enum physical_type {
	PHYSICAL_BOOLEAN,
	PHYSICAL_INT32,
	PHYSICAL_INT64,
	PHYSICAL_INT96,
	PHYSICAL_FLOAT,
	PHYSICAL_DOUBLE,
	PHYSICAL_BYTE_ARRAY,
	PHYSICAL_FIXED_BYTES,
};

/* One for each leaf. */
struct parquet_column {
	enum physical_type physical;
	uint32_t width; /* of a value, or 0 for a byte array. A boolean is unpacked to 1 */
	bool is_decimal;
	uint32_t scale;

	/* Definition levels: from which each level of lists has an item, and a value is there. */
	uint8_t has_item[MAX_LEVELS + 1];
	uint8_t has_value;
};

/* One leaf's pages in one row group. */
struct column_chunk {
	uint64_t offset;
	uint64_t values; /* and nulls, and empty lists */
	uint64_t codec;
	uint64_t size, stored_size;
	bool has_dictionary;

	/* From its statistics. */
	uint64_t unencoded_size; /* of its strings, or 0 */
	uint64_t nulls;
	uint64_t bounds[2];   /* if they take 8 bytes */
	uint8_t bounds_known; /* a bit for each */
	bool knows_nulls;
};

struct parquet_file {
	struct columnar_file base;
	VEC(struct parquet_column) columns;
	VEC(uint64_t) group_rows;
	VEC(struct column_chunk) chunks; /* by row group, then leaf */
};

/* In schema.c. The footer's list of `count` elements follows. */
int parquet_read_schema(struct parquet_file *file, struct cursor *footer, size_t count);

/* In pages.c, for columnar_ops. */
int parquet_read_leaf(struct scanner *scanner, const struct columnar_file *base, size_t leaf,
		      struct column_writer *writer);
int parquet_read_chunk(struct scanner *scanner, const struct parquet_column *column,
		       const struct column_chunk *chunk, uint64_t rows,
		       struct column_writer *writer);

/* In groups.c: one for columnar_ops, and a copy_fill whose context is the fetcher's remote_item. */
int parquet_list_groups(const struct columnar_file *base, size_t leaf, uint64_t file_size,
			group_vec *groups, struct column_summary *summary);
int parquet_decode_group(struct scanner *scanner, struct copy_writer *copy, void *context);
