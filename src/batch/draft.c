#include "batch/draft.h"

#include "order/permutation.h"

void draft_free(struct draft *draft)
{
	batch_indices_free(&draft->indices);
	vec_free(&draft->substitutions);
	vec_free(&draft->notes);
	vec_each (field, &draft->fields) {
		vec_free(&field->slices);
		vec_free(&field->notes);
	}
	vec_free(&draft->fields);
	arena_free(&draft->scratch);
}

int draft_begin(struct draft *draft)
{
	if (vec_resize(&draft->substitutions, draft_samples(draft)) < 0)
		return -ENOMEM;
	memset(draft->substitutions.at, 0, draft->substitutions.count);
	draft->notes.count = 0;
	return 0;
}

void draft_set_shape(struct draft_field *field, uint32_t ndim, const uint64_t *shape)
{
	field->layout.ndim = ndim;
	field->row_size = rf_dtype_size(field->layout.dtype);
	for (uint32_t dim = 0; dim < ndim; dim++)
		field->row_size *= field->layout.shape[dim] = shape[dim];
}

static int add_fields(struct draft *draft)
{
	while (draft->fields.count < draft->schema->entries.count) {
		const struct field *described = schema_field(draft->schema, draft->fields.count);
		struct draft_field field = { .layout.dtype = described->dtype,
					     .is_ragged = described->ragged };

		memcpy(field.layout.name, described->name, sizeof(field.layout.name));
		if (!field.is_ragged)
			draft_set_shape(&field, described->ndim, described->shape);
		if (vec_push(&draft->fields, field) < 0)
			return -ENOMEM;
	}
	return 0;
}

int draft_clear(struct draft *draft)
{
	const struct schema_entry *entry = draft->schema->entries.at;

	if (add_fields(draft) < 0)
		return -ENOMEM;
	draft->records = (struct slice){ 0 };
	draft->room = 0;
	vec_each (field, &draft->fields) {
		field->rows = entry++->origin == FROM_BATCH_STEP ? draft_batch_rows(draft)
								 : draft_samples(draft);
		field->data = NULL;
		field->notes.count = 0;
		if (!field->is_ragged)
			continue;
		if (vec_resize(&field->slices, field->rows) < 0)
			return -ENOMEM;
		memset(field->slices.at, 0, field->rows * sizeof(struct slice));
	}
	return 0;
}

/* A leftover keeps the randomness of the epoch that it belongs to. */
uint64_t draft_key(const struct draft *draft, size_t row, enum key_use use)
{
	const struct sequence keyed = { .seed = draft->seed };
	int64_t position = draft->indices.positions.at[row];
	uint64_t key =
		key_derive(sequence_key(&keyed, STREAM_AUGMENT, draft->epoch - (position < 0)),
			   (uint64_t)draft->indices.samples.at[row]);

	return key_derive(draft->has_repeats ? key_derive(key, (uint64_t)position) : key, use);
}

int draft_fail_at(const struct draft *draft, uint32_t table, size_t row, int err)
{
	const struct dataset *dataset = draft->schema->dataset;
	int64_t sample = draft->indices.samples.at[row];
	char text[MESSAGE_MAX];

	dataset_describe(dataset, sample,
			 table_shard(&dataset->tables.at[table], (uint64_t)sample)->file, text,
			 sizeof(text));
	return fail_within(err, "%s", text);
}

int draft_note(struct draft_field *field, size_t row, uint64_t note)
{
	while (field->notes.count <= row)
		if (vec_push(&field->notes, 0) < 0)
			return -ENOMEM;
	field->notes.at[row] = note;
	return 0;
}
