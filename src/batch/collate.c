#include "batch/collate.h"

#define each_delivered(field, draft, from) \
	vec_each (number_, &(draft)->schema->delivered) \
		for (struct draft_field * (field) = &(draft)->fields.at[*number_]; \
		     (field) && (draft)->schema->entries.at[*number_].origin == (from); \
		     (field) = NULL)

static uint64_t claim(uint64_t *size, uint64_t count, uint64_t each)
{
	uint64_t at = align_up(*size, LAYOUT_ALIGNMENT);
	uint64_t bytes;

	if (__builtin_mul_overflow(count, each, &bytes) || bytes > BATCH_MAX)
		bytes = BATCH_MAX;
	*size = MIN(at + bytes, BATCH_MAX);
	return at;
}

static bool is_in_records(const struct draft *draft, const uint8_t *data)
{
	return (uintptr_t)data - (uintptr_t)draft->records.data < draft->records.size;
}

/* Sample steps write theirs with vectors, and from several threads. */
static uint64_t room_for(uint64_t size, enum field_origin origin)
{
	return origin == FROM_SAMPLE_STEP ? align_up(size, LAYOUT_ALIGNMENT) : size;
}

static void plan_dense(struct draft *draft, enum field_origin origin, uint64_t *size)
{
	each_delivered (field, draft, origin) {
		if (field->is_ragged)
			continue;
		field->layout.data_at = claim(size, field->rows, field->row_size);
		field->layout.bytes = *size - field->layout.data_at;
	}
}

/* A column's values may be among the records, so it reaches from them to the end of its copies. */
static void plan_ragged(struct draft *draft, enum field_origin origin, uint64_t *size)
{
	each_delivered (field, draft, origin) {
		uint64_t bytes = 0;

		if (!field->is_ragged)
			continue;
		vec_each (slice, &field->slices)
			bytes += is_in_records(draft, slice->data) ? 0
								   : room_for(slice->size, origin);
		field->layout.offsets_at = claim(size, field->rows, 2 * sizeof(uint64_t));
		field->layout.data_at = claim(size, bytes, 1);
		if (origin == FROM_RECORDS && draft->records.size)
			field->layout.data_at = draft->records_at;
		field->layout.bytes = *size - field->layout.data_at;
	}
}

/* Where a ragged field's own values begin. */
static uint64_t after_offsets(const struct draft_field *field)
{
	return align_up(field->layout.offsets_at + field->rows * 2 * sizeof(uint64_t),
			LAYOUT_ALIGNMENT);
}

void collate_plan_front(struct draft *draft, uint64_t alignment)
{
	uint64_t size = sizeof(struct layout_header) +
			draft->schema->delivered.count * sizeof(struct layout_field);

	plan_dense(draft, FROM_RECORDS, &size);
	plan_dense(draft, FROM_SAMPLE_STEP, &size);
	plan_ragged(draft, FROM_SAMPLE_STEP, &size);
	size = align_up(size, alignment);
	draft->records_at = claim(&size, draft->records.size, 1);
	draft->tail_at = size;
}

uint64_t collate_plan_tail(struct draft *draft)
{
	uint64_t size = draft->tail_at;

	plan_ragged(draft, FROM_RECORDS, &size);
	plan_dense(draft, FROM_BATCH_STEP, &size);
	plan_ragged(draft, FROM_BATCH_STEP, &size);
	draft->notes_at = claim(&size, draft->notes.count, 1);
	return size;
}

void collate_place_columns(struct draft *draft, struct slice memory)
{
	draft->records.data = memory.data + draft->records_at;
	draft->room = memory.size - draft->records_at;
	each_delivered (field, draft, FROM_RECORDS)
		field->data = memory.data + field->layout.data_at;
}

static uint8_t *copy_to_scratch(struct draft *draft, const uint8_t *data, uint64_t size)
{
	uint8_t *copy = arena_take(&draft->scratch, size, LAYOUT_ALIGNMENT);

	return copy ? memcpy(copy, data, size) : NULL;
}

int collate_move_out(struct draft *draft)
{
	uint8_t *records = copy_to_scratch(draft, draft->records.data, draft->records.size);

	if (!records)
		return -ENOMEM;
	vec_each (field, &draft->fields)
		vec_each (slice, &field->slices)
			if (is_in_records(draft, slice->data))
				slice->data = records + (slice->data - draft->records.data);
	draft->records = (struct slice){ 0 };
	draft->room = 0;
	each_delivered (field, draft, FROM_RECORDS)
		if (!field->is_ragged &&
		    !(field->data = copy_to_scratch(draft, field->data, field->layout.bytes)))
			return -ENOMEM;
	return 0;
}

bool collate_place_outputs(struct draft *draft, enum field_origin origin, uint8_t *memory)
{
	bool has_moved = false;

	each_delivered (field, draft, origin) {
		uint8_t *to = memory + field->layout.data_at;

		has_moved |= field->data && field->data != to;
		field->data = to;
		vec_each (slice, &field->slices) {
			has_moved |= slice->data && slice->data != to;
			slice->data = to;
			to += room_for(slice->size, origin);
		}
	}
	return has_moved;
}

static void copy_column(const struct draft *draft, struct draft_field *field, uint8_t *memory)
{
	uint8_t *to = memory + (field->is_ragged ? after_offsets(field) : field->layout.data_at);

	if (!field->is_ragged && field->data != to)
		field->data = memcpy(to, field->data, field->layout.bytes);
	vec_each (slice, &field->slices) {
		if (slice->size && !is_in_records(draft, slice->data)) {
			slice->data = memcpy(to, slice->data, slice->size);
			to += slice->size;
		}
	}
}

static void write_offsets(const struct draft_field *field, uint8_t *memory)
{
	uint64_t *offsets = (uint64_t *)(memory + field->layout.offsets_at);
	const uint8_t *start = memory + field->layout.data_at;

	for (size_t row = 0; row < field->slices.count; row++) {
		const struct slice *slice = &field->slices.at[row];

		offsets[row] = slice->size ? (uint64_t)(slice->data - start) : 0;
		offsets[field->rows + row] = slice->size;
	}
}

void collate_write(struct draft *draft, uint8_t *memory)
{
	const struct layout_header header = { .samples = draft_batch_rows(draft),
					      .field_count = draft->schema->delivered.count,
					      .record_bytes = draft->record_bytes,
					      .notes_at = draft->notes_at,
					      .notes_size = draft->notes.count };
	uint8_t *to = mempcpy(memory, &header, sizeof(header));

	vec_each (number, &draft->schema->delivered) {
		struct draft_field *field = &draft->fields.at[*number];

		if (draft->schema->entries.at[*number].origin == FROM_RECORDS)
			copy_column(draft, field, memory);
		write_offsets(field, memory);
		to = mempcpy(to, &field->layout, sizeof(field->layout));
	}
	if (draft->notes.count)
		memcpy(memory + draft->notes_at, draft->notes.at, draft->notes.count);
}
