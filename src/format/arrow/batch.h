/* The arrays in one message. A buffer is read, and unpacked, only if its bytes are asked for. */
#pragma once

#include "format/arrow/arrow.h"
#include "format/columnar/decompress.h"

#define fail_batch() fail(EBADMSG, "its buffers are damaged")

struct buffer {
	uint64_t offset, size; /* as it is stored */
	bool is_loaded;
	byte_vec content;
};

struct array {
	struct array_type type;
	uint64_t length, nulls;
	enum compression compression;
	VEC(struct buffer) buffers;
};

struct batch {
	const struct arrow_message *message;
	struct flatbuffer metadata;
	size_t table; /* its RecordBatch */
};

/* Bounds what all of a leaf's buffers take, since they may overlap. */
struct buffer_source {
	struct scanner *scanner;
	uint64_t allowance;
};

void array_free(struct array *array);

/* Replaces what the array was. A zeroed one is empty. */
int array_find(struct array *array, struct batch *batch, struct array_type type,
	       struct array_place place);

/* Points at `count` items of a buffer, from `first`. */
int array_read(struct array *array, struct buffer_source *source, size_t buffer, uint64_t first,
	       uint64_t count, size_t width, const uint8_t **items);
