/*
 * The step that pads or packs, and adds what Hugging Face's models take besides the tokens:
 * targets, a mask and positions.
 */
#include "base/convert.h"
#include "batch/padding.h"
#include "dataset/leaves.h"

#define POSITION_IDS_FIELD "position_ids"
#define SEQ_IDX_FIELD "seq_idx"

/* Each field is NO_FIELD if there is none. */
struct model_inputs {
	struct pipeline_step step;
	struct padding padding;
	const struct padded_column *ids;
	long stored_mask;		/* that packing leaves out */
	long mask, positions, segments; /* that it makes */
	long labels;			/* that it can mark as no target */
	long labels_from;		/* if it makes those: the ids, or a stored class or score */
	int64_t ignored;		/* the label that is no target */
	bool hides_filler;
};

static bool is_signed(enum rf_dtype dtype)
{
	return dtype == RF_INT8 || dtype == RF_INT16 || dtype == RF_INT32 || dtype == RF_INT64;
}

static long find_column(const struct dataset *dataset, const char *name)
{
	vec_each (column, &dataset->columns)
		if (same_text(column->field.name, name))
			return column - dataset->columns.at;
	return NO_FIELD;
}

/* Even if `fields` leaves them out. */
static bool has_labels(const struct dataset *dataset)
{
	vec_each (table, &dataset->tables)
		vec_each (field, &table->fields)
			if (same_text(*table->name ? table->name : field->name, LABELS_FIELD) &&
			    field_is_list(field))
				return true;
	return leaves_include(dataset, LABELS_FIELD);
}

static bool is_one_number(const struct field *field)
{
	return !field->ragged && !field->ndim && field->dtype <= RF_FLOAT64;
}

static int add(struct schema *schema, long *number, const char *name, enum rf_dtype dtype,
	       uint32_t ndim, uint64_t length)
{
	struct field field = { .dtype = dtype, .ndim = ndim, .shape = { length } };

	*number = schema_add(schema, field_named_after(field, name, ""), FROM_BATCH_STEP);
	return (int)MIN(*number, 0);
}

static int bind_labels(struct model_inputs *it, struct schema *schema)
{
	const struct padding *padding = &it->padding;
	const struct dataset *dataset = schema->dataset;
	long labels = find_column(dataset, LABELS_FIELD), label = find_column(dataset, "label");
	const struct padded_column *padded = padding_find(padding, labels);
	const struct field *field = labels == NO_FIELD ? NULL : schema_field(schema, labels);

	if (field && is_signed(field->dtype) && (padded || (it->ids && is_one_number(field))))
		it->labels = padded ? padded->output : labels;
	if (padded && it->labels != NO_FIELD) {
		convert_numbers(&it->ignored, RF_INT64, &padded->value, field->dtype, 1, true);
		it->ignored = it->ignored < 0 ? it->ignored : IGNORED_LABEL;
	}
	if (field || !it->ids)
		return 0;
	/* Only a causal model takes packed rows. Padded ones may be for any task. */
	if (padding->row_length && !has_labels(dataset)) {
		it->labels_from = it->ids->output;
		return add(schema, &it->labels, LABELS_FIELD, RF_INT64, 1, padding->row_length);
	}
	if (label == NO_FIELD || !is_one_number(schema_field(schema, label)))
		return 0;
	it->labels_from = label;
	return add(schema, &it->labels, LABELS_FIELD,
		   schema_field(schema, label)->dtype <= RF_INT64 ? RF_INT64 : RF_FLOAT32, 0, 0);
}

/* A packed batch leaves out stored fields that would let its documents see each other. */
static int bind_packed(struct model_inputs *it, struct schema *schema)
{
	static const char *const stored[] = { MASK_FIELD, POSITION_IDS_FIELD, SEQ_IDX_FIELD };
	uint64_t length = it->padding.row_length;

	for (size_t i = 0; i < ARRAY_SIZE(stored); i++) {
		const struct padded_column *padded =
			padding_find(&it->padding, find_column(schema->dataset, stored[i]));

		if (padded)
			schema_hide(schema, padded->output);
		if (padded && i == 0) {
			it->stored_mask = padded->column;
			column_retype(&schema->dataset->columns.at[padded->column], RF_INT64);
		}
	}
	return add(schema, &it->positions, POSITION_IDS_FIELD, RF_INT64, 1, length)
		       ?: add(schema, &it->segments, SEQ_IDX_FIELD, RF_INT32, 1, length);
}

static int bind(struct pipeline_step *step, const struct step_binding *binding)
{
	struct model_inputs *it = (struct model_inputs *)step;
	struct schema *schema = binding->schema;
	int err = binding->for_batches ? padding_bind(&it->padding, schema, binding->options) : 0;

	if (err <= 0)
		return err;
	step->table = schema->dataset->columns.at[it->padding.columns.at->column].table;
	it->stored_mask = it->mask = it->labels = it->labels_from = NO_FIELD;
	it->ignored = IGNORED_LABEL;
	it->hides_filler = binding->options->last_batch == RF_LAST_BATCH_PAD;
	if (it->padding.has_ids)
		it->ids = padding_find(&it->padding, find_column(schema->dataset, IDS_FIELD));
	if (it->padding.row_length)
		err = bind_packed(it, schema);
	else if (it->ids && find_column(schema->dataset, MASK_FIELD) == NO_FIELD)
		err = add(schema, &it->mask, MASK_FIELD, RF_INT64, 1, 0);
	return err < 0 ? err : bind_labels(it, schema) ?: 1;
}

