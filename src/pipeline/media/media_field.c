#include "pipeline/media/media_field.h"

#include "base/convert.h"
#include "format/words.h"
#include "pipeline/image/fields.h"

static enum suit suit_of(const struct field *field, enum file_kind kind)
{
	return field->ragged && field->opaque ? field_suits(field->name, kind) : SUITS_NOT;
}

/* A manifest is the usual reason for there being no bytes. */
static int fail_none(const struct dataset *dataset, const char *kind)
{
	vec_each (column, &dataset->columns) {
		const char *name = column->field.name;

		if (column->field.dtype == RF_TEXT &&
		    (strcasestr(name, "path") || strcasestr(name, "file") ||
		     strcasestr(name, kind) || strcasestr(name, "wav")))
			return fail(EINVAL,
				    "%s is set, but no field holds bytes; if %s names the files, "
				    "set files='%s={%s}', with any folder before the brace",
				    kind, name, kind, name);
	}
	return fail(EINVAL,
		    "%s is set, but no field holds bytes; set files for a table that names files, "
		    "or format=list for lines of 'PATH LABEL'",
		    kind);
}

static int find_obvious(struct media_field *it, const struct dataset *dataset)
{
	const char *kind = file_kind_name(it->kind);
	enum suit best = SUITS_NOT;
	bool are_alternatives = true;
	char names[256] = "";

	vec_each (column, &dataset->columns)
		best = MAX(best, suit_of(&column->field, it->kind));
	if (best == SUITS_NOT)
		return fail_none(dataset, kind);
	vec_each (column, &dataset->columns) {
		const struct field *field = &column->field;

		if (suit_of(field, it->kind) != best)
			continue;
		text_append(names, sizeof(names), "%s%s", *names ? ", " : "", field->name);
		/* An archive made from a folder has wav for some samples and flac for others. */
		are_alternatives &= field->optional && it->count < MAX_ALTERNATIVES &&
				    (field_is_extension(field->name, FILE_AUDIO) ||
				     field_is_extension(field->name, FILE_VIDEO));
		if (it->count < MAX_ALTERNATIVES)
			it->columns[it->count++] = (uint32_t)(column - dataset->columns.at);
	}
	return it->count == 1 || are_alternatives
		       ? 0
		       : fail(EINVAL, "any of %s could be the %s; set %s_field", names, kind, kind);
}

static int find_named(struct media_field *it, struct schema *schema, const char *name)
{
	struct phrase option = phrase_of("%s_field", file_kind_name(it->kind));
	long column = column_need(schema, option.text, name);
	const struct field *field = column < 0 ? NULL : schema_field(schema, (size_t)column);

	if (!field)
		return (int)column;
	if (!field->ragged || !field->opaque)
		return fail(EINVAL, "%s: %s is %s, not the bytes of files", option.text, name,
			    field_phrase(field).text);
	it->columns[it->count++] = (uint32_t)column;
	return 0;
}

static int find_moment(struct schema *schema, const struct moment *moment, long *column)
{
	const struct field *field;

	*column = *moment->field ? column_need(schema, "span", moment->field) : NO_FIELD;
	if (*column < 0)
		return *moment->field ? -EINVAL : 0;
	field = schema_field(schema, (size_t)*column);
	if (field->dtype == RF_TEXT ||
	    (!field->ragged && field_bytes(field) == rf_dtype_size(field->dtype)))
		return 0;
	return fail(EINVAL, "span: %s is %s, not a number of seconds", field->name,
		    field_phrase(field).text);
}

/* In NeMo's manifests, each of many rows may be a part of one long file. */
static int check_parts_are_heeded(const struct media_field *it, struct schema *schema)
{
	const struct dataset *dataset = schema->dataset;

	if (it->span.start.is_given || column_find(schema, "offset") == NO_FIELD ||
	    column_find(schema, "duration") == NO_FIELD || !dataset_named_files(dataset))
		return 0;
	return fail(
		EINVAL,
		"the rows have an offset and a duration, but whole files would be decoded; begin "
		"%s with span(offset, duration), or with span(0) if that is meant",
		file_kind_name(it->kind));
}

int media_field_bind(struct media_field *it, const struct step_binding *binding,
		     enum file_kind kind, const char *name, const struct span_op *span)
{
	struct schema *schema = binding->schema;
	int err;

