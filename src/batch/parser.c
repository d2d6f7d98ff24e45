#include "batch/parser.h"

#include <math.h>

#include "base/convert.h"
#include "base/utf8.h"

static size_t column_number(const struct parser *parser, const struct column *column)
{
	return (size_t)(column - parser->dataset->columns.at);
}

static struct draft_field *field_of(const struct parser *parser, const struct column *column)
{
	return &parser->draft->fields.at[column_number(parser, column)];
}

static const char *survey_hint(const struct parser *parser)
{
	return parser->shard->sampled ? " (survey=all finds the fields from every record)" : "";
}

static int parser_find(struct sink *sink, const char *name, size_t length, uint32_t *field)
{
	struct parser *parser = (struct parser *)sink;
	long found = fields_find(&parser->table->fields, name, length, parser->next_field);

	*field = found < 0 ? NOT_WANTED : (uint32_t)found;
	parser->next_field = (size_t)(found + 1);
	if (found >= 0 || parser->dataset->is_selection)
		return 0;
	return fail(EBADMSG, "it has a field named %.*s, which others haven't%s",
		    (int)MIN(length, FIELD_NAME_MAX), name, survey_hint(parser));
}

static bool is_text(const struct value *value, const struct field *source)
{
	return value->dtype == RF_TEXT || value->opaque ||
	       (source->opaque && value->dtype == RF_UINT8);
}

static int fail_type(const struct parser *parser, const struct column *column,
		     const struct value *value)
{
	return fail(EBADMSG, "it is %s, where others have %s%s",
		    value->opaque ? "bytes" : rf_dtype_name(value->dtype),
		    column->field.opaque ? "bytes" : rf_dtype_name(column->field.dtype),
		    survey_hint(parser));
}

static int fail_length(const struct parser *parser, const struct column *column, uint64_t count)
{
	const char *hint = parser->table->format->if_lengths_differ;

	return fail(EBADMSG, "its %s has %lu values, where others have %lu%s", column->field.name,
		    count, field_bytes(&column->field) / rf_dtype_size(column->field.dtype),
		    hint ? hint : survey_hint(parser));
}

/* Unless the user asked, only JSON's numbers change type, and then without loss. */
static int convert(const struct parser *parser, const struct column *column, uint8_t *to,
		   const struct value *value, bool as_text)
{
	enum rf_dtype dtype = column->field.dtype;

	if (!column->is_typed && (column->field.rule != FIELD_JSON || as_text || dtype == RF_TEXT))
		return fail_type(parser, column, value);
	if (as_text && !column->field.ragged && !column->field.ndim)
		return convert_text(to, dtype, value->data, value->size,
				    parser->dataset->decimal_mark);
	if (as_text || dtype == RF_TEXT)
		return fail_type(parser, column, value);
	if (convert_numbers(to, dtype, value->data, value->dtype,
			    value->size / rf_dtype_size(value->dtype), !column->is_typed) < 0)
		return fail(EBADMSG, "%s%s%s", rf_last_error(),
			    column->is_typed ? "" : "; dtype can name a type for it",
			    column->is_typed ? "" : survey_hint(parser));
	return 0;
}

static int put_dense(struct parser *parser, const struct column *column, const struct value *value,
		     bool as_text)
{
	const struct field *field = &column->field;
	uint64_t size = field_of(parser, column)->row_size;
	uint8_t *to = field_of(parser, column)->data + parser->row * size;
	uint64_t count;
	int err;

	if (value->ndim > 1 &&
	    (value->ndim != field->ndim ||
	     memcmp(value->shape, field->shape, field->ndim * sizeof(uint64_t)) != 0))
		return fail(EBADMSG, "its %s isn't %s, as others are%s", field->name,
			    field_phrase(field).text, survey_hint(parser));
	if (value->dtype == field->dtype && value->size == size && !as_text) {
		if (to != value->data && size)
			memcpy(to, value->data, size);
		return 0;
	}
	count = value->size / rf_dtype_size(value->dtype);
	if (!as_text &&
	    (value->dtype == field->dtype || count * rf_dtype_size(field->dtype) != size))
		return fail_length(parser, column, count);
	err = convert(parser, column, to, value, as_text);
	return err < 0 ? fail_within(err, "its %s", field->name) : 0;
}

static void point_at(struct parser *parser, const struct column *column, const void *data,
		     uint64_t size)
{
	field_of(parser, column)->slices.at[parser->row] =
		(struct slice){ size ? (uint8_t *)data : parser->record.data, size };
}

