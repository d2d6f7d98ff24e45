#include "batch/padding.h"

#include "base/cleanup.h"
#include "base/convert.h"

/* Finds the column's entry in "0,labels:-100", or else the one with no name. NULL if neither. */
static const char *value_for(const struct field *field, const string_vec *items, bool *is_named)
{
	const char *value = NULL;

	*is_named = false;
	vec_each (item, items) {
		const char *colon = strrchr(*item, ':');
		char name[FIELD_NAME_MAX];

		snprintf(name, sizeof(name), "%.*s", colon ? (int)(colon - *item) : 0, *item);
		*is_named = colon && same_text_in_any_case(text_trim(name), field->name);
		if (*is_named)
			return colon + 1;
		value = colon ? value : *item;
	}
	return value;
}

static bool is_whole(const struct field *field)
{
	return field->dtype != RF_BOOL && field->dtype <= RF_INT64 && !field->opaque;
}

static bool is_labels(const struct field *field)
{
	return is_whole(field) && same_text(field->name, LABELS_FIELD);
}

static bool is_named_like(const struct field *field, const char *suffix)
{
	size_t length = strlen(field->name);

	return length >= strlen(suffix) && same_text(field->name + length - strlen(suffix), suffix);
}

/* Whether it says something of each token, and 0 of padding. */
static bool describes_tokens(const struct field *field)
{
	return is_named_like(field, "_mask") || same_text(field->name, "token_type_ids") ||
	       same_text(field->name, "position_ids");
}

/* The value with no name is the pad token, which in these fields would be a target or a 1. */
static const char *usual_value(const struct padding *padding, const struct field *field,
			       const char *plain)
{
	if (is_labels(field))
		return plain && plain[strspn(plain, " ")] == '-' ? plain : "-100";
	return padding->has_ids && describes_tokens(field) ? "0" : NULL;
}

static bool is_typed_by_user(const struct column *column, const char *dtypes)
{
	return dtypes && (column->is_typed || !strchr(dtypes, ':') ||
			  (!column->field.ragged && strcasestr(dtypes, column->field.name)));
}

/* torch's embeddings and losses take no narrower integers, and its models no doubles. */
static void suit_model(struct column *column, const char *dtypes)
{
	const struct field *field = &column->field;
	bool is_target = same_text(field->name, LABELS_FIELD);
	bool is_input = field_is_list(field) &&
			(is_named_like(field, IDS_FIELD) || describes_tokens(field));

	if (is_typed_by_user(column, dtypes))
		return;
	if (is_whole(field) && (is_target || is_input))
		column_retype(column, RF_INT64);
	else if (is_target && field->dtype == RF_FLOAT64)
		column_retype(column, RF_FLOAT32);
}

/* A zeroed field if there are no input_ids to pad. */
static struct field find_ids(const struct padding *padding, const struct dataset *dataset,
			     const string_vec *items)
{
	vec_each (column, &dataset->columns)
		if (same_text(column->field.name, IDS_FIELD) && is_whole(&column->field) &&
		    field_is_list(&column->field) &&
		    (padding->row_length || value_for(&column->field, items, &(bool){ false })))
			return column->field;
	return (struct field){ 0 };
}

