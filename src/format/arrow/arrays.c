/* From the arrays on the way to a leaf, batch by batch, to a writer's items. */
#include "base/cleanup.h"
#include "format/arrow/batch.h"
#include "format/columnar/writer.h"

#define VIEW_SIZE 16
#define LONGEST_INLINE 12
#define ROWS_AT_ONCE 4096

enum {
	BITMAP,
	VALUES, /* or offsets, views or positions */
	BYTES,	/* or a list view's sizes */
};

struct leaf_reader {
	struct buffer_source source;
	struct column_writer *writer;
	const struct arrow_field *fields, *field;
	struct array arrays[MAX_DEPTH], *last;
	VEC(struct array) dictionary; /* its first batch, and any that add to it */
	VEC(uint64_t) dictionary_ends;
};

struct range {
	uint64_t first, count;
};

static void forget_dictionary(struct leaf_reader *reader)
{
	vec_each (array, &reader->dictionary)
		array_free(array);
	vec_free(&reader->dictionary);
	vec_free(&reader->dictionary_ends);
}

static void leaf_reader_free(struct leaf_reader *reader)
{
	for (size_t i = 0; i < MAX_DEPTH; i++)
		array_free(&reader->arrays[i]);
	forget_dictionary(reader);
}

static int read_number(struct leaf_reader *reader, struct array *array, size_t buffer,
		       uint64_t which, size_t width, uint64_t *number)
{
	const uint8_t *bytes;
	int err = array_read(array, &reader->source, buffer, which, 1, width, &bytes);

	*number = 0;
	if (err == 0)
		memcpy(number, bytes, width);
	return err;
}

/* Returns the bit. */
static int read_bit(struct leaf_reader *reader, struct array *array, size_t buffer, uint64_t which)
{
	uint64_t byte;

	return read_number(reader, array, buffer, which / 8, 1, &byte)
		       ?: (int)(byte >> which % 8 & 1);
}

/* Returns whether it isn't null. */
static int is_there(struct leaf_reader *reader, struct array *array, uint64_t which)
{
	if (which >= array->length)
		return fail_batch();
	if (array->type.layout == ARRAY_NULL)
		return false;
	return array->nulls ? read_bit(reader, array, BITMAP, which) : true;
}

/* Of a list's items, or a string's bytes. One that runs backwards is too long for anything. */
static int read_range(struct leaf_reader *reader, struct array *array, uint64_t which,
		      struct range *range)
{
	bool is_view = array->type.layout == ARRAY_LIST_VIEW;
	size_t width = array->type.width;
	int err;

	if (array->type.layout == ARRAY_FIXED_LIST) {
		range->count = width;
		return __builtin_mul_overflow(which, width, &range->first) ? fail_batch() : 0;
	}
	err = read_number(reader, array, VALUES, which, width, &range->first)
		      ?: read_number(reader, array, is_view ? BYTES : VALUES, which + !is_view,
				     width, &range->count);
	range->count -= err == 0 && !is_view ? range->first : 0;
	return err;
}

static int add_in_place(struct leaf_reader *reader, const struct array *array, size_t buffer,
			struct range range, size_t width)
{
	const struct buffer *own = &array->buffers.at[buffer];

	if (array->compression != COMPRESSION_NONE)
		return NOT_IN_PLACE;
	if (width && !range_fits(range.first, range.count, own->size / width))
		return fail_batch();
	return writer_add_range(reader->writer, own->offset + range.first * width,
				range.count * width);
}

static int add_bytes(struct leaf_reader *reader, struct array *array, size_t buffer,
		     struct range range, size_t width)
{
	const uint8_t *bytes;

	if (!reader->writer->copy)
		return add_in_place(reader, array, buffer, range, width);
	return array_read(array, &reader->source, buffer, range.first, range.count, width, &bytes)
		       ?: writer_add_bytes(reader->writer, bytes, range.count * width);
}

