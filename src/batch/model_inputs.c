#include "batch/model_inputs.h"

#include "simd/convert.h"

#define POSITION_IDS_FIELD "position_ids"
#define SEQ_IDX_FIELD "seq_idx"

static bool is_signed(enum rf_dtype dtype)
{
	return dtype == RF_INT8 || dtype == RF_INT16 || dtype == RF_INT32 || dtype == RF_INT64;
}

static long find_column(const struct dataset *dataset, const char *name)
{
	vec_each (column, &dataset->columns)
		if (same_text(column->field.name, name))
			return column - dataset->columns.at;
	return NO_COLUMN;
}

/* Even if `fields` leaves them out. */
static bool has_labels(const struct dataset *dataset)
{
	vec_each (table, &dataset->tables)
		vec_each (field, &table->fields)
			if (same_text(*table->name ? table->name : field->name, LABELS_FIELD) &&
			    field_is_list(field))
				return true;
	return false;
}

static bool is_one_number(const struct field *field)
{
	return !field->ragged && !field->ndim && field->dtype <= RF_FLOAT64;
}

static void find_labels(struct model_inputs *inputs, const struct padding *padding,
			const struct dataset *dataset)
{
	long labels = find_column(dataset, LABELS_FIELD), label = find_column(dataset, "label");
	const struct padded_column *padded = padding_find(padding, labels);
	const struct field *field = labels == NO_COLUMN ? NULL : &dataset->columns.at[labels].field;

	if (field && is_signed(field->dtype) &&
	    (padded || (padding->has_ids && is_one_number(field))))
		inputs->labels = labels;
	if (padded && inputs->labels != NO_COLUMN) {
		convert_numbers(&inputs->ignored, RF_INT64, &padded->value, field->dtype, 1, true);
		inputs->ignored = inputs->ignored < 0 ? inputs->ignored : IGNORED_LABEL;
	}
	if (field || !padding->has_ids)
		return;
	if (label != NO_COLUMN && is_one_number(&dataset->columns.at[label].field))
		inputs->label = label;
	/* Only a causal model takes packed rows. Padded ones may be for any task. */
	inputs->makes_labels = padding->row_length && !has_labels(dataset);
}

static int add(field_vec *added, const char *name, enum rf_dtype dtype, uint64_t length,
	       bool is_list)
{
	struct field field = { .dtype = dtype,
			       .ragged = is_list && !length,
			       .ndim = is_list && length,
			       .shape = { length } };

	snprintf(field.name, sizeof(field.name), "%s", name);
	return vec_push(added, field);
}

int model_inputs_init(struct model_inputs *inputs, const struct padding *padding,
		      struct dataset *dataset, field_vec *added)
{
	uint64_t length = padding->row_length;
	int err = 0;

	*inputs = (struct model_inputs){
		.applies = padding->columns.count,
		.row_length = length,
		.ids = find_column(dataset, IDS_FIELD),
		.mask = find_column(dataset, MASK_FIELD),
		.positions = find_column(dataset, POSITION_IDS_FIELD),
		.segments = find_column(dataset, SEQ_IDX_FIELD),
		.labels = NO_COLUMN,
		.label = NO_COLUMN,
		.ignored = IGNORED_LABEL,
		.first_field = dataset->columns.count + added->count,
	};
	if (padding->has_ids && !length)
		inputs->lengths_field =
			dataset->columns.count +
			(size_t)(padding_find(padding, inputs->ids) - padding->columns.at);
	find_labels(inputs, padding, dataset);
	inputs->makes_mask = padding->has_ids && !length && inputs->mask == NO_COLUMN;
	if (!padding_find(padding, inputs->mask))
		inputs->mask = NO_COLUMN;
	if (length && inputs->mask != NO_COLUMN)
		column_retype(&dataset->columns.at[inputs->mask], RF_INT64);

	if (length && (err = add(added, POSITION_IDS_FIELD, RF_INT64, length, true)) == 0)
		err = add(added, SEQ_IDX_FIELD, RF_INT32, length, true);
	if (err == 0 && inputs->makes_mask)
		err = add(added, MASK_FIELD, RF_INT64, 0, true);
	if (err == 0 && inputs->makes_labels)
		err = add(added, LABELS_FIELD, RF_INT64, length, true);
	if (err == 0 && inputs->label != NO_COLUMN)
		err = add(added, LABELS_FIELD,
			  dataset->columns.at[inputs->label].field.dtype <= RF_INT64 ? RF_INT64
										     : RF_FLOAT32,
			  0, false);
	return err;
}

bool model_inputs_hide(const struct model_inputs *inputs, size_t field)
{
	return inputs->row_length &&
	       ((long)field == inputs->mask || (long)field == inputs->positions ||
		(long)field == inputs->segments);
}

int model_inputs_check(const struct model_inputs *inputs, const struct target *target, size_t row)
{
	const uint8_t *mask;
	size_t size;

	if (!inputs->row_length || inputs->mask == NO_COLUMN || !heap_is_whole(&target->heap))
		return 0;
	mask = target_value(target, &target->fields[inputs->mask], row, &size);
	for (size_t at = 0; at < size; at += sizeof(int64_t))
		if (!load_u64(mask + at))
			return fail(EBADMSG,
				    "its " MASK_FIELD
				    " has zeroes, so packing would take its padding "
				    "for text; tokenize without padding, or use pad in place of "
				    "packing");
	return 0;
}

static void *data_of(const struct target *target, const struct layout_field *field)
{
	return target->memory + field->data_at;
}

static uint64_t width_of(const struct layout_field *field)
{
	return field->ndim ? field->shape[0] : 1;
}

