#include "batch/collator.h"

#include <math.h>

#include "base/utf8.h"
#include "simd/convert.h"

static size_t column_number(const struct collator *collator, const struct column *column)
{
	return (size_t)(column - collator->dataset->columns.at);
}

static const char *survey_hint(const struct collator *collator)
{
	return collator->shard->sampled ? " (survey=all finds the fields from every record)" : "";
}

static int collator_find(struct sink *sink, const char *name, size_t length, uint32_t *field)
{
	struct collator *collator = (struct collator *)sink;
	long found = fields_find(&collator->table->fields, name, length, collator->next_field);

	*field = found < 0 ? NOT_WANTED : (uint32_t)found;
	collator->next_field = (size_t)(found + 1);
	if (found >= 0 || collator->dataset->is_selection)
		return 0;
	return fail(EBADMSG, "it has a field named %.*s, which others haven't%s",
		    (int)MIN(length, FIELD_NAME_MAX), name, survey_hint(collator));
}

static bool is_text(const struct value *value, const struct field *source)
{
	return value->dtype == RF_TEXT || value->opaque ||
	       (source->opaque && value->dtype == RF_UINT8);
}

static int fail_type(const struct collator *collator, const struct column *column,
		     const struct value *value)
{
	return fail(EBADMSG, "it is %s, where others have %s%s",
		    value->opaque ? "bytes" : rf_dtype_name(value->dtype),
		    column->field.opaque ? "bytes" : rf_dtype_name(column->field.dtype),
		    survey_hint(collator));
}

static int fail_length(const struct collator *collator, const struct column *column, uint64_t count)
{
	const char *hint = collator->table->format->if_lengths_differ;

	return fail(EBADMSG, "its %s has %lu values, where others have %lu%s", column->field.name,
		    count, field_bytes(&column->field) / rf_dtype_size(column->field.dtype),
		    hint ? hint : survey_hint(collator));
}

/* Unless the user asked, only JSON's numbers change type, and then without loss. */
static int convert(const struct collator *collator, const struct column *column, uint8_t *to,
		   const struct value *value, bool as_text)
{
	enum rf_dtype dtype = column->field.dtype;

	if (!column->is_typed && (column->field.rule != FIELD_JSON || as_text || dtype == RF_TEXT))
		return fail_type(collator, column, value);
	if (as_text && !column->field.ragged && !column->field.ndim)
		return convert_text(to, dtype, value->data, value->size,
				    collator->dataset->decimal_mark);
	if (as_text || dtype == RF_TEXT)
		return fail_type(collator, column, value);
	if (convert_numbers(to, dtype, value->data, value->dtype,
			    value->size / rf_dtype_size(value->dtype), !column->is_typed) < 0)
		return fail(EBADMSG, "%s%s%s", rf_last_error(),
			    column->is_typed ? "" : "; dtype can name a type for it",
			    column->is_typed ? "" : survey_hint(collator));
	return 0;
}

static int put_dense(struct collator *collator, const struct column *column,
		     const struct value *value, bool as_text)
{
	const struct layout_field *layout =
		&collator->target->fields[column_number(collator, column)];
	const struct field *field = &column->field;
	uint64_t size = field_bytes(field);
	uint8_t *to = collator->target->memory + layout->data_at + collator->row * size;
	uint64_t count;
	int err;

	if (value->ndim > 1 &&
	    (value->ndim != field->ndim ||
	     memcmp(value->shape, field->shape, field->ndim * sizeof(uint64_t)) != 0))
		return fail(EBADMSG, "its %s isn't %s, as others are%s", field->name,
			    field_phrase(field).text, survey_hint(collator));
	if (value->dtype == field->dtype && value->size == size && !as_text) {
		if (to != value->data && size)
			memcpy(to, value->data, size);
		return 0;
	}
	count = value->size / rf_dtype_size(value->dtype);
	if (!as_text &&
	    (value->dtype == field->dtype || count * rf_dtype_size(field->dtype) != size))
		return fail_length(collator, column, count);
	err = convert(collator, column, to, value, as_text);
	return err < 0 ? fail_within(err, "its %s", field->name) : 0;
}

uint8_t *target_value(const struct target *target, const struct layout_field *field, size_t row,
		      size_t *size)
{
	const uint64_t *offsets = (const uint64_t *)(target->memory + field->offsets_at);

	*size = field->offsets_at ? offsets[target->rows + row] : field->bytes / target->rows;
	return target->memory + field->data_at + (field->offsets_at ? offsets[row] : row * *size);
}