static int add_columns(struct padding *padding, struct dataset *dataset, const string_vec *items,
		       const char *dtypes)
{
	const struct field ids = find_ids(padding, dataset, items);
	bool has_ragged = false;
	size_t unmatched = 0;

	padding->has_ids = *ids.name;
	vec_each (item, items)
		unmatched += strchr(*item, ':') != NULL;
	vec_each (column, &dataset->columns)
		has_ragged |= field_is_list(&column->field) && column->field.ragged;
	vec_each (column, &dataset->columns) {
		struct padded_column padded = { (uint32_t)(column - dataset->columns.at) };
		struct field *field = &column->field;
		bool is_named;
		const char *value = value_for(field, items, &is_named);
		const char *usual = is_named ? NULL : usual_value(padding, field, value);
		bool goes_with_ids =
			padding->has_ids && (usual || same_text(field->name, ids.name)) &&
			(field->ragged || (!ids.ragged && field->shape[0] == ids.shape[0]));
		bool is_padded = field_is_list(field) &&
				 (padding->row_length || is_named || goes_with_ids ||
				  (value && (field->ragged || !has_ragged)));

		if (padding->has_ids || (is_padded && usual))
			suit_model(column, dtypes);
		if (!is_padded)
			continue;
		value = usual ? usual : value;
		unmatched -= is_named;
		field->ragged = true;
		if (value &&
		    convert_text(&padded.value, field->dtype, value, strlen(value), '.') < 0)
			return fail(EINVAL, "pad, for %s: %s (dtype can widen the field)",
				    field->name, rf_last_error());
		if (vec_push(&padding->columns, padded) < 0)
			return -ENOMEM;
	}
	if (unmatched)
		return fail(EINVAL, "pad names a field that isn't delivered as a list of numbers");
	return padding->columns.count
		       ? 0
		       : fail(EINVAL, "pad is set, but no field is a list of numbers");
}

static int add_outputs(struct padding *padding, struct schema *schema)
{
	static const struct field length = { .dtype = RF_INT64 };
	struct field row = { .dtype = RF_INT32, .ndim = 1, .shape = { padding->row_length } };

	schema->has_unknown_sizes |= !padding->row_length;
	vec_each (padded, &padding->columns) {
		const struct field *column = schema_field(schema, padded->column);
		struct field dense = row;

		dense.dtype = column->dtype;
		padded->output = schema_replace(schema, padded->column, dense, FROM_BATCH_STEP);
		if (!padding->row_length)
			padded->lengths = schema_add(
				schema, field_named_after(length, column->name, LENGTH_SUFFIX),
				FROM_BATCH_STEP);
		if (padded->output < 0 || padded->lengths < 0)
			return (int)MIN(padded->output, padded->lengths);
	}
	if (!padding->row_length)
		return 1;
	padding->segments = schema_add(schema, field_named_after(row, SEGMENTS_FIELD, ""),
				       FROM_BATCH_STEP);
	if (padding->segments < 0)
		return (int)padding->segments;
	padding->positions = schema_add(schema, field_named_after(row, POSITIONS_FIELD, ""),
					FROM_BATCH_STEP);
	return (int)MIN(padding->positions, 1);
}

int padding_bind(struct padding *padding, struct schema *schema, const struct rf_options *options)
{
	scoped(strings_free) string_vec items = { 0 };
	int err = options->pad ? strings_split(&items, options->pad) : 0;

	*padding = (struct padding){ .multiple = (uint64_t)options->pad_multiple,
				     .row_length = options->packing ? (uint64_t)options->seq_len
								    : 0 };
	if (!options->pad && !options->packing)
		return options->pad_multiple > 1 && options->max_tokens == RF_NONE
			       ? fail(EINVAL, "pad_multiple is set, but pad isn't")
			       : 0;
	return err ?: add_columns(padding, schema->dataset, &items, options->dtype)
		   ?: add_outputs(padding, schema);
}

const struct padded_column *padding_find(const struct padding *padding, long column)
{
	vec_each (padded, &padding->columns)
		if (padded->column == column)
			return padded;
	return NULL;
}

int padding_check(const struct padding *padding, const struct draft *draft, size_t row)
{
	const struct dataset *dataset = draft->schema->dataset;

	vec_each (padded, &padding->columns) {
		const struct column *column = &dataset->columns.at[padded->column];
		uint64_t length = draft_value_length(&draft->fields.at[padded->column], row);
		uint64_t expected = dataset->tables.at[column->table].format->is_stream
					    ? draft->indices.pieces.at[row].length
					    : dataset->lengths.at[draft->indices.samples.at[row]];

		if (length != expected)
			return fail(EBADMSG,
				    "its %s has %lu values, but packing goes by the %lu of its %s "
				    "(fields can leave it out)",
				    column->field.name, length, expected, dataset->measured->name);
	}
	return 0;
}

