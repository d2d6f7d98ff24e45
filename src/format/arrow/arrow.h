/* What an Arrow IPC file or stream says of itself. */
#pragma once

#include "format/arrow/flatbuffer.h"
#include "format/columnar/leaf.h"

#define MAX_DEPTH 64

/* How an array's buffers are read. All but the first begin with a bitmap of what isn't null. */
enum array_layout {
	ARRAY_NULL,
	ARRAY_STRUCT,
	ARRAY_FIXED_LIST, /* of `width` items */
	ARRAY_LIST,	  /* offsets of `width` bytes */
	ARRAY_LIST_VIEW,  /* the same, and sizes */
	ARRAY_BITS,
	ARRAY_FIXED,  /* values of `width` bytes */
	ARRAY_BINARY, /* offsets of `width` bytes, and bytes */
	ARRAY_VIEW,   /* views, and any number of buffers of bytes */
};

struct array_type {
	enum array_layout layout;
	uint32_t width;
};

/* Where an array is among a batch's. */
struct array_place {
	uint32_t node;
	uint32_t buffer; /* but for those that the views before it have */
	uint32_t views;
};

/* One field of the schema, at any depth. */
struct arrow_field {
	struct array_type type;
	struct array_place place;
	uint32_t depth, parent;
	bool is_decimal;
	uint32_t scale;

	/* If it has a dictionary, `type` is of that, and batches hold positions in it. */
	uint32_t position_width;
	bool has_signed_positions;
	int64_t dictionary;
};

/* A batch of rows, or of a dictionary's values. */
struct arrow_message {
	size_t metadata_at, metadata_size;
	uint64_t body, body_size;
};

struct arrow_file {
	struct columnar_file base;
	VEC(struct arrow_field) fields;
	VEC(uint32_t) leaf_fields;
	VEC(struct arrow_message) messages;
	byte_vec metadata;
};

enum message_kind {
	MESSAGE_SCHEMA = 1,
	MESSAGE_DICTIONARY,
	MESSAGE_ROWS,
};

/* Gives a Message's kind, and the table that it holds. */
static inline int64_t message_header(struct flatbuffer *buffer, size_t *header)
{
	*header = flat_table(buffer, flat_follow(buffer, 0), 2);
	return flat_number(buffer, flat_follow(buffer, 0), 1, 1, 0);
}

/* In schema.c. `version` is a MetadataVersion. */
int arrow_read_schema(struct arrow_file *file, struct flatbuffer *buffer, size_t schema,
		      int64_t version);

/* In arrays.c, for columnar_ops. */
int arrow_read_leaf(struct scanner *scanner, const struct columnar_file *base, size_t leaf,
		    struct column_writer *writer);
