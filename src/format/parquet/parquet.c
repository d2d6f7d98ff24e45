/* The footer. Fields go by their numbers in parquet.thrift. */
#include "format/parquet/parquet.h"

#include "format/columnar/columnar.h"
#include "format/columnar/huggingface.h"
#include "format/columnar/record.h"

#define MAGIC "PAR1"
#define ENCRYPTED_MAGIC "PARE"
#define MAGIC_SIZE 4
#define TAIL_SIZE 8

#define fail_footer() fail(EBADMSG, "its footer is damaged")

static void read_statistics(struct cursor *footer, struct column_chunk *chunk)
{
	thrift_each (field, footer) {
		if (field.id == 3) {
			int64_t nulls = thrift_integer(footer, field);

			chunk->knows_nulls = nulls >= 0;
			chunk->nulls = (uint64_t)MAX(nulls, 0);
		} else if (field.id == 5 || field.id == 6) {
			struct span bound = thrift_bytes(footer, field);

			if (bound.size != sizeof(uint64_t))
				continue;
			chunk->bounds[field.id - 5] = load_u64(bound.data);
			chunk->bounds_known |= 1 << (field.id - 5);
		} else {
			thrift_skip(footer, field);
		}
	}
}

static void read_size_statistics(struct cursor *footer, struct column_chunk *chunk)
{
	thrift_each (field, footer) {
		if (field.id == 1)
			chunk->unencoded_size = (uint64_t)thrift_integer(footer, field) & INT64_MAX;
		else
			thrift_skip(footer, field);
	}
}

static void read_column_metadata(struct cursor *footer, struct column_chunk *chunk)
{
	uint64_t dictionary = 0;

	thrift_each (field, footer) {
		if (field.id == 4)
			chunk->codec = thrift_count(footer, field);
		else if (field.id == 5)
			chunk->values = thrift_count(footer, field);
		else if (field.id == 6 || field.id == 7)
			*(field.id == 6 ? &chunk->size : &chunk->stored_size) =
				(uint64_t)thrift_integer(footer, field) & INT64_MAX;
		else if (field.id == 12 && thrift_struct(footer, field))
			read_statistics(footer, chunk);
		else if (field.id == 16 && thrift_struct(footer, field))
			read_size_statistics(footer, chunk);
		else if (field.id == 9)
			chunk->offset = thrift_count(footer, field);
		else if (field.id == 11)
			dictionary = (uint64_t)thrift_integer(footer, field);
		else
			thrift_skip(footer, field);
	}
	/* Some writers give 0 for no dictionary. */
	chunk->has_dictionary = dictionary;
	if (dictionary && dictionary < chunk->offset)
		chunk->offset = dictionary;
}

static int read_chunk(struct parquet_file *file, struct cursor *footer, struct leaf *leaf)
{
	struct column_chunk chunk = { 0 };

	thrift_each (field, footer) {
		if (field.id == 1) {
			if (thrift_bytes(footer, field).size)
				leaf->refusal = "its pages are in another file";
		} else if (field.id == 3 && thrift_struct(footer, field)) {
			read_column_metadata(footer, &chunk);
		} else {
			leaf->refusal = field.id == 8 ? "it is encrypted" : leaf->refusal;
			thrift_skip(footer, field);
		}
	}
	return vec_push(&file->chunks, chunk);
}

static int read_row_group(struct parquet_file *file, struct cursor *footer)
{
	size_t leaves = file->base.leaves.count;
	uint64_t rows = 0;
	int err = 0;

	thrift_each (field, footer) {
		if (field.id == 1) {
			if (thrift_structs(footer, field) != leaves)
				return fail_footer();
			for (size_t i = 0; err == 0 && i < leaves; i++)
				err = read_chunk(file, footer, &file->base.leaves.at[i]);
		} else if (field.id == 3) {
			rows = thrift_count(footer, field);
		} else {
			thrift_skip(footer, field);
		}
	}
	if (err < 0 || (err = vec_push(&file->group_rows, rows)) < 0)
		return err;
	if (footer->has_failed || file->chunks.count != file->group_rows.count * leaves ||
	    __builtin_add_overflow(file->base.rows, rows, &file->base.rows))
		return fail_footer();
	return 0;
}