uint8_t *heap_claim(struct target *target, uint64_t size, uint64_t alignment)
{
	struct heap *heap = &target->heap;
	uint64_t at = align_up(heap->used, alignment);

	heap->used = at + size;
	return heap_is_whole(heap) ? target->memory + heap->start + at : NULL;
}

static void point_at(struct collator *collator, const struct column *column, const uint8_t *data,
		     uint64_t size)
{
	const struct target *target = collator->target;
	const struct layout_field *layout = &target->fields[column_number(collator, column)];
	uint64_t *offsets = (uint64_t *)(target->memory + layout->offsets_at);

	/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a full heap is not null memory. */
	offsets[collator->row] = size ? (uint64_t)(data - target->memory) - layout->data_at : 0;
	offsets[target->rows + collator->row] = size;
}

static int put_ragged(struct collator *collator, const struct column *column,
		      const struct value *value, bool as_text)
{
	const struct field *field = &column->field;
	size_t element = rf_dtype_size(field->dtype);
	bool is_same = value->dtype == field->dtype || (as_text && field->dtype == RF_TEXT);
	uint64_t size = is_same ? value->size : value->size / rf_dtype_size(value->dtype) * element;
	uintptr_t in_record = (uintptr_t)value->data - (uintptr_t)collator->record.data;
	uint8_t *to;
	int err = 0;

	if (is_same && value->dtype != field->dtype && utf8_valid_prefix(value->data, size) < size)
		return fail(EBADMSG, "its %s isn't UTF-8 text", field->name);
	if (!size || (is_same && range_fits(in_record, size, collator->record.size) &&
		      !((uintptr_t)value->data & (element - 1)))) {
		point_at(collator, column, value->data, size);
		return 0;
	}
	to = heap_claim(collator->target, size, element);
	if (!to) {
		/* Padding has to know its length, to say how much room it will need too. */
		point_at(collator, column, collator->record.data, size);
		return 0;
	}
	if (is_same)
		memcpy(to, value->data, size);
	else
		err = convert(collator, column, to, value, as_text);
	point_at(collator, column, to, size);
	return err < 0 ? fail_within(err, "its %s", field->name) : 0;
}

static int collator_put(struct sink *sink, uint32_t field, const struct value *value)
{
	struct collator *collator = (struct collator *)sink;
	const struct column *column = (const struct column *)sink->wanted[field];
	uint64_t *turn = &collator->turns.at[column_number(collator, column)];
	bool as_text = is_text(value, &collator->table->fields.at[field]);

	collator->values += *turn != collator->turn;
	*turn = collator->turn;
	return (column->field.ragged ? put_ragged : put_dense)(collator, column, value, as_text);
}

static int put_absent(struct collator *collator, const struct column *column)
{
	const struct field *field = &column->field;
	static const double not_a_number = NAN;
	struct value fallback = { &(int64_t){ -1 }, 8, RF_INT64 };

	if (field->ragged) {
		point_at(collator, column, NULL, 0);
		return 0;
	}
	if (field->rule != FIELD_CLASS)
		fallback = (struct value){ &not_a_number, 8, RF_FLOAT64 };
	if ((field->rule == FIELD_CLASS || field->rule == FIELD_JSON) &&
	    put_dense(collator, column, &fallback, false) == 0)
		return 0;
	return fail(EBADMSG, "it has no %s%s", field->name, survey_hint(collator));
}

int collator_take(struct collator *collator, const struct shard *shard, struct record record,
		  size_t row)
{
	const struct dataset *dataset = collator->dataset;
	int err;

	collator->shard = shard;
	collator->record = record;
	collator->row = row;
	collator->values = 0;
	collator->turn++;
	err = shard->format->parse(shard, record, &collator->sink);
	for (size_t i = 0;
	     err == 0 && collator->values < collator->columns && i < dataset->columns.count; i++)
		if (&dataset->tables.at[dataset->columns.at[i].table] == collator->table &&
		    collator->turns.at[i] != collator->turn)
			err = put_absent(collator, &dataset->columns.at[i]);
	return err;
}

int collator_init(struct collator *collator, const struct dataset *dataset,
		  const struct table *table)
{
	*collator =
		(struct collator){ { collator_put, collator_find, table->wanted }, dataset, table };
	vec_each (column, &dataset->columns) {
		collator->columns += &dataset->tables.at[column->table] == table;
		if (vec_push(&collator->turns, 0) < 0)
			return -ENOMEM;
	}
	return 0;
}

void collator_free(struct collator *collator)
{
	sink_free(&collator->sink);
	vec_free(&collator->turns);
}
