#include "format/cells.h"

#include "base/cleanup.h"
#include "base/convert.h"
#include "format/columnar/columnar.h"
#include "format/columnar/record.h"
#include "format/identify.h"
#include "format/inference.h"

struct cell_sink {
	struct sink sink;
	const struct shard *shard;
	uint32_t field;
	byte_vec cell, record;
};

void cells_free(struct cells *cells)
{
	vec_free(&cells->text);
	vec_free(&cells->starts);
}

static void cell_sink_free(struct cell_sink *it)
{
	sink_free(&it->sink);
	vec_free(&it->cell);
	vec_free(&it->record);
}

static int find_field(struct sink *sink, const char *name, size_t length, uint32_t *field)
{
	const struct cell_sink *it = (struct cell_sink *)sink;
	const char *wanted = it->shard->fields.at[it->field].name;

	*field = compare_runs(wanted, strlen(wanted), name, length) == 0 ? it->field : NOT_WANTED;
	return 0;
}

static struct phrase number_phrase(const struct value *value)
{
	int64_t whole;
	double real;

	if (value->dtype == RF_UINT64)
		return phrase_of("%lu", load_u64(value->data));
	if (convert_numbers(&whole, RF_INT64, value->data, value->dtype, 1, true) == 0)
		return phrase_of("%ld", whole);
	convert_numbers(&real, RF_FLOAT64, value->data, value->dtype, 1, false);
	return phrase_of("%.17g", real);
}

static int put_cell(struct sink *sink, uint32_t field, const struct value *value)
{
	struct cell_sink *it = (struct cell_sink *)sink;
	const struct field *own = &it->shard->fields.at[it->field];
	struct phrase number;

	if (it->shard->format->columnar && field == null_field(0) && *(const bool *)value->data)
		it->cell.count = 0;
	if (field != it->field)
		return 0;
	it->cell.count = 0;
	if (value->dtype == RF_TEXT || own->opaque)
		return value->size && memchr(value->data, '\0', value->size)
			       ? fail(EBADMSG, "its %s holds a NUL", own->name)
			       : bytes_append(&it->cell, value->data, value->size);
	if (value->size != rf_dtype_size(value->dtype) || value->dtype > RF_FLOAT64)
		return fail(EBADMSG, "its %s isn't text or one number", own->name);
	number = number_phrase(value);
	return bytes_append(&it->cell, number.text, strlen(number.text));
}

static int read_rows(struct cells *cells, struct scanner *scanner, const struct shard *shard,
		     uint32_t field)
{
	scoped(cell_sink_free) struct cell_sink it = { { put_cell, find_field }, shard, field };

	for (uint64_t row = 0; row < shard->count; row++) {
		int err;

		it.cell.count = 0;
		err = record_parse_copy(scanner, shard, row, &it.record, &it.sink);
		if (err == -EBADMSG && scanner->tolerance != TOLERATE_NOTHING)
			it.cell.count = err = 0;
		if (err < 0)
			return fail_within(err, "record %lu", row);
		if (vec_push(&cells->starts, cells->text.count) < 0 ||
		    bytes_append(&cells->text, it.cell.at, it.cell.count) < 0 ||
		    bytes_append(&cells->text, "", 1) < 0)
			return -ENOMEM;
	}
	return 0;
}

/* Makes `part` the first such leaf. Returns 1, or 0 if there is none. */
static int choose_leaf(struct scanner *scanner, const struct format_ops *format,
		       const char *const *names, bool only_text, char part[FIELD_NAME_MAX + 1])
{
	scoped(columnar_close) struct columnar_file *file = NULL;
	int err = columnar_open(scanner, format->columnar, false, &file);

	for (; err == 0 && *names; names++) {
		vec_each (leaf, &file->leaves) {
			if (!same_text_in_any_case(leaf->name, *names))
				continue;
			snprintf(part, FIELD_NAME_MAX + 1, "%c%s", PART_LEAF, leaf->name);
			scanner->part = part;
			return !only_text || (leaf->type.kind == LEAF_TEXT && !leaf->type.levels);
		}
	}
	return err;
}

static const struct field *choose_field(const struct shard *shard, const char *const *names)
{
	for (; *names; names++)
		vec_each (field, &shard->fields)
			if (same_text_in_any_case(field->name, *names))
				return field;
	return NULL;
}

int cells_read(struct cells *cells, struct scanner *outer, const char *const *names, bool only_text)
{
	scoped(side_scan_free) struct side_scan scan;
	scoped(shard_free) struct shard shard = { 0 };
	struct scanner *scanner = &scan.scanner;
	char part[FIELD_NAME_MAX + 1];
	const struct field *field;
	int result = side_scan_open(&scan, outer, outer->file->path);

	if (result < 0 || (result = format_identify(scanner, &shard.format)) < 0)
		return result;
	if (shard_lists_files(&shard))
		return fail(EINVAL, "files is set, but it is no table with named columns");
	if (shard.format->columnar &&
	    (result = choose_leaf(scanner, shard.format, names, only_text, part)) <= 0)
		return result;
	if ((result = shard.format->index(scanner, &shard)) < 0)
		return result;
	outer->validators->has_damage |= scan.validators.has_damage;
	field = choose_field(&shard, names);
	if (!field || (only_text && field->dtype != RF_TEXT))
		return !shard.count && !only_text;
	snprintf(cells->name, sizeof(cells->name), "%s", field->name);
	return read_rows(cells, scanner, &shard, (uint32_t)(field - shard.fields.at)) ?: 1;
}
