/* An MDS column: the fields that its encoding gives, and how to find them in its bytes. */
#pragma once

#include "format/format.h"

enum column_kind {
	COLUMN_PLAIN,	    /* the bytes are the value */
	COLUMN_TEXT,	    /* which may spell a number */
	COLUMN_ARRAY,	    /* a shape, then elements */
	COLUMN_TYPED_ARRAY, /* a type, a shape, then elements */
	COLUMN_PIXELS,
	COLUMN_BARE_LIST, /* a count, sizes, then items */
	COLUMN_LIST,	  /* the same, after a reserved word */
	COLUMN_PIXELS_LIST,
};

/* A shard's notes are an array of these, so index files hold them. */
struct mds_column {
	uint32_t kind;
	uint32_t dtype; /* of what is stored */
	uint32_t size;	/* or 0 if each record gives it */
	uint32_t field; /* the first of its fields */
};

/* Appends the column to the shard's notes, and its fields to the shard's. */
int mds_column_add(struct shard *shard, const char *name, const char *encoding, uint32_t size);

/* Whether a column from an index has a type, and the shard the fields that it fills. */
bool mds_column_is_sound(const struct shard *shard, const struct mds_column *column);

/* The type that a COLUMN_TYPED_ARRAY's first byte stands for. */
bool mds_array_dtype(uint8_t code, enum rf_dtype *dtype);

int mds_column_put(const struct shard *shard, const struct mds_column *column, uint8_t *data,
		   uint64_t size, struct sink *sink);
