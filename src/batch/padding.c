#include "batch/padding.h"

#include "base/cleanup.h"
#include "simd/convert.h"

void padding_free(struct padding *padding)
{
	vec_free(&padding->columns);
}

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

int padding_init(struct padding *padding, struct dataset *dataset, const struct rf_options *options)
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
	return err < 0 ? err : add_columns(padding, dataset, &items, options->dtype);
}

const struct padded_column *padding_find(const struct padding *padding, long column)
{
	vec_each (padded, &padding->columns)
		if (padded->column == column)
			return padded;
	return NULL;
}

size_t padding_field_count(const struct padding *padding)
{
	return padding->row_length ? 2 : padding->columns.count;
}

struct field padding_field(const struct padding *padding, const struct dataset *dataset,
			   size_t which)
{
	struct field field = { .dtype = RF_INT64 };

	if (padding->row_length) {
		field = (struct field){ .dtype = RF_INT32,
					.ndim = 1,
					.shape = { padding->row_length } };
		snprintf(field.name, sizeof(field.name), "%s",
			 which ? POSITIONS_FIELD : SEGMENTS_FIELD);
	} else {
		const char *name =
			dataset->columns.at[padding->columns.at[which].column].field.name;

		text_append(field.name, sizeof(field.name), "%s" LENGTH_SUFFIX, name);
	}
	return field;
}

uint64_t ragged_length(const struct target *target, const struct layout_field *field, size_t row)
{
	size_t size;

	target_value(target, field, row, &size);
	return size / rf_dtype_size(field->dtype);
}

static const uint8_t *ragged_data(const struct target *target, const struct layout_field *field,
				  size_t row)
{
	return target_value(target, field, row, &(size_t){ 0 });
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

static void pad_rows(const struct target *target, const struct layout_field *field, uint64_t value,
		     uint8_t *to, uint64_t width, int64_t *lengths)
{
	size_t element = rf_dtype_size(field->dtype);

	for (size_t row = 0; row < target->rows; row++, to += width * element) {
		uint64_t length = ragged_length(target, field, row);

		memcpy(to, ragged_data(target, field, row), length * element);
		padding_fill(to + length * element, to + width * element, value, element);
		lengths[row] = (int64_t)length;
	}
}

static void pack_rows(const struct target *target, const struct layout_field *field, uint64_t value,
		      uint8_t *rows, uint64_t width, const struct batch_indices *indices)
{
	size_t element = rf_dtype_size(field->dtype);
	size_t which = 0;

	vec_each (end, &indices->row_ends) {
		uint8_t *to = rows;

		for (; which < *end; which++) {
			const struct piece *piece = &indices->pieces.at[which];
			/* Where it can be, only the piece is read. */
			uint64_t start = ragged_length(target, field, which) == piece->length
						 ? 0
						 : piece->start;

			to = mempcpy(to, ragged_data(target, field, which) + start * element,
				     piece->length * element);
		}
		rows += width * element;
		padding_fill(to, rows, value, element);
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

static uint64_t padded_width(const struct padding *padding, const struct target *target,
			     const struct layout_field *field)
{
	uint64_t longest = 0;

	for (size_t row = 0; row < target->rows; row++)
		longest = MAX(longest, ragged_length(target, field, row));
	return divide_up(longest, padding->multiple) * padding->multiple;
}

uint8_t *padding_claim(struct target *target, struct layout_field *field, size_t rows,
		       uint64_t width)
{
	uint64_t bytes = rows * width * rf_dtype_size(field->dtype);
	uint8_t *to = heap_claim(target, bytes, LAYOUT_ALIGNMENT);

	field->ndim = 1;
	field->shape[0] = width;
	field->data_at = to ? (uint64_t)(to - target->memory) : 0;
	field->bytes = bytes;
	field->offsets_at = 0;
	return to;
}

void padding_apply(const struct padding *padding, const struct batch_indices *indices,
		   struct target *target, struct layout_field *columns,
		   const struct layout_field *added)
{
	size_t rows = padding->row_length ? indices->row_ends.count : target->rows;

	for (size_t i = 0; i < padding->columns.count; i++) {
		const struct padded_column *padded = &padding->columns.at[i];
		const struct layout_field ragged = columns[padded->column];
		uint64_t width = padding->row_length ? padding->row_length
						     : padded_width(padding, target, &ragged);
		uint8_t *to = padding_claim(target, &columns[padded->column], rows, width);

		if (to && padding->row_length)
			pack_rows(target, &ragged, padded->value, to, width, indices);
		else if (to)
			pad_rows(target, &ragged, padded->value, to, width,
				 (int64_t *)(target->memory + added[i].data_at));
	}
	if (padding->row_length)
		number_tokens(indices, padding->row_length,
			      (int32_t *)(target->memory + added[0].data_at),
			      (int32_t *)(target->memory + added[1].data_at));
}
