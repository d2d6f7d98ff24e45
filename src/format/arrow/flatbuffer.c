#include "format/arrow/flatbuffer.h"

int64_t flat_load(struct flatbuffer *buffer, size_t at, size_t size)
{
	unsigned spare_bits = 64 - 8 * (unsigned)size;
	uint64_t value = 0;

	if (range_fits(at, size, buffer->size))
		memcpy(&value, buffer->data + at, size);
	else
		buffer->has_failed = true;
	return (int64_t)(value << spare_bits) >> spare_bits;
}

size_t flat_follow(struct flatbuffer *buffer, size_t at)
{
	return at + (uint32_t)flat_load(buffer, at, 4);
}

static size_t find_field(struct flatbuffer *buffer, size_t table, unsigned field)
{
	size_t list = table ? table - (size_t)flat_load(buffer, table, 4) : 0;
	size_t entry = 4 + (size_t)2 * field, offset;

	if (!table || entry >= (uint16_t)flat_load(buffer, list, 2))
		return 0;
	offset = (uint16_t)flat_load(buffer, list + entry, 2);
	return offset ? table + offset : 0;
}

int64_t flat_number(struct flatbuffer *buffer, size_t table, unsigned field, size_t size,
		    int64_t otherwise)
{
	size_t at = find_field(buffer, table, field);

	return at ? flat_load(buffer, at, size) : otherwise;
}

size_t flat_table(struct flatbuffer *buffer, size_t table, unsigned field)
{
	size_t at = find_field(buffer, table, field);

	return at ? flat_follow(buffer, at) : 0;
}

struct flat_vector flat_vector(struct flatbuffer *buffer, size_t table, unsigned field,
			       size_t item_size)
{
	size_t at = flat_table(buffer, table, field);
	size_t count = at ? (uint32_t)flat_load(buffer, at, 4) : 0;

	if (count && range_fits(at + 4, count * item_size, buffer->size))
		return (struct flat_vector){ at + 4, count };
	buffer->has_failed |= count > 0;
	return (struct flat_vector){ 0 };
}
