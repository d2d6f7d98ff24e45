#include "format/parquet/items.h"

#include "base/convert.h"

#define WIDEST_NUMBER 12
#define JULIAN_DAY_OF_1970 2440588
#define NANOSECONDS_A_DAY 86400000000000

#define fail_values() fail(EBADMSG, "its values are damaged")

/* Impala's and Spark's older timestamps: nanoseconds into a Julian day. */
static int convert_int96(uint8_t *to, const uint8_t *from, size_t count)
{
	for (size_t i = 0; i < count; i++, from += WIDEST_NUMBER) {
		__int128 days = (int64_t)(int32_t)load_u32(from + 8) - JULIAN_DAY_OF_1970;
		__int128 time = days * NANOSECONDS_A_DAY + (int64_t)load_u64(from);

		if (time < INT64_MIN || time > INT64_MAX)
			return fail(ERANGE, "it has a time that int64 nanoseconds cannot hold");
		memcpy(to + i * sizeof(int64_t), &(int64_t){ (int64_t)time }, sizeof(int64_t));
	}
	return 0;
}

static int add_numbers(struct assembler *assembler, size_t count)
{
	const struct parquet_column *column = assembler->values.column;
	enum rf_dtype dtype = assembler->writer->type->dtype;
	uint64_t converted[BLOCK];
	uint8_t stored[BLOCK * WIDEST_NUMBER];
	int err = 0;

	values_take_numbers(&assembler->values, stored, count);
	if (values_have_failed(&assembler->values))
		return fail_values();
	for (size_t i = 0; column->is_decimal && err == 0 && i < count; i++)
		err = writer_add_decimal(assembler->writer,
					 column->width == 4 ? (int32_t)load_u32(stored + 4 * i)
							    : (int64_t)load_u64(stored + 8 * i),
					 column->scale);
	if (column->is_decimal)
		return err;
	if (column->width == rf_dtype_size(dtype))
		return writer_add_numbers(assembler->writer, stored, count);
	err = column->physical == PHYSICAL_INT96
		      ? convert_int96((uint8_t *)converted, stored, count)
		      : convert_numbers(converted, dtype, stored, RF_INT32, count, true);
	return err ?: writer_add_numbers(assembler->writer, (uint8_t *)converted, count);
}

/* It is big-endian, and may have more bytes than its digits need. */
static int add_decimal(struct assembler *assembler, struct span span)
{
	__int128 digits = span.size && span.data[0] >= 0x80 ? -1 : 0;

	for (size_t i = 0; i < span.size; i++) {
		if (digits >> 119 != digits >> 127)
			return fail_values();
		digits = (__int128)((unsigned __int128)digits << 8 | span.data[i]);
	}
	return writer_add_decimal(assembler->writer, digits, assembler->values.column->scale);
}

static int add_bytes(struct assembler *assembler)
{
	struct values *values = &assembler->values;
	const struct dictionary *dictionary = values->dictionary;
	struct span span = values_take_bytes(values);
	struct column_writer *writer = assembler->writer;

	if (values_have_failed(values))
		return fail_values();
	if (values->column->is_decimal)
		return add_decimal(assembler, span);
	if (writer->copy || span.data == values->built.at)
		return writer_add_bytes(writer, span.data, span.size);
	return writer_add_range(
		writer,
		values->encoding == ENCODING_RLE_DICTIONARY
			? dictionary->offset + (size_t)(span.data - dictionary->page.at)
			: assembler->page_offset + (size_t)(span.data - assembler->page),
		span.size);
}

static int add_values(struct assembler *assembler, size_t count)
{
	int err = 0;

	if (assembler->values.column->physical < PHYSICAL_BYTE_ARRAY ||
	    assembler->writer->type->kind == LEAF_NUMBER)
		return add_numbers(assembler, count);
	while (err == 0 && count--)
		err = add_bytes(assembler);
	return err;
}

/*
 * The repetition level is that of the first new item, and the definition level says how far down
 * from it anything is there. Adds the lists and any null. Returns 1 if a value is to follow.
 */
static int add_structure(struct assembler *assembler, uint32_t level, uint32_t definition)
{
	const struct parquet_column *column = assembler->values.column;
	struct column_writer *writer = assembler->writer;

	if (level > assembler->depth || definition < column->has_item[level] ||
	    definition > column->has_value)
		return fail(EBADMSG, "its levels are damaged");
	assembler->rows += !level;
	for (; level < writer->type->levels; level++) {
		int err;

		assembler->depth = level;
		if (definition + 1 < column->has_item[level + 1])
			return writer_add_null(writer, level);
		err = writer_add_list(writer, level);
		if (err < 0 || definition < column->has_item[level + 1])
			return err;
	}
	assembler->depth = level;
	return definition == column->has_value ? 1 : writer_add_null(writer, level);
}

static void take_levels(struct runs *runs, uint32_t *levels, size_t count)
{
	if (runs->bits)
		runs_take(runs, levels, count);
	else
		memset(levels, 0, count * sizeof(*levels));
}

static int assemble_block(struct assembler *assembler, size_t count)
{
	uint32_t last = assembler->writer->type->levels, full = assembler->values.column->has_value;
	uint32_t repetitions[BLOCK], definitions[BLOCK];
	int result = scanner_heartbeat(assembler->scanner);

	take_levels(&assembler->repetitions, repetitions, count);
	take_levels(&assembler->definitions, definitions, count);
	if (assembler->repetitions.cursor.has_failed || assembler->definitions.cursor.has_failed)
		return fail(EBADMSG, "its levels are damaged");
	for (size_t i = 0, end; result == 0 && i < count; i = end) {
		end = i + 1;
		result = add_structure(assembler, repetitions[i], definitions[i]);
		if (result <= 0)
			continue;
		while (end < count && repetitions[end] == last && definitions[end] == full)
			end++;
		assembler->rows += last ? 0 : end - i - 1;
		result = add_values(assembler, end - i);
	}
	return result;
}

int assemble_page(struct assembler *assembler, uint64_t count)
{
	int err = 0;

	for (; err == 0 && count; count -= MIN(count, BLOCK))
		err = assemble_block(assembler, MIN(count, BLOCK));
	return err;
}