/* A view is a length, and then the bytes, or else a prefix, a buffer and an offset. */
static int add_view(struct leaf_reader *reader, struct array *array, uint64_t which)
{
	const uint8_t *view;
	int err = array_read(array, &reader->source, VALUES, which, 1, VIEW_SIZE, &view);

	if (err < 0)
		return err;
	if (load_u32(view) <= LONGEST_INLINE)
		return add_bytes(reader, array, VALUES,
				 (struct range){ which * VIEW_SIZE + 4, load_u32(view) }, 1);
	if (load_u32(view + 8) >= array->buffers.count - BYTES)
		return fail_batch();
	return add_bytes(reader, array, BYTES + (size_t)load_u32(view + 8),
			 (struct range){ load_u32(view + 12), load_u32(view) }, 1);
}

static int add_decimal(struct leaf_reader *reader, struct array *array, uint64_t which)
{
	size_t width = array->type.width;
	const uint8_t *bytes;
	__int128 digits;
	int err = array_read(array, &reader->source, VALUES, which, 1, width, &bytes);

	if (err < 0)
		return err;
	digits = bytes[width - 1] >= 0x80 ? -1 : 0;
	memcpy(&digits, bytes, MIN(width, sizeof(digits)));
	return writer_add_decimal(reader->writer, digits, reader->field->scale);
}

static int add_numbers(struct leaf_reader *reader, struct array *array, struct range range)
{
	const uint8_t *numbers;

	return array_read(array, &reader->source, VALUES, range.first, range.count,
			  array->type.width, &numbers)
		       ?: writer_add_numbers(reader->writer, numbers, range.count);
}

static int add_value(struct leaf_reader *reader, struct array *array, uint64_t which)
{
	struct range range = { which, 1 };
	int result;

	switch (array->type.layout) {
	case ARRAY_BITS:
		result = read_bit(reader, array, VALUES, which);
		return result < 0 ? result
				  : writer_add_numbers(reader->writer,
						       &(uint8_t){ (uint8_t)result }, 1);
	case ARRAY_VIEW:
		return add_view(reader, array, which);
	case ARRAY_BINARY:
		return read_range(reader, array, which, &range)
			       ?: add_bytes(reader, array, BYTES, range, 1);
	default:
		if (reader->field->is_decimal)
			return add_decimal(reader, array, which);
		if (reader->writer->type->kind == LEAF_NUMBER)
			return add_numbers(reader, array, range);
		return add_bytes(reader, array, VALUES, range, array->type.width);
	}
}

/* Moves from a position in a batch to the value in the dictionary. */
static int look_up(struct leaf_reader *reader, struct array **array, uint64_t *which)
{
	const uint64_t *ends = reader->dictionary_ends.at;
	size_t width = reader->field->position_width, low = 0;
	int err = read_number(reader, *array, VALUES, *which, width, which);

	if (err < 0)
		return err;
	if (!ends || (reader->field->has_signed_positions && *which >> (8 * width - 1)))
		return fail_batch();
	for (size_t count = reader->dictionary.count; count > 1; count -= count / 2)
		low += ends[low + count / 2 - 1] <= *which ? count / 2 : 0;
	*array = &reader->dictionary.at[low];
	*which -= low ? ends[low - 1] : 0;
	return 0;
}

static bool are_plain_numbers(const struct leaf_reader *reader, const struct array *array)
{
	return array == reader->last && array->type.layout == ARRAY_FIXED && !array->nulls &&
	       !reader->field->position_width && reader->writer->type->kind == LEAF_NUMBER;
}

static int add_items(struct leaf_reader *reader, struct array *array, uint32_t level,
		     struct range range);