/* Each copy doubles what is there. */
void padding_fill(uint8_t *to, const uint8_t *end, uint64_t value, size_t element)
{
	size_t size = (size_t)(end - to);

	if (!value || !size) {
		memset(to, 0, size);
		return;
	}
	memcpy(to, &value, element);
	for (size_t done = element; done < size; done *= 2)
		memcpy(to + done, to, MIN(done, size - done));
}

static void pad_rows(const struct draft_field *from, uint64_t value, const struct draft_field *to,
		     int64_t *lengths)
{
	size_t element = rf_dtype_size(from->layout.dtype);

	for (size_t row = 0; row < from->rows; row++) {
		struct slice list = draft_value(from, row), padded = draft_value(to, row);

		padding_fill(mempcpy(padded.data, list.data, list.size), padded.data + padded.size,
			     value, element);
		lengths[row] = (int64_t)(list.size / element);
	}
}

static void pack_rows(const struct draft_field *from, uint64_t value, const struct draft_field *to,
		      const struct batch_indices *indices)
{
	size_t element = rf_dtype_size(from->layout.dtype);
	size_t which = 0;

	for (size_t row = 0; row < to->rows; row++) {
		struct slice packed = draft_value(to, row);
		uint8_t *at = packed.data;

		for (; which < indices->row_ends.at[row]; which++) {
			const struct piece *piece = &indices->pieces.at[which];
			struct slice list = draft_value(from, which);
			/* Where it can be, only the piece is read. */
			uint64_t start = list.size == piece->length * element ? 0 : piece->start;

			at = mempcpy(at, list.data + start * element, piece->length * element);
		}
		padding_fill(at, packed.data + packed.size, value, element);
	}
}

/* Segments count from 1, so that 0 marks padding. */
static void number_tokens(const struct batch_indices *indices, uint64_t width, int32_t *segments,
			  int32_t *positions)
{
	size_t which = 0;

	vec_each (end, &indices->row_ends) {
		uint64_t at = 0;

		for (int32_t segment = 1; which < *end; which++) {
			uint32_t length = indices->pieces.at[which].length;

			for (uint32_t i = 0; i < length; i++) {
				segments[at + i] = segment;
				positions[at + i] = (int32_t)i;
			}
			at += length;
			segment += length > 0;
		}
		memset(segments + at, 0, (width - at) * sizeof(*segments));
		memset(positions + at, 0, (width - at) * sizeof(*positions));
		segments += width;
		positions += width;
	}
}

void padding_plan(const struct padding *padding, struct draft *draft)
{
	for (size_t i = 0; !padding->row_length && i < padding->columns.count; i++) {
		const struct padded_column *padded = &padding->columns.at[i];
		const struct draft_field *column = &draft->fields.at[padded->column];
		uint64_t most = 0, width;

		vec_each (slice, &column->slices)
			most = MAX(most, slice->size);
		width = divide_up(most / rf_dtype_size(column->layout.dtype), padding->multiple) *
			padding->multiple;
		draft_set_shape(&draft->fields.at[padded->output], 1, &width);
	}
}

void padding_run(const struct padding *padding, const struct draft *draft)
{
	const struct draft_field *fields = draft->fields.at;

	vec_each (padded, &padding->columns) {
		const struct draft_field *from = &fields[padded->column],
					 *to = &fields[padded->output];

		if (!padding->row_length)
			pad_rows(from, padded->value, to, (int64_t *)fields[padded->lengths].data);
		else if (to->data)
			pack_rows(from, padded->value, to, &draft->indices);
	}
	if (padding->row_length)
		number_tokens(&draft->indices, padding->row_length,
			      (int32_t *)fields[padding->segments].data,
			      (int32_t *)fields[padding->positions].data);
}
