#include "format/columnar/writer.h"

#define LARGEST_EXACT_FLOAT ((uint64_t)1 << 53)

#define fail_too_large() fail(EFBIG, "a row is over the limit of 2 GiB")

void writer_free(struct column_writer *writer)
{
	vec_free(&writer->offsets);
	vec_free(&writer->sizes);
	vec_free(&writer->values);
	for (size_t level = 0; level <= MAX_LEVELS; level++) {
		vec_free(&writer->nulls[level]);
		vec_free(&writer->lengths[level]);
	}
}

static int spend(struct column_writer *writer, uint64_t bytes)
{
	writer->spent += bytes;
	if (writer->spent > writer->most_bytes)
		return fail(EFBIG, "it decodes to over %s, past the limit of %d times its file",
			    size_phrase(writer->most_bytes).text, MAX_GROWTH);
	return 0;
}

/* Sizes are listed only once they differ. */
static int add_rows(struct column_writer *writer, uint64_t count, uint32_t size)
{
	struct column_summary *summary = &writer->summary;
	uint64_t listed = writer->sizes.count, earlier = summary->rows;

	summary->rows += count;
	if (!earlier && writer->copy && !(size & DESCRIBED))
		summary->stride = size;
	if (size && size == summary->stride)
		return 0;
	if (vec_resize(&writer->sizes, summary->rows) < 0)
		return -ENOMEM;
	for (; listed < summary->rows; listed++)
		writer->sizes.at[listed] = listed < earlier ? summary->stride : size;
	summary->stride = 0;
	return 0;
}

static void note_length(struct column_writer *writer, uint32_t level, uint64_t length)
{
	uint32_t *usual = &writer->summary.shape[level];

	*usual = !(writer->seen_levels >> level & 1) || *usual == length ? (uint32_t)length : 0;
	writer->seen_levels |= 1U << level;
}

/* Items that aren't null are added to a level's marks only when they have to be. */
static int mark_up_to(byte_vec *nulls, size_t count)
{
	if (vec_reserve(nulls, count + 1) < 0)
		return -ENOMEM;
	memset(nulls->at + nulls->count, false, count - nulls->count);
	nulls->count = count;
	return 0;
}

static int describe_row(struct column_writer *writer)
{
	uint32_t levels = writer->type->levels;
	byte_vec *record = &writer->values;
	int err = 0;

	for (uint32_t level = 1; err == 0 && writer->has_nulls && level <= levels; level++)
		err = mark_up_to(&writer->nulls[level], writer->items[level])
			      ?: bytes_append(record, writer->nulls[level].at,
					      writer->items[level]);
	for (uint32_t level = 1; err == 0 && level <= counted_levels(writer->type); level++)
		err = bytes_append(record, writer->lengths[level].at,
				   writer->lengths[level].count * sizeof(int64_t));
	return err ?: bytes_append(record, writer->items + 1, levels * sizeof(uint32_t))
		       ?: bytes_append(record, &writer->has_nulls, 1);
}

static int end_row(struct column_writer *writer)
{
	bool is_described = writer->has_nulls || counted_levels(writer->type);
	int err;

	if (!writer->items[0])
		return 0;
	if (is_described && (err = describe_row(writer)) < 0)
		return err;
	if (writer->values.count > RECORD_MAX)
		return fail_too_large();
	err = copy_write(writer->copy, writer->values.at, writer->values.count)
		      ?: add_rows(writer, 1,
				  (uint32_t)writer->values.count | is_described * DESCRIBED);
	for (uint32_t level = 0; level <= writer->type->levels; level++) {
		for (size_t i = 0; level < writer->type->levels && i < writer->items[level]; i++)
			note_length(writer, level, (uint64_t)writer->lengths[level].at[i]);
		writer->nulls[level].count = writer->lengths[level].count = writer->items[level] =
			0;
	}
	writer->values.count = writer->has_nulls = 0;
	return err;
}

/* For items within a row that is a list, or that list itself. */
static int begin_items(struct column_writer *writer, uint32_t level, size_t count, size_t bytes)
{
	int err = writer->copy ? spend(writer, bytes + sizeof(int64_t)) : NOT_IN_PLACE;

	if (err < 0 || (!level && (err = end_row(writer)) < 0))
		return err;
	if (writer->values.count + bytes > RECORD_MAX ||
	    writer->lengths[level].count > RECORD_MAX / sizeof(int64_t))
		return fail_too_large();
	writer->items[level] += (uint32_t)count;
	if (level)
		writer->lengths[level - 1].at[writer->items[level - 1] - 1] += (int64_t)count;
	return 0;
}

