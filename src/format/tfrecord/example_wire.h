/* Protobuf's wire format: a message is a run of items, each a tag and a value. */
#pragma once

#include "base/error.h"

enum wire_type {
	WIRE_VARINT = 0,
	WIRE_FIXED64 = 1,
	WIRE_BYTES = 2,
	WIRE_FIXED32 = 5,
};

struct wire {
	const uint8_t *at, *end;
};

struct wire_item {
	uint64_t number;
	enum wire_type type;
	struct wire value; /* of any type, still encoded */
};

static inline size_t wire_size(struct wire wire)
{
	return (size_t)(wire.end - wire.at);
}

static inline bool wire_take_varint(struct wire *wire, uint64_t *value)
{
	*value = 0;
	for (unsigned shift = 0; shift < 64 && wire->at < wire->end; shift += 7) {
		uint8_t byte = *wire->at++;

		*value |= (uint64_t)(byte & 0x7f) << shift;
		if (byte < 0x80)
			return true;
	}
	return false;
}

/* False if the item is malformed, or there is none. */
static inline bool wire_take_item(struct wire *wire, struct wire_item *item)
{
	uint64_t tag, size;

	if (!wire_take_varint(wire, &tag) || tag < 8)
		return false;
	item->number = tag >> 3;
	item->type = tag & 7;
	item->value.at = wire->at;
	switch (item->type) {
	case WIRE_VARINT:
		if (!wire_take_varint(wire, &size))
			return false;
		item->value.end = wire->at;
		return true;
	case WIRE_BYTES:
		if (!wire_take_varint(wire, &size))
			return false;
		break;
	case WIRE_FIXED64:
		size = 8;
		break;
	case WIRE_FIXED32:
		size = 4;
		break;
	default:
		return false;
	}
	if (size > wire_size(*wire))
		return false;
	item->value = (struct wire){ wire->at, wire->at + size };
	wire->at += size;
	return true;
}

static inline int fail_malformed(void)
{
	return fail(EBADMSG, "it isn't a well-formed tf.train.Example (record_header=none delivers "
			     "payloads as they are)");
}

/* Takes the next item numbered up to `most`, passing over later additions. 0 at the end. */
static inline int take_known(struct wire *message, uint64_t most, struct wire_item *item)
{
	while (message->at < message->end) {
		if (!wire_take_item(message, item))
			return fail_malformed();
		if (item->number <= most)
			return 1;
	}
	return 0;
}

/* The same, where every known item is a message or a string. */
static inline int take_nested(struct wire *message, uint64_t most, struct wire_item *item)
{
	int found = take_known(message, most, item);

	return found > 0 && item->type != WIRE_BYTES ? fail_malformed() : found;
}
