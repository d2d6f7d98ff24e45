/* Finds the messages. Tables' fields go by their order in Message.fbs and File.fbs. */
#include "format/arrow/arrow.h"

#include "base/cleanup.h"
#include "format/columnar/columnar.h"
#include "format/columnar/record.h"

#define MAGIC "ARROW1"
#define MAGIC_SIZE 6
#define TAIL_SIZE 10
#define CONTINUATION UINT32_MAX
#define BLOCK_SIZE 24
#define OLDEST_VERSION 3
#define NEWEST_VERSION 4

#define fail_message(offset) fail(EBADMSG, "the message at offset %lu is damaged", offset)

/* Points at the metadata, which is empty at a stream's end. Before 0.15 there was no marker. */
static int read_message(struct scanner *scanner, uint64_t offset, struct flatbuffer *buffer,
			struct arrow_message *message)
{
	const uint8_t *bytes;
	uint64_t at = offset + 4;
	int err = scanner_peek(scanner, offset, 4, &bytes);

	if (err == 0 && load_u32(bytes) == CONTINUATION)
		err = scanner_peek(scanner, (at += 4) - 4, 4, &bytes);
	if (err < 0)
		return err;
	*buffer = (struct flatbuffer){ .size = load_u32(bytes) };
	if (!buffer->size || (err = scanner_peek(scanner, at, buffer->size, &buffer->data)) < 0)
		return err;
	message->metadata_size = buffer->size;
	message->body = at + buffer->size;
	message->body_size = (uint64_t)flat_number(buffer, flat_follow(buffer, 0), 3, 8, 0);
	if (buffer->has_failed)
		return fail_message(offset);
	if (!range_fits(message->body, message->body_size, scanner->file->size))
		return fail(EBADMSG,
			    "truncated: it has %lu bytes, but the message at offset %lu claims %lu",
			    scanner->file->size, offset, message->body_size);
	return 0;
}

/* Returns 1, or 0 at a stream's end. Moves `offset` to the next. */
static int add_batch(struct arrow_file *file, struct scanner *scanner, uint64_t *offset)
{
	struct arrow_message message = { file->metadata.count };
	struct flatbuffer buffer;
	int64_t kind, rows;
	size_t header;
	int err = read_message(scanner, *offset, &buffer, &message);

	if (err < 0 || !buffer.size)
		return err;
	kind = message_header(&buffer, &header);
	rows = kind == MESSAGE_ROWS ? flat_number(&buffer, header, 0, 8, 0) : 0;
	if (buffer.has_failed || (kind != MESSAGE_ROWS && kind != MESSAGE_DICTIONARY) || rows < 0 ||
	    __builtin_add_overflow(file->base.rows, rows, &file->base.rows) ||
	    file->metadata.count + buffer.size > scanner->file->size)
		return fail_message(*offset);
	*offset = message.body + message.body_size;
	return bytes_append(&file->metadata, buffer.data, buffer.size)
		       ?: vec_push(&file->messages, message)
		       ?: 1;
}

/* Only its end marker shows that a stream is whole. */
static int open_stream(struct arrow_file *file, struct scanner *scanner, bool needs_rows)
{
	struct arrow_message message = { 0 };
	struct flatbuffer buffer;
	uint64_t offset;
	size_t schema;
	int result = read_message(scanner, 0, &buffer, &message);

	if (result < 0)
		return result;
	if (message_header(&buffer, &schema) != MESSAGE_SCHEMA)
		return fail(EBADMSG, "it isn't Arrow: it doesn't begin with a schema");
	result = arrow_read_schema(file, &buffer, schema,
				   flat_number(&buffer, flat_follow(&buffer, 0), 0, 2, 0));
	if (result < 0 || !needs_rows)
		return result;
	for (offset = message.body + message.body_size;
	     (result = add_batch(file, scanner, &offset)) > 0;)
		;
	if (result == 0 && scanner->file->size - offset > 8)
		return fail(EBADMSG, "it goes on after its end marker, at offset %lu", offset);
	return result;
}

static int read_footer(struct arrow_file *file, struct scanner *scanner, struct flatbuffer *footer,
		       bool needs_rows)
{
	size_t root = flat_follow(footer, 0);
	int result = arrow_read_schema(file, footer, flat_table(footer, root, 1),
				       flat_number(footer, root, 0, 2, NEWEST_VERSION));

	/* The dictionaries' blocks, and then the rows'. */
	for (unsigned field = 2; needs_rows && field <= 3; field++) {
		struct flat_vector blocks = flat_vector(footer, root, field, BLOCK_SIZE);

		for (size_t i = 0; result >= 0 && i < blocks.count; i++) {
			uint64_t offset = (uint64_t)flat_load(footer, blocks.at + i * BLOCK_SIZE,
							      8);

			result = add_batch(file, scanner, &offset) ?: fail_message(offset);
		}
	}
	return result >= 0 && footer->has_failed ? fail(EBADMSG, "its footer is damaged")
						 : MIN(result, 0);
}

static int open_file(struct arrow_file *file, struct scanner *scanner, bool needs_rows)
{
	uint64_t end = scanner->file->size - MIN(scanner->file->size, TAIL_SIZE);
	scoped(bytes_free) byte_vec footer = { 0 };
	const uint8_t *bytes;
	uint32_t size;
	int err = scanner_peek(scanner, end, TAIL_SIZE, &bytes);

	if (err < 0)
		return err;
	size = load_u32(bytes);
	if (memcmp(bytes + 4, MAGIC, MAGIC_SIZE) != 0 || size > end)
		return fail(EBADMSG, "truncated: it doesn't end with a footer and " MAGIC);
	return scanner_peek(scanner, end - size, size, &bytes)
		       ?: bytes_append(&footer, bytes, size)
		       ?: read_footer(file, scanner, &(struct flatbuffer){ footer.at, size }, needs_rows);
}

static int open_arrow(struct scanner *scanner, struct columnar_file *file, bool needs_rows)
{
	const uint8_t *head;
	int err = scanner_peek(scanner, 0, MAGIC_SIZE, &head);

	return err
		       ?: (memcmp(head, MAGIC, MAGIC_SIZE) == 0 ? open_file : open_stream)(
				  (struct arrow_file *)file, scanner, needs_rows);
}

static void close_arrow(struct columnar_file *base)
{
	struct arrow_file *file = (struct arrow_file *)base;

	vec_free(&file->fields);
	vec_free(&file->leaf_fields);
	vec_free(&file->messages);
	vec_free(&file->metadata);
}

static bool probe_arrow(const struct probe_data *probe)
{
	struct flatbuffer start;
	int64_t version;
	size_t schema;

	if (probe->size < 8 || load_u32(probe->head) != CONTINUATION)
		return probe->size >= 8 && memcmp(probe->head, MAGIC "\0\0", 8) == 0;
	start = (struct flatbuffer){ probe->head + 8, probe->size - 8 };
	version = flat_number(&start, flat_follow(&start, 0), 0, 2, 0);
	return version >= OLDEST_VERSION && version <= NEWEST_VERSION &&
	       message_header(&start, &schema) == MESSAGE_SCHEMA;
}

static const struct columnar_ops arrow = { sizeof(struct arrow_file), open_arrow, arrow_read_leaf,
					   close_arrow };

const struct format_ops format_arrow = {
	.name = "arrow",
	.probe = probe_arrow,
	.index = columnar_index,
	.parse = column_parse,
	.locate = column_locate,
	.can_parse = column_can_parse,
	.columnar = &arrow,
	.is_array = true,
};
