/* From the tree of fields to leaves. Tables' fields go by their order in Schema.fbs. */
#include "format/arrow/arrow.h"
#include "format/columnar/huggingface.h"

/* Children may be shared, so a small schema could describe any number of them. */
#define MAX_NODES (8 * MAX_FIELDS)

#define UNIONS_WITHOUT_BITMAP 4

#define fail_schema() fail(EBADMSG, "its schema is damaged")

enum type {
	TYPE_NULL = 1,
	TYPE_INT,
	TYPE_FLOAT,
	TYPE_BINARY,
	TYPE_UTF8,
	TYPE_BOOL,
	TYPE_DECIMAL,
	TYPE_DATE,
	TYPE_TIME,
	TYPE_TIMESTAMP,
	TYPE_INTERVAL,
	TYPE_LIST,
	TYPE_STRUCT,
	TYPE_UNION,
	TYPE_FIXED_BINARY,
	TYPE_FIXED_LIST,
	TYPE_MAP,
	TYPE_DURATION,
	TYPE_LARGE_BINARY,
	TYPE_LARGE_UTF8,
	TYPE_LARGE_LIST,
	TYPE_RUN_END,
	TYPE_BINARY_VIEW,
	TYPE_UTF8_VIEW,
	TYPE_LIST_VIEW,
	TYPE_LARGE_LIST_VIEW,
};

static const struct type_facts {
	struct array_type array;
	uint32_t buffers;
	enum leaf_kind kind;
	const char *refusal;
} types[] = {
	[TYPE_NULL] = { { ARRAY_NULL } },
	[TYPE_INT] = { { ARRAY_FIXED }, 2 },
	[TYPE_FLOAT] = { { ARRAY_FIXED }, 2 },
	[TYPE_BINARY] = { { ARRAY_BINARY, 4 }, 3, LEAF_BYTES },
	[TYPE_UTF8] = { { ARRAY_BINARY, 4 }, 3, LEAF_TEXT },
	[TYPE_BOOL] = { { ARRAY_BITS }, 2 },
	[TYPE_DECIMAL] = { { ARRAY_FIXED }, 2 },
	[TYPE_DATE] = { { ARRAY_FIXED }, 2 },
	[TYPE_TIME] = { { ARRAY_FIXED }, 2 },
	[TYPE_TIMESTAMP] = { { ARRAY_FIXED }, 2 },
	[TYPE_INTERVAL] = { { ARRAY_FIXED }, 2, .refusal = "it is an interval" },
	[TYPE_LIST] = { { ARRAY_LIST, 4 }, 2 },
	[TYPE_STRUCT] = { { ARRAY_STRUCT }, 1 },
	[TYPE_UNION] = { { ARRAY_NULL }, 1, .refusal = "it is a union" },
	[TYPE_FIXED_BINARY] = { { ARRAY_FIXED }, 2, LEAF_BYTES },
	[TYPE_FIXED_LIST] = { { ARRAY_FIXED_LIST }, 1 },
	[TYPE_MAP] = { { ARRAY_LIST, 4 }, 2 },
	[TYPE_DURATION] = { { ARRAY_FIXED }, 2 },
	[TYPE_LARGE_BINARY] = { { ARRAY_BINARY, 8 }, 3, LEAF_BYTES },
	[TYPE_LARGE_UTF8] = { { ARRAY_BINARY, 8 }, 3, LEAF_TEXT },
	[TYPE_LARGE_LIST] = { { ARRAY_LIST, 8 }, 2 },
	[TYPE_RUN_END] = { { ARRAY_NULL }, .refusal = "it is run-end encoded" },
	[TYPE_BINARY_VIEW] = { { ARRAY_VIEW }, 2, LEAF_BYTES },
	[TYPE_UTF8_VIEW] = { { ARRAY_VIEW }, 2, LEAF_TEXT },
	[TYPE_LIST_VIEW] = { { ARRAY_LIST_VIEW, 4 }, 3 },
	[TYPE_LARGE_LIST_VIEW] = { { ARRAY_LIST_VIEW, 8 }, 3 },
};

