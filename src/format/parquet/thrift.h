/*
 * Thrift's compact protocol, and the bytes of pages. A read that goes wrong gives zeroes and
 * marks the cursor, so that it need be checked only once.
 */
#pragma once

#include "base/util.h"

struct cursor {
	const uint8_t *at, *end;
	bool has_failed;
};

struct span {
	const uint8_t *data;
	size_t size;
};

static inline size_t cursor_left(const struct cursor *cursor)
{
	return (size_t)(cursor->end - cursor->at);
}

static inline void cursor_fail(struct cursor *cursor)
{
	cursor->at = cursor->end;
	cursor->has_failed = true;
}

static inline struct span cursor_take(struct cursor *cursor, uint64_t size)
{
	if (size > cursor_left(cursor)) {
		cursor_fail(cursor);
		size = 0;
	}
	cursor->at += size;
	return (struct span){ cursor->at - size, size };
}

/* Moves past that many bytes, and gives a cursor over them. */
static inline struct cursor cursor_split(struct cursor *cursor, uint64_t size)
{
	struct span span = cursor_take(cursor, size);

	return (struct cursor){ span.data, span.data + span.size, cursor->has_failed };
}

/* Little-endian, of up to 8 bytes. */
uint64_t cursor_fixed(struct cursor *cursor, size_t size);
uint64_t cursor_varint(struct cursor *cursor);
int64_t cursor_zigzag(struct cursor *cursor);

struct thrift_field {
	int64_t id;
	uint8_t type;
};

/* Goes through a struct. The body must read or skip each field's value. */
#define thrift_each(field, cursor) \
	for (struct thrift_field field = { 0 }; thrift_next(cursor, &(field));)

bool thrift_next(struct cursor *cursor, struct thrift_field *field);
void thrift_skip(struct cursor *cursor, struct thrift_field field);

int64_t thrift_integer(struct cursor *cursor, struct thrift_field field);
uint64_t thrift_count(struct cursor *cursor, struct thrift_field field); /* isn't negative */
bool thrift_flag(struct cursor *cursor, struct thrift_field field);
struct span thrift_bytes(struct cursor *cursor, struct thrift_field field);

/* Whether a struct follows, and how many do in a list. */
bool thrift_struct(struct cursor *cursor, struct thrift_field field);
size_t thrift_structs(struct cursor *cursor, struct thrift_field field);