/* A signed number's low bytes are the same number in a narrower type. */
static void ignore(const struct model_inputs *inputs, const struct target *target,
		   const struct layout_field *labels, uint64_t first, uint64_t end)
{
	size_t element = rf_dtype_size(labels->dtype);
	uint8_t *data = data_of(target, labels);

	padding_fill(data + first * element, data + end * element, (uint64_t)inputs->ignored,
		     element);
}

static bool stands_in(const struct batch_indices *indices, const uint8_t *substitutions,
		      size_t which)
{
	return substitutions && (which >= indices->real || substitutions[which]);
}

static void number_sequence(int64_t *positions, int32_t *numbers, uint64_t length, int32_t number)
{
	for (uint64_t i = 0; i < length; i++) {
		positions[i] = (int64_t)i;
		numbers[i] = number;
	}
}

/*
 * Variable-length attention wants every token in some sequence, so padding makes sequences too.
 * None is longer than the row's longest document, which is all that the model is known to have room
 * for.
 */
static void number_sequences(const struct batch_indices *indices, uint64_t width,
			     int64_t *positions, int32_t *numbers)
{
	uint64_t at = 0, row_end = 0;
	int32_t number = 0;
	size_t which = 0;

	vec_each (end, &indices->row_ends) {
		uint64_t longest = 1;

		for (row_end += width; which < *end || at < row_end;) {
			uint64_t length = which < *end ? indices->pieces.at[which++].length
						       : MIN(longest, row_end - at);

			number_sequence(positions + at, numbers + at, length, number);
			longest = MAX(longest, length);
			number += length > 0;
			at += length;
		}
	}
}

/* Each label is predicted from the token before, which for a first is another document's. */
static void ignore_between_documents(const struct model_inputs *inputs,
				     const struct batch_indices *indices,
				     const uint8_t *substitutions, const struct target *target,
				     const struct layout_field *labels)
{
	uint64_t at = 0, row_end = 0;
	size_t which = 0;

	vec_each (end, &indices->row_ends) {
		for (; which < *end; which++) {
			uint32_t length = indices->pieces.at[which].length;

			ignore(inputs, target, labels, at,
			       at + (stands_in(indices, substitutions, which) ? length
									      : MIN(length, 1)));
			at += length;
		}
		row_end += inputs->row_length;
		if (inputs->makes_labels)
			ignore(inputs, target, labels, at, row_end);
		at = row_end;
	}
}

static void copy_as(const struct target *target, const struct layout_field *to,
		    const struct layout_field *from)
{
	if (to->dtype == from->dtype)
		memcpy(data_of(target, to), data_of(target, from), to->bytes);
	else if (convert_numbers(data_of(target, to), to->dtype, data_of(target, from), from->dtype,
				 to->bytes / rf_dtype_size(to->dtype), false) < 0)
		memset(data_of(target, to), 0xff, to->bytes); /* -1 or NaN, which no loss takes */
}

static void finish_packed(const struct model_inputs *inputs, const struct batch_indices *indices,
			  const uint8_t *substitutions, const struct target *target,
			  const struct layout_field *fields)
{
	const struct layout_field *added = fields + inputs->first_field;

	number_sequences(indices, inputs->row_length, data_of(target, &added[0]),
			 data_of(target, &added[1]));
	if (inputs->makes_labels)
		copy_as(target, &added[2], &fields[inputs->ids]);
	if (inputs->makes_labels || inputs->labels != NO_COLUMN)
		ignore_between_documents(inputs, indices, substitutions, target,
					 inputs->makes_labels ? &added[2]
							      : &fields[inputs->labels]);
}

static void make_mask(const struct target *target, const struct layout_field *field,
		      const int64_t *lengths)
{
	int64_t *mask = data_of(target, field);

	for (size_t row = 0; row < target->rows; row++, mask += width_of(field)) {
		padding_fill((uint8_t *)mask, (uint8_t *)(mask + lengths[row]), 1, sizeof(*mask));
		padding_fill((uint8_t *)(mask + lengths[row]), (uint8_t *)(mask + width_of(field)),
			     0, sizeof(*mask));
	}
}

static void finish_padded(const struct model_inputs *inputs, const struct batch_indices *indices,
			  const uint8_t *substitutions, const struct target *target,
			  const struct layout_field *fields)
{
	const struct layout_field *added = fields + inputs->first_field;
	const struct layout_field *labels = &added[inputs->makes_mask];
	const int64_t *lengths = data_of(target, &fields[inputs->lengths_field]);

	if (inputs->makes_mask)
		make_mask(target, added, lengths);
	if (inputs->label != NO_COLUMN)
		copy_as(target, labels, &fields[inputs->label]);
	else if (inputs->labels != NO_COLUMN)
		labels = &fields[inputs->labels];
	else
		return;
	for (size_t row = 0; row < target->rows && is_signed(labels->dtype); row++)
		if (stands_in(indices, substitutions, row))
			ignore(inputs, target, labels, row * width_of(labels),
			       (row + 1) * width_of(labels));
}

void model_inputs_apply(const struct model_inputs *inputs, const struct batch_indices *indices,
			const uint8_t *substitutions, struct target *target,
			struct layout_field *fields)
{
	if (inputs->makes_mask)
		padding_claim(target, &fields[inputs->first_field], target->rows,
			      fields[inputs->ids].shape[0]);
	if (inputs->applies && heap_is_whole(&target->heap))
		(inputs->row_length ? finish_packed : finish_padded)(inputs, indices, substitutions,
								     target, fields);
}