struct walk {
	struct arrow_file *file;
	struct flatbuffer *buffer;
	int64_t version;
	struct array_place next;
};

static enum rf_dtype integer_dtype(struct flatbuffer *buffer, int64_t bits, bool is_signed)
{
	buffer->has_failed |= bits != 8 && bits != 16 && bits != 32 && bits != 64;
	return (bits == 8    ? RF_UINT8
		: bits == 16 ? RF_UINT16
		: bits == 32 ? RF_UINT32
			     : RF_UINT64) +
	       is_signed;
}

static void be_time(struct flatbuffer *buffer, int64_t type, size_t details, struct leaf_type *leaf)
{
	static const char units[][sizeof(leaf->unit)] = { "s", "ms", "us", "ns" };
	uint64_t unit = (uint64_t)flat_number(buffer, details, 0, 2, type != TYPE_TIMESTAMP);
	bool is_days = type == TYPE_DATE && !unit;

	buffer->has_failed |= unit >= ARRAY_SIZE(units);
	snprintf(leaf->unit, sizeof(leaf->unit), "%s",
		 is_days ? "D" : units[unit % ARRAY_SIZE(units)]);
	leaf->dtype = is_days || (type == TYPE_TIME && flat_number(buffer, details, 1, 4, 32) == 32)
			      ? RF_INT32
			      : RF_INT64;
}

static void read_type(struct flatbuffer *buffer, int64_t type, size_t details,
		      struct arrow_field *field, struct leaf *leaf)
{
	field->type = types[type].array;
	leaf->type.kind = (uint8_t)types[type].kind;
	leaf->refusal = types[type].refusal ?: leaf->refusal;
	if (type == TYPE_FIXED_BINARY || type == TYPE_FIXED_LIST) {
		field->type.width = (uint32_t)flat_number(buffer, details, 0, 4, 0);
		buffer->has_failed |= field->type.width > INT32_MAX;
	} else if (type == TYPE_DECIMAL) {
		int64_t scale = flat_number(buffer, details, 1, 4, 0);

		leaf_be_decimal(leaf, flat_number(buffer, details, 0, 4, 0), scale);
		field->is_decimal = true;
		field->scale = (uint32_t)scale;
		field->type.width = (uint32_t)flat_number(buffer, details, 2, 4, 128) / 8;
		buffer->has_failed |= !field->type.width || field->type.width > 32;
	} else if (type == TYPE_NULL) {
		leaf->type.dtype = RF_INT32;
		leaf->type.is_untyped = true;
	} else if (type == TYPE_INT) {
		leaf->type.dtype = (uint8_t)integer_dtype(buffer,
							  flat_number(buffer, details, 0, 4, 0),
							  flat_number(buffer, details, 1, 1, 0));
	} else if (type == TYPE_FLOAT) {
		leaf->type.dtype = RF_FLOAT16 + (uint16_t)flat_number(buffer, details, 0, 2, 0) % 3;
	} else if ((type >= TYPE_DATE && type <= TYPE_TIMESTAMP) || type == TYPE_DURATION) {
		be_time(buffer, type, details, &leaf->type);
	}
	if (field->type.layout == ARRAY_FIXED && leaf->type.kind == LEAF_NUMBER)
		field->type.width = (uint32_t)rf_dtype_size(leaf->type.dtype);
}

static void read_dictionary(struct flatbuffer *buffer, size_t encoding, struct arrow_field *field)
{
	size_t integer = flat_table(buffer, encoding, 1);

	field->dictionary = flat_number(buffer, encoding, 0, 8, 0);
	field->has_signed_positions = !integer || flat_number(buffer, integer, 1, 1, 0);
	field->position_width = (uint32_t)rf_dtype_size(
		integer_dtype(buffer, flat_number(buffer, integer, 0, 4, 32), false));
}