static int put_ragged(struct parser *parser, const struct column *column, const struct value *value,
		      bool as_text)
{
	const struct field *field = &column->field;
	size_t element = rf_dtype_size(field->dtype);
	bool is_same = value->dtype == field->dtype || (as_text && field->dtype == RF_TEXT);
	uint64_t size = is_same ? value->size : value->size / rf_dtype_size(value->dtype) * element;
	uintptr_t in_record = (uintptr_t)value->data - (uintptr_t)parser->record.data;
	uint8_t *to;
	int err = 0;

	if (is_same && value->dtype != field->dtype && utf8_valid_prefix(value->data, size) < size)
		return fail(EBADMSG, "its %s isn't UTF-8 text", field->name);
	if (!size ||
	    (is_same && parser->record.data && range_fits(in_record, size, parser->record.size) &&
	     !((uintptr_t)value->data & (element - 1)))) {
		point_at(parser, column, value->data, size);
		return 0;
	}
	to = draft_take(parser->draft, column_number(parser, column), size, element);
	if (!to)
		return -ENOMEM;
	if (is_same)
		memcpy(to, value->data, size);
	else
		err = convert(parser, column, to, value, as_text);
	point_at(parser, column, to, size);
	return err < 0 ? fail_within(err, "its %s", field->name) : 0;
}

static int parser_put(struct sink *sink, uint32_t field, const struct value *value)
{
	struct parser *parser = (struct parser *)sink;
	const struct column *column = (const struct column *)sink->wanted[field];
	uint64_t *turn = &parser->turns.at[column_number(parser, column)];
	bool as_text = is_text(value, &parser->table->fields.at[field]);

	parser->values += *turn != parser->turn;
	*turn = parser->turn;
	return (column->field.ragged ? put_ragged : put_dense)(parser, column, value, as_text);
}

static int parser_leave(struct sink *sink, uint32_t field, uint64_t offset, uint64_t size)
{
	struct parser *parser = (struct parser *)sink;
	const struct column *column = (const struct column *)sink->wanted[field];
	size_t number = column_number(parser, column);

	if (!parser->draft->schema->entries.at[number].decoded_as)
		return 0;
	parser->values += parser->turns.at[number] != parser->turn;
	parser->turns.at[number] = parser->turn;
	field_of(parser, column)->slices.at[parser->row] = (struct slice){ NULL, size };
	return draft_note(field_of(parser, column), parser->row, offset) ?: 1;
}

static int put_absent(struct parser *parser, const struct column *column)
{
	const struct field *field = &column->field;
	static const double not_a_number = NAN;
	struct value fallback = { &(int64_t){ -1 }, 8, RF_INT64 };

	if (field->ragged) {
		point_at(parser, column, NULL, 0);
		return 0;
	}
	if (field->rule != FIELD_CLASS)
		fallback = (struct value){ &not_a_number, 8, RF_FLOAT64 };
	if ((field->rule == FIELD_CLASS || field->rule == FIELD_JSON) &&
	    put_dense(parser, column, &fallback, false) == 0)
		return 0;
	return fail(EBADMSG, "it has no %s%s", field->name, survey_hint(parser));
}

int parser_take(struct parser *parser, const struct shard *shard, struct record record, size_t row)
{
	const struct dataset *dataset = parser->dataset;
	int err;

	parser->shard = shard;
	parser->record = record;
	parser->row = row;
	parser->values = 0;
	parser->turn++;
	err = shard->format->parse(shard, record, &parser->sink);
	for (size_t i = 0;
	     err == 0 && parser->values < parser->columns && i < dataset->columns.count; i++)
		if (&dataset->tables.at[dataset->columns.at[i].table] == parser->table &&
		    parser->turns.at[i] != parser->turn)
			err = put_absent(parser, &dataset->columns.at[i]);
	return err;
}

int parser_init(struct parser *parser, struct draft *draft, const struct table *table)
{
	const struct dataset *dataset = draft->schema->dataset;

	*parser = (struct parser){
		{ parser_put, parser_find, table->wanted, parser_leave }, dataset, table, draft
	};
	vec_each (column, &dataset->columns) {
		parser->columns += &dataset->tables.at[column->table] == table;
		if (vec_push(&parser->turns, 0) < 0)
			return -ENOMEM;
	}
	return 0;
}

void parser_free(struct parser *parser)
{
	sink_free(&parser->sink);
	vec_free(&parser->turns);
}
