/* Tables' fields go by their order in Message.fbs. */
#include "format/arrow/batch.h"

#define PAIR_SIZE 16
#define STORED_AS_IT_IS UINT64_MAX

void array_free(struct array *array)
{
	vec_each (buffer, &array->buffers)
		vec_free(&buffer->content);
	vec_free(&array->buffers);
}

/* Nodes and buffers are both pairs of numbers. */
static uint64_t from_pair(struct flatbuffer *metadata, struct flat_vector pairs, uint64_t which,
			  size_t half)
{
	int64_t value = which < pairs.count
				? flat_load(metadata, pairs.at + which * PAIR_SIZE + half * 8, 8)
				: -1;

	metadata->has_failed |= value < 0;
	return (uint64_t)MAX(value, 0);
}

static uint64_t buffers_of_view(struct batch *batch, size_t view)
{
	struct flat_vector counts = flat_vector(&batch->metadata, batch->table, 4, 8);

	batch->metadata.has_failed |= view >= counts.count;
	return (uint32_t)flat_load(&batch->metadata, counts.at + 8 * view, 8);
}

int array_find(struct array *array, struct batch *batch, struct array_type type,
	       struct array_place place)
{
	static const uint8_t usual_buffers[] = { 0, 1, 1, 2, 3, 2, 2, 3, 2 };
	struct flatbuffer *metadata = &batch->metadata;
	struct flat_vector nodes = flat_vector(metadata, batch->table, 1, PAIR_SIZE);
	struct flat_vector buffers = flat_vector(metadata, batch->table, 2, PAIR_SIZE);
	size_t compression = flat_table(metadata, batch->table, 3);
	uint64_t first = place.buffer, count = usual_buffers[type.layout];

	array_free(array);
	*array = (struct array){ type, from_pair(metadata, nodes, place.node, 0),
				 from_pair(metadata, nodes, place.node, 1) };
	if (compression)
		array->compression = flat_number(metadata, compression, 0, 1, 0)
					     ? COMPRESSION_ZSTD
					     : COMPRESSION_LZ4_FRAME;
	for (size_t view = 0; view < place.views && !metadata->has_failed; view++)
		first += buffers_of_view(batch, view);
	count += type.layout == ARRAY_VIEW ? buffers_of_view(batch, place.views) : 0;
	for (uint64_t i = first; i < first + count && !metadata->has_failed; i++) {
		uint64_t offset = from_pair(metadata, buffers, i, 0);
		uint64_t size = from_pair(metadata, buffers, i, 1);

		metadata->has_failed |= !range_fits(offset, size, batch->message->body_size);
		if (vec_push(&array->buffers,
			     (struct buffer){ batch->message->body + offset, size }) < 0)
			return -ENOMEM;
	}
	return metadata->has_failed ? fail_batch() : 0;
}

/* A compressed buffer begins with the size of its content. */
static int load(struct buffer *buffer, enum compression compression, struct buffer_source *source)
{
	size_t lead = compression != COMPRESSION_NONE && buffer->size ? 8 : 0;
	const uint8_t *bytes;
	int err = buffer->size < lead || (lead && buffer->size > RECORD_MAX)
			  ? fail_batch()
			  : scanner_peek(source->scanner, buffer->offset, buffer->size, &bytes);

	if (err < 0)
		return err;
	if (lead && load_u64(bytes) != STORED_AS_IT_IS)
		err = decompress(compression, bytes + lead, buffer->size - lead, load_u64(bytes),
				 &buffer->content);
	else
		err = vec_reserve(&buffer->content, buffer->size + 1)
			      ?: bytes_append(&buffer->content, bytes + lead, buffer->size - lead);
	if (err == 0 && buffer->content.count > source->allowance)
		return fail(EFBIG, "the buffers unpack to over %d times the file", MAX_GROWTH);
	source->allowance -= buffer->content.count;
	buffer->is_loaded = true;
	return err;
}

int array_read(struct array *array, struct buffer_source *source, size_t buffer, uint64_t first,
	       uint64_t count, size_t width, const uint8_t **items)
{
	struct buffer *own = &array->buffers.at[buffer];
	int err = own->is_loaded ? 0 : load(own, array->compression, source);

	if (err < 0)
		return err;
	if (width && !range_fits(first, count, own->content.count / width))
		return fail_batch();
	*items = own->content.at + first * width;
	return 0;
}
