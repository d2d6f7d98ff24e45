#include "format/parquet/thrift.h"

#define MAX_DEPTH 32
#define LONG_LIST 15

enum {
	THRIFT_STOP,
	THRIFT_TRUE,
	THRIFT_FALSE,
	THRIFT_BYTE,
	THRIFT_I16,
	THRIFT_I32,
	THRIFT_I64,
	THRIFT_DOUBLE,
	THRIFT_BINARY,
	THRIFT_LIST,
	THRIFT_SET,
	THRIFT_MAP,
	THRIFT_STRUCT,
	THRIFT_UUID,
};

uint64_t cursor_fixed(struct cursor *cursor, size_t size)
{
	struct span span = cursor_take(cursor, size);
	uint64_t value = 0;

	for (size_t i = 0; i < span.size; i++)
		value |= (uint64_t)span.data[i] << 8 * i;
	return value;
}

uint64_t cursor_varint(struct cursor *cursor)
{
	uint64_t value = 0;

	for (unsigned shift = 0; shift < 64 && cursor_left(cursor); shift += 7) {
		value |= (uint64_t)(*cursor->at & 0x7f) << shift;
		if (*cursor->at++ < 0x80)
			return value;
	}
	cursor_fail(cursor);
	return 0;
}

int64_t cursor_zigzag(struct cursor *cursor)
{
	uint64_t value = cursor_varint(cursor);

	return (int64_t)(value >> 1 ^ -(value & 1));
}

static bool expect(struct cursor *cursor, bool is_so)
{
	if (!is_so)
		cursor_fail(cursor);
	return is_so;
}

bool thrift_next(struct cursor *cursor, struct thrift_field *field)
{
	uint8_t header = (uint8_t)cursor_fixed(cursor, 1);

	field->type = header & 15;
	if (field->type != THRIFT_STOP)
		field->id = header >> 4 ? field->id + (header >> 4)
					: (int16_t)cursor_zigzag(cursor);
	return field->type != THRIFT_STOP;
}

/* Every element takes at least a byte. */
static size_t begin_list(struct cursor *cursor, uint8_t *type)
{
	uint8_t header = (uint8_t)cursor_fixed(cursor, 1);
	uint64_t count = header >> 4 == LONG_LIST ? cursor_varint(cursor) : header >> 4;

	*type = header & 15;
	return expect(cursor, count <= cursor_left(cursor)) ? count : 0;
}

/* In a struct, a flag is all in its field's header. */
/* NOLINTNEXTLINE(misc-no-recursion): it goes no deeper than MAX_DEPTH */
static void skip(struct cursor *cursor, uint8_t type, bool is_field, unsigned depth)
{
	uint64_t count;

	if (!expect(cursor, depth < MAX_DEPTH && type != THRIFT_STOP && type <= THRIFT_UUID))
		return;
	if (type <= THRIFT_BYTE) {
		cursor_take(cursor, type == THRIFT_BYTE || !is_field);
	} else if (type <= THRIFT_I64) {
		cursor_varint(cursor);
	} else if (type == THRIFT_DOUBLE || type == THRIFT_UUID) {
		cursor_take(cursor, type == THRIFT_DOUBLE ? 8 : 16);
	} else if (type == THRIFT_BINARY) {
		cursor_take(cursor, cursor_varint(cursor));
	} else if (type == THRIFT_STRUCT) {
		thrift_each (field, cursor)
			skip(cursor, field.type, true, depth + 1);
	} else if (type == THRIFT_MAP) {
		count = cursor_varint(cursor);
		for (type = (uint8_t)cursor_fixed(cursor, count > 0); count && !cursor->has_failed;
		     count--) {
			skip(cursor, type >> 4, false, depth + 1);
			skip(cursor, type & 15, false, depth + 1);
		}
	} else {
		for (count = begin_list(cursor, &type); count && !cursor->has_failed; count--)
			skip(cursor, type, false, depth + 1);
	}
}

void thrift_skip(struct cursor *cursor, struct thrift_field field)
{
	skip(cursor, field.type, true, 0);
}

int64_t thrift_integer(struct cursor *cursor, struct thrift_field field)
{
	if (!expect(cursor, field.type >= THRIFT_BYTE && field.type <= THRIFT_I64))
		return 0;
	return field.type == THRIFT_BYTE ? (int8_t)cursor_fixed(cursor, 1) : cursor_zigzag(cursor);
}

uint64_t thrift_count(struct cursor *cursor, struct thrift_field field)
{
	int64_t value = thrift_integer(cursor, field);

	return expect(cursor, value >= 0 && (field.type == THRIFT_I64 || value <= INT32_MAX))
		       ? (uint64_t)value
		       : 0;
}

bool thrift_flag(struct cursor *cursor, struct thrift_field field)
{
	expect(cursor, field.type <= THRIFT_FALSE);
	return field.type == THRIFT_TRUE;
}

struct span thrift_bytes(struct cursor *cursor, struct thrift_field field)
{
	expect(cursor, field.type == THRIFT_BINARY);
	return cursor_take(cursor, cursor_varint(cursor));
}

bool thrift_struct(struct cursor *cursor, struct thrift_field field)
{
	return expect(cursor, field.type == THRIFT_STRUCT);
}

size_t thrift_structs(struct cursor *cursor, struct thrift_field field)
{
	uint8_t type = 0;
	size_t count = expect(cursor, field.type == THRIFT_LIST) ? begin_list(cursor, &type) : 0;

	return expect(cursor, !count || type == THRIFT_STRUCT) ? count : 0;
}
