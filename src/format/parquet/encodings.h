/* A page's levels and values, a few at a time. Damage shows as a cursor's failure. */
#pragma once

#include "format/parquet/parquet.h"

/* The most that is taken at once. */
#define BLOCK 1024

enum encoding {
	ENCODING_PLAIN = 0,
	ENCODING_PLAIN_DICTIONARY = 2,
	ENCODING_RLE = 3,
	ENCODING_DELTA_BINARY_PACKED = 5,
	ENCODING_DELTA_LENGTH_BYTE_ARRAY = 6,
	ENCODING_DELTA_BYTE_ARRAY = 7,
	ENCODING_RLE_DICTIONARY = 8,
	ENCODING_BYTE_STREAM_SPLIT = 9,
	ENCODING_ALP = 10,
};

/* Runs of one number, and of packed ones. It starts zeroed, but for the first two. */
struct runs {
	struct cursor cursor;
	uint32_t bits; /* up to 32 */
	uint64_t left; /* of this run */
	uint32_t value;
	struct span packed; /* with no data in a run of one number */
	uint64_t next_bit;
};

void runs_take(struct runs *runs, uint32_t *to, size_t count);

/* Blocks of packed differences. */
struct deltas {
	struct cursor cursor;
	uint64_t miniblocks, per_miniblock;
	uint64_t left, left_in_miniblock;
	uint64_t value, least;
	bool has_begun;
	struct cursor widths;
	uint32_t bits;
	struct span packed;
	uint64_t next_bit;
};

struct dictionary {
	byte_vec page;
	uint64_t offset; /* of that in the file, if it is stored as it is */
	uint64_t count;
	VEC(struct span) arrays; /* if it is of byte arrays */
};

/* It is kept from page to page. */
struct values {
	const struct parquet_column *column;
	const struct dictionary *dictionary;
	enum encoding encoding;
	struct cursor cursor;
	uint64_t taken;
	struct runs runs;
	struct deltas deltas, prefixes;
	byte_vec built; /* the last byte array, if it isn't in the page as it is */
};

/* Follows the filling of `page`. */
int dictionary_begin(struct dictionary *dictionary, const struct parquet_column *column,
		     uint64_t count);

/* -ENOTSUP for an encoding that it doesn't know, or that isn't for the type. */
int values_begin(struct values *values, uint64_t encoding, struct cursor cursor);

/* Of `width` bytes each. */
void values_take_numbers(struct values *values, uint8_t *to, size_t count);

/* For either kind of byte array. It lasts until the next. */
struct span values_take_bytes(struct values *values);

static inline bool values_have_failed(const struct values *values)
{
	return values->cursor.has_failed || values->runs.cursor.has_failed ||
	       values->deltas.cursor.has_failed || values->prefixes.cursor.has_failed;
}