static void take_place(struct walk *walk, struct arrow_field *field, int64_t type, size_t details)
{
	field->place = walk->next;
	walk->next.node++;
	walk->next.buffer += field->position_width ? 2 : types[type].buffers;
	walk->next.views += !field->position_width && field->type.layout == ARRAY_VIEW;
	if (!field->position_width && type == TYPE_UNION)
		walk->next.buffer += (flat_number(walk->buffer, details, 0, 2, 0) != 0) +
				     (walk->version < UNIONS_WITHOUT_BITMAP);
}

/* `leaf` is as its parents have left it. One that is refused stands for all below it. */
/* NOLINTNEXTLINE(misc-no-recursion): it goes no deeper than MAX_DEPTH */
static int visit(struct walk *walk, size_t table, struct arrow_field field, struct leaf leaf,
		 bool is_member)
{
	struct flatbuffer *buffer = walk->buffer;
	struct arrow_file *file = walk->file;
	struct flat_vector name = flat_vector(buffer, table, 0, 1);
	struct flat_vector children = flat_vector(buffer, table, 5, 4);
	int64_t type = flat_number(buffer, table, 2, 1, 0);
	size_t details = flat_table(buffer, table, 3), encoding = flat_table(buffer, table, 4);
	uint32_t own = (uint32_t)file->fields.count;
	bool was_refused = leaf.refusal, is_list, is_nested;
	int err;

	if (buffer->has_failed || type < TYPE_NULL || field.depth == MAX_DEPTH || own == MAX_NODES)
		return fail_schema();
	if ((size_t)type >= ARRAY_SIZE(types))
		return fail(ENOTSUP, "it has a column of type %ld, which is unknown", type);
	if (is_member)
		leaf_descend(&leaf, buffer->data + name.at, name.count);
	read_type(buffer, type, details, &field, &leaf);
	is_list = field.type.layout >= ARRAY_FIXED_LIST && field.type.layout <= ARRAY_LIST_VIEW;
	is_nested = is_list || type == TYPE_STRUCT;
	if (is_list)
		leaf_enter_list(&leaf);
	if (encoding)
		read_dictionary(buffer, encoding, &field);
	if (encoding && is_nested)
		leaf.refusal = "it is a dictionary of lists or structs";
	if (is_list ? children.count != 1 : !is_nested && !leaf.refusal && children.count)
		return fail_schema();
	take_place(walk, &field, type, details);
	err = vec_push(&file->fields, field);
	if (err == 0 && !was_refused && (leaf.refusal || !is_nested))
		err = leaves_add(&file->base, &leaf) ?: vec_push(&file->leaf_fields, own);
	for (size_t i = 0; err == 0 && !encoding && i < children.count; i++)
		err = visit(walk, flat_follow(buffer, children.at + 4 * i),
			    (struct arrow_field){ .depth = field.depth + 1, .parent = own }, leaf,
			    !is_list);
	return err;
}

int arrow_read_schema(struct arrow_file *file, struct flatbuffer *buffer, size_t schema,
		      int64_t version)
{
	struct flat_vector fields = flat_vector(buffer, schema, 1, 4);
	struct flat_vector metadata = flat_vector(buffer, schema, 2, 4);
	struct walk walk = { file, buffer, version };
	int err = 0;

	if (flat_number(buffer, schema, 0, 2, 0))
		return fail(ENOTSUP, "it was written on a big-endian machine");
	for (size_t i = 0; err == 0 && i < fields.count; i++)
		err = visit(&walk, flat_follow(buffer, fields.at + 4 * i),
			    (struct arrow_field){ 0 }, (struct leaf){ 0 }, true);
	for (size_t i = 0; err == 0 && i < metadata.count; i++) {
		size_t pair = flat_follow(buffer, metadata.at + 4 * i);
		struct flat_vector key = flat_vector(buffer, pair, 0, 1);
		struct flat_vector value = flat_vector(buffer, pair, 1, 1);

		err = huggingface_take_metadata(&file->base, buffer->data + key.at, key.count,
						buffer->data + value.at, value.count);
	}
	return err == 0 && (!schema || buffer->has_failed) ? fail_schema() : err;
}