static int read_key_value(struct parquet_file *file, struct cursor *footer)
{
	struct span key = { 0 }, value = { (const uint8_t *)"" };

	thrift_each (field, footer) {
		if (field.id <= 2)
			*(field.id == 1 ? &key : &value) = thrift_bytes(footer, field);
		else
			thrift_skip(footer, field);
	}
	return huggingface_take_metadata(&file->base, key.data, key.size, value.data, value.size);
}

static int read_footer(struct parquet_file *file, struct cursor *footer)
{
	uint64_t rows = 0;
	bool has_schema = false;
	int err = 0;

	thrift_each (field, footer) {
		if (field.id == 2 && !has_schema) {
			has_schema = true;
			err = parquet_read_schema(file, footer, thrift_structs(footer, field));
		} else if (field.id == 3) {
			rows = thrift_count(footer, field);
		} else if ((field.id == 4 && has_schema) || field.id == 5) {
			for (size_t left = thrift_structs(footer, field); err == 0 && left; left--)
				err = (field.id == 4 ? read_row_group : read_key_value)(file,
											footer);
		} else {
			thrift_skip(footer, field);
		}
		if (err < 0)
			return footer->has_failed ? fail_footer() : err;
	}
	/* Early Rust writers left the total as 0. */
	return footer->has_failed || !has_schema || (rows && rows != file->base.rows)
		       ? fail_footer()
		       : 0;
}

static int open_parquet(struct scanner *scanner, struct columnar_file *file, bool needs_rows)
{
	uint64_t end = scanner->file->size - MIN(scanner->file->size, TAIL_SIZE);
	const uint8_t *bytes;
	uint32_t size;
	int err = scanner_peek(scanner, end, TAIL_SIZE, &bytes);

	if (err < 0)
		return err;
	if (memcmp(bytes + 4, ENCRYPTED_MAGIC, MAGIC_SIZE) == 0)
		return fail(ENOTSUP, "it is encrypted");
	if (memcmp(bytes + 4, MAGIC, MAGIC_SIZE) != 0)
		return fail(EBADMSG, "truncated, or not Parquet: it doesn't end with " MAGIC);
	size = load_u32(bytes);
	if (!range_fits(MAGIC_SIZE, size, end) || size > RECORD_MAX)
		return fail_footer();
	err = scanner_peek(scanner, end - size, size, &bytes);
	return err
		       ?: read_footer((struct parquet_file *)file,
				      &(struct cursor){ bytes, bytes + size });
}

static void close_parquet(struct columnar_file *base)
{
	struct parquet_file *file = (struct parquet_file *)base;

	vec_free(&file->columns);
	vec_free(&file->group_rows);
	vec_free(&file->chunks);
}

/* Text may begin with these letters too, but has no NUL. */
static bool probe_parquet(const struct probe_data *probe)
{
	if (probe->size <= MAGIC_SIZE)
		return false;
	if (memcmp(probe->head, ENCRYPTED_MAGIC, MAGIC_SIZE) == 0)
		return same_text(probe->extension, "parquet");
	return memcmp(probe->head, MAGIC, MAGIC_SIZE) == 0 &&
	       (same_text(probe->extension, "parquet") || memchr(probe->head, 0, probe->size));
}

static const struct columnar_ops parquet = { sizeof(struct parquet_file), open_parquet,
					     parquet_read_leaf, close_parquet,
					     parquet_list_groups };

const struct format_ops format_parquet = {
	.name = "parquet",
	.probe = probe_parquet,
	.index = columnar_index,
	.parse = column_parse,
	.locate = column_locate,
	.can_parse = column_can_parse,
	.columnar = &parquet,
	.is_array = true,
};