int writer_add_list(struct column_writer *writer, uint32_t level)
{
	return begin_items(writer, level, 1, 0) ?: vec_push(&writer->lengths[level], 0);
}

static int add_null_row(struct column_writer *writer)
{
	note_length(writer, 0, 0);
	if (!writer->copy && vec_push(&writer->offsets, 0) < 0)
		return -ENOMEM;
	return end_row(writer) ?: add_rows(writer, 1, DESCRIBED);
}

int writer_add_null(struct column_writer *writer, uint32_t level)
{
	int err;

	writer->summary.null_levels |= 1U << level;
	if (!level)
		return add_null_row(writer);
	if (level == writer->type->levels && writer->type->kind == LEAF_NUMBER)
		err = writer_add_numbers(writer, (const uint8_t *)&(uint64_t){ 0 }, 1);
	else
		err = writer_add_list(writer, level);
	if (err < 0 || (err = mark_up_to(&writer->nulls[level], writer->items[level])) < 0)
		return err;
	writer->nulls[level].at[writer->items[level] - 1] = writer->has_nulls = true;
	return 0;
}

bool exceeds_float(enum rf_dtype dtype, const uint8_t *numbers, size_t count)
{
	uint64_t lift = dtype == RF_INT64 ? LARGEST_EXACT_FLOAT : 0;
	bool exceeds = false;

	for (size_t i = 0; (dtype == RF_INT64 || dtype == RF_UINT64) && i < count; i++)
		exceeds |= load_u64(numbers + i * 8) + lift > LARGEST_EXACT_FLOAT + lift;
	return exceeds;
}

static int add_plain_rows(struct column_writer *writer, const uint8_t *data, size_t count,
			  size_t size)
{
	if (!writer->copy)
		return NOT_IN_PLACE;
	if (size > RECORD_MAX)
		return fail_too_large();
	return spend(writer, count * size)
		       ?: copy_write(writer->copy, data, count * size)
		       ?: add_rows(writer, count, (uint32_t)size);
}

int writer_add_numbers(struct column_writer *writer, const uint8_t *numbers, size_t count)
{
	size_t width = rf_dtype_size(writer->type->dtype);

	if (!count)
		return 0;
	writer->summary.exceeds_float |= exceeds_float(writer->type->dtype, numbers, count);
	if (!writer->type->levels)
		return add_plain_rows(writer, numbers, count, width);
	return begin_items(writer, writer->type->levels, count, count * width)
		       ?: bytes_append(&writer->values, numbers, count * width);
}

int writer_add_bytes(struct column_writer *writer, const uint8_t *bytes, size_t size)
{
	uint32_t level = writer->type->levels;

	if (!level)
		return add_plain_rows(writer, bytes, 1, size);
	return begin_items(writer, level, 1, size)
		       ?: vec_push(&writer->lengths[level], (int64_t)size)
		       ?: bytes_append(&writer->values, bytes, size);
}

int writer_add_decimal(struct column_writer *writer, __int128 digits, uint32_t scale)
{
	unsigned __int128 left = digits < 0 ? -(unsigned __int128)digits
					    : (unsigned __int128)digits;
	uint8_t text[MAX_DECIMAL_DIGITS + sizeof("-0.")], *at = text + sizeof(text);

	for (uint32_t place = 0; left || place <= scale; place++, left /= 10) {
		if (place && place == scale)
			*--at = '.';
		*--at = (uint8_t)('0' + left % 10);
	}
	if (digits < 0)
		*--at = '-';
	return writer_add_bytes(writer, at, (size_t)(text + sizeof(text) - at));
}

int writer_add_range(struct column_writer *writer, uint64_t offset, uint64_t size)
{
	if (size > RECORD_MAX)
		return fail_too_large();
	writer->summary.exceeds_float = rf_dtype_size(writer->type->dtype) == 8;
	note_length(writer, 0, size / rf_dtype_size(writer->type->dtype));
	return vec_push(&writer->offsets, offset) ?: add_rows(writer, 1, (uint32_t)size);
}

int writer_finish(struct column_writer *writer)
{
	if (!writer->copy)
		return vec_push(&writer->offsets, 0);
	return end_row(writer)
		       ?: copy_write(writer->copy, writer->sizes.at,
				     writer->sizes.count * sizeof(uint32_t))
		       ?: copy_write(writer->copy, &writer->summary, sizeof(writer->summary));
}
