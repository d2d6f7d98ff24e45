/*
 * Arrow's metadata. A table or a vector's item is a position, and 0 is none. A read that goes
 * wrong gives zeroes and marks the buffer, so that it need be checked only once.
 */
#pragma once

#include "base/util.h"

struct flatbuffer {
	const uint8_t *data;
	size_t size;
	bool has_failed;
};

struct flat_vector {
	size_t at, count;
};

/* A signed number of 1, 2, 4 or 8 bytes. */
int64_t flat_load(struct flatbuffer *buffer, size_t at, size_t size);

/* What the offset at a position points to. That at 0 is the root table. */
size_t flat_follow(struct flatbuffer *buffer, size_t at);

/* A table's fields go by their order in the schema. */
int64_t flat_number(struct flatbuffer *buffer, size_t table, unsigned field, size_t size,
		    int64_t otherwise);
size_t flat_table(struct flatbuffer *buffer, size_t table, unsigned field);

/* All of its items lie within the buffer. A string is one of bytes. */
struct flat_vector flat_vector(struct flatbuffer *buffer, size_t table, unsigned field,
			       size_t item_size);