/* NOLINTNEXTLINE(misc-no-recursion): it goes no deeper than MAX_LEVELS */
static int add_item(struct leaf_reader *reader, struct array *array, uint32_t level, uint64_t which)
{
	struct range range;
	bool is_list;
	int result;

	while ((result = is_there(reader, array, which)) > 0 && array->type.layout == ARRAY_STRUCT)
		array++;
	is_list = array != reader->last;
	if (result > 0 && !is_list && reader->field->position_width)
		result = look_up(reader, &array, &which) ?: is_there(reader, array, which);
	if (result <= 0)
		return result ?: writer_add_null(reader->writer, level);
	if (!is_list)
		return add_value(reader, array, which);
	if ((result = read_range(reader, array, which, &range)) < 0)
		return result;
	if (!range_fits(range.first, range.count, array[1].length))
		return fail_batch();
	if (!reader->writer->copy && are_plain_numbers(reader, array + 1))
		return add_in_place(reader, array + 1, VALUES, range, array[1].type.width);
	return writer_add_list(reader->writer, level)
		       ?: add_items(reader, array + 1, level + 1, range);
}

/* NOLINTNEXTLINE(misc-no-recursion): the same */
static int add_items(struct leaf_reader *reader, struct array *array, uint32_t level,
		     struct range range)
{
	int err = 0;

	if (are_plain_numbers(reader, array))
		return add_numbers(reader, array, range);
	for (uint64_t i = 0; err == 0 && i < range.count; i++)
		err = (i % ROWS_AT_ONCE == ROWS_AT_ONCE - 1
			       ? scanner_heartbeat(reader->source.scanner)
			       : 0)
			      ?: add_item(reader, array, level, range.first + i);
	return err;
}

static int read_rows(struct leaf_reader *reader, struct batch *batch)
{
	uint64_t rows = (uint64_t)flat_number(&batch->metadata, batch->table, 0, 8, 0);
	const struct arrow_field *field = reader->field;
	int err = 0;

	for (uint32_t depth = field->depth + 1; err == 0 && depth--;) {
		struct array_type positions = { ARRAY_FIXED, field->position_width };

		err = array_find(&reader->arrays[depth], batch,
				 positions.width ? positions : field->type, field->place);
		field = depth ? &reader->fields[field->parent] : field;
	}
	if (err == 0 && reader->arrays->length != rows)
		return fail_batch();
	return err ?: add_items(reader, reader->arrays, 0, (struct range){ 0, rows });
}

/* A DictionaryBatch is an id, a RecordBatch, and whether it adds to the last. */
static int read_dictionary(struct leaf_reader *reader, struct batch *batch)
{
	size_t header = batch->table, count;
	int err;

	if (!reader->field->position_width ||
	    flat_number(&batch->metadata, header, 0, 8, 0) != reader->field->dictionary)
		return 0;
	if (!flat_number(&batch->metadata, header, 2, 1, 0))
		forget_dictionary(reader);
	batch->table = flat_table(&batch->metadata, header, 1);
	count = reader->dictionary.count;
	err = vec_push(&reader->dictionary, (struct array){ 0 })
		      ?: array_find(&reader->dictionary.at[count], batch, reader->field->type,
				    (struct array_place){ 0 });
	return err
		       ?: vec_push(&reader->dictionary_ends,
				   reader->dictionary.at[count].length +
					   (count ? reader->dictionary_ends.at[count - 1] : 0));
}

int arrow_read_leaf(struct scanner *scanner, const struct columnar_file *base, size_t leaf,
		    struct column_writer *writer)
{
	const struct arrow_file *file = (const struct arrow_file *)base;
	scoped(leaf_reader_free) struct leaf_reader reader = {
		{ scanner, writer->most_bytes },
		writer,
		file->fields.at,
		.field = &file->fields.at[file->leaf_fields.at[leaf]]
	};

	reader.last = &reader.arrays[reader.field->depth];
	vec_each (message, &file->messages) {
		struct batch batch = { message,
				       { file->metadata.at + message->metadata_at,
					 message->metadata_size } };
		int err = message_header(&batch.metadata, &batch.table) == MESSAGE_ROWS
				  ? read_rows(&reader, &batch)
				  : read_dictionary(&reader, &batch);

		if (err < 0)
			return err == NOT_IN_PLACE
				       ? err
				       : fail_within(err, "the batch at offset %lu", message->body);
	}
	return 0;
}