	*it = (struct media_field){ binding, kind, .span = *span,
				    .decimal_mark = schema->dataset->decimal_mark };
	err = (name ? find_named(it, schema, name) : find_obvious(it, schema->dataset))
		      ?: column_check_is_single(schema->dataset, it->columns[0], file_kind_name(kind))
		      ?: find_moment(schema, &span->start, &it->start)
		      ?: find_moment(schema, &span->duration, &it->duration)
		      ?: find_moment(schema, &span->end, &it->end)
		      ?: check_parts_are_heeded(it, schema);
	for (size_t i = 0; err == 0 && i < it->count; i++) {
		struct schema_entry *entry = &schema->entries.at[it->columns[i]];

		entry->is_claimed = true;
		entry->decoded_as |= 1U << kind;
	}
	return err;
}

long media_field_add_result(const struct media_field *it, struct schema *schema,
			    struct field result)
{
	const char *name = file_kind_name(it->kind);
	long number;

	for (size_t i = 1; i < it->count; i++)
		schema_hide(schema, it->columns[i]);
	if (same_text(schema_field(schema, it->columns[0])->name, name) &&
	    schema->entries.at[it->columns[0]].is_delivered)
		return schema_replace(schema, it->columns[0], result, FROM_SAMPLE_STEP);
	schema_hide(schema, it->columns[0]);
	number = schema_add(schema, field_named_after(result, name, ""), FROM_SAMPLE_STEP);
	if (number >= 0)
		schema->entries.at[number].is_data = true;
	return number;
}

static int read_moment(const struct media_field *it, const struct draft *draft, size_t row,
		       long column, struct moment *moment)
{
	const struct draft_field *field;
	struct slice value;
	int err;

	if (column == NO_FIELD)
		return 0;
	field = &draft->fields.at[column];
	value = draft_value(field, row);
	err = field->is_ragged
		      ? convert_text(&moment->seconds, RF_FLOAT64, (const char *)value.data,
				     value.size, it->decimal_mark)
		      : convert_numbers(&moment->seconds, RF_FLOAT64, value.data,
					field->layout.dtype, 1, false);
	return err < 0 ? fail_within(-EBADMSG, "its %s", moment->field) : 0;
}

int media_field_span(const struct media_field *it, const struct draft *draft, size_t row,
		     struct time_span *span)
{
	struct span_op op = it->span;

	return read_moment(it, draft, row, it->start, &op.start)
		       ?: read_moment(it, draft, row, it->duration, &op.duration)
		       ?: read_moment(it, draft, row, it->end, &op.end)
		       ?: span_op_evaluate(&op, span);
}

static int open_value(const struct draft *draft, uint32_t column, size_t row,
		      struct media_file *file)
{
	const struct dataset *dataset = draft->schema->dataset;
	struct slice value = draft_value(&draft->fields.at[column], row);
	uint64_t sample = (uint64_t)draft->indices.samples.at[row];
	const struct shard *shard;

	*file = (struct media_file){ { value.data, value.size } };
	if (value.data || !value.size)
		return 0;
	shard = table_shard(&dataset->tables.at[dataset->columns.at[column].table], sample);
	if (shard_lists_files(shard))
		return media_file_open_sample(file, dataset->files.at[shard->file].path, shard,
					      sample - shard->first);
	return media_file_open_part(file, &dataset->files.at[shard->file],
				    draft->fields.at[column].notes.at[row], value.size);
}

int media_column_open(const struct step_binding *binding, const struct draft *draft,
		      uint32_t column, size_t row, struct media_file *file)
{
	int err = open_value(draft, column, row, file);

	file->input.progress = binding->progress;
	return err;
}

int media_field_open(const struct media_field *it, const struct draft *draft, size_t row,
		     struct media_file *file)
{
	size_t found = 0;

	for (size_t i = 1; i < it->count; i++) {
		if (!draft_value(&draft->fields.at[it->columns[i]], row).size)
			continue;
		if (draft_value(&draft->fields.at[it->columns[found]], row).size)
			return fail(EBADMSG, "it has both %s and %s; set %s_field",
				    draft->fields.at[it->columns[found]].layout.name,
				    draft->fields.at[it->columns[i]].layout.name,
				    file_kind_name(it->kind));
		found = i;
	}
	return media_column_open(it->binding, draft, it->columns[found], row, file);
}

int media_keep_beating(void *binding)
{
	progress_heartbeat(((const struct step_binding *)binding)->progress);
	return 0;
}