static void close_step(struct pipeline_step *step)
{
	vec_free(&((struct model_inputs *)step)->padding.columns);
}

static int check(struct pipeline_step *step, struct draft *draft, size_t row)
{
	const struct model_inputs *it = (struct model_inputs *)step;
	int err = it->padding.row_length ? padding_check(&it->padding, draft, row) : 0;
	struct slice mask;

	if (err < 0 || it->stored_mask == NO_FIELD)
		return err;
	mask = draft_value(&draft->fields.at[it->stored_mask], row);
	for (size_t at = 0; at < mask.size; at += sizeof(int64_t))
		if (!load_u64(mask.data + at))
			return fail(EBADMSG,
				    "its " MASK_FIELD
				    " has zeroes, so packing would take its padding "
				    "for text; tokenize without padding, or use pad in place of "
				    "packing");
	return 0;
}

static void plan(struct pipeline_step *step, struct draft *draft)
{
	const struct model_inputs *it = (struct model_inputs *)step;

	padding_plan(&it->padding, draft);
	if (it->mask != NO_FIELD)
		draft_set_shape(&draft->fields.at[it->mask], 1,
				draft->fields.at[it->ids->output].layout.shape);
}

/* A signed number's low bytes are the same number in a narrower type. */
static void ignore(const struct model_inputs *it, const struct draft_field *labels, uint64_t first,
		   uint64_t end)
{
	size_t element = rf_dtype_size(labels->layout.dtype);

	padding_fill(labels->data + first * element, labels->data + end * element,
		     (uint64_t)it->ignored, element);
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
static void ignore_between_documents(const struct model_inputs *it, const struct draft *draft,
				     const struct draft_field *labels)
{
	uint64_t at = 0, row_end = 0;
	size_t which = 0;

	vec_each (end, &draft->indices.row_ends) {
		for (; which < *end; which++) {
			uint32_t length = draft->indices.pieces.at[which].length;
			bool is_hidden = it->hides_filler && draft_row_is_filler(draft, which);

			ignore(it, labels, at, at + (is_hidden ? length : MIN(length, 1)));
			at += length;
		}
		row_end += it->padding.row_length;
		if (it->labels_from != NO_FIELD)
			ignore(it, labels, at, row_end);
		at = row_end;
	}
}

static void ignore_filler(const struct model_inputs *it, const struct draft *draft,
			  const struct draft_field *labels)
{
	uint64_t width = labels->row_size / rf_dtype_size(labels->layout.dtype);

	for (size_t row = 0; row < labels->rows; row++)
		if (draft_row_is_filler(draft, row))
			ignore(it, labels, row * width, (row + 1) * width);
}

static void copy_as(const struct draft_field *to, const struct draft_field *from)
{
	enum rf_dtype dtype = to->layout.dtype;
	uint64_t bytes = to->layout.bytes;

	if (dtype == from->layout.dtype)
		memcpy(to->data, from->data, bytes);
	else if (convert_numbers(to->data, dtype, from->data, from->layout.dtype,
				 bytes / rf_dtype_size(dtype), false) < 0)
		memset(to->data, 0xff, bytes); /* -1 or NaN, which no loss takes */
}

static void make_mask(const struct draft_field *mask, const int64_t *lengths)
{
	for (size_t row = 0; row < mask->rows; row++) {
		struct slice all = draft_value(mask, row);
		uint8_t *end = all.data + lengths[row] * sizeof(int64_t);

		padding_fill(all.data, end, 1, sizeof(int64_t));
		padding_fill(end, all.data + all.size, 0, sizeof(int64_t));
	}
}

static void run(struct pipeline_step *step, struct draft *draft)
{
	const struct model_inputs *it = (struct model_inputs *)step;
	const struct draft_field *fields = draft->fields.at;

	padding_run(&it->padding, draft);
	if (it->padding.row_length)
		number_sequences(&draft->indices, it->padding.row_length,
				 (int64_t *)fields[it->positions].data,
				 (int32_t *)fields[it->segments].data);
	if (it->mask != NO_FIELD)
		make_mask(&fields[it->mask], (const int64_t *)fields[it->ids->lengths].data);
	if (it->labels == NO_FIELD)
		return;
	if (it->labels_from != NO_FIELD)
		copy_as(&fields[it->labels], &fields[it->labels_from]);
	if (it->padding.row_length)
		ignore_between_documents(it, draft, &fields[it->labels]);
	else if (it->hides_filler && is_signed(fields[it->labels].layout.dtype))
		ignore_filler(it, draft, &fields[it->labels]);
}

const struct step_ops step_padding = { sizeof(struct model_inputs), bind,
				       .close = close_step,	    .plan_sample = check,
				       .plan_batch = plan,	    .run_batch = run };
