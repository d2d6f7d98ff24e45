/* Has the stores read the records: into the batch where it was planned so, or else to scratch. */
#include "base/cleanup.h"
#include "batch/collate.h"
#include "pipeline/stages.h"

static int find_room_for_columns(struct builder *builder)
{
	struct pipeline *pipeline = builder->pipeline;
	struct draft *draft = &builder->draft;

	if (!draft->scratch.blocks.at && pipeline->spare_scratch.count)
		draft->scratch = pipeline->spare_scratch.at[--pipeline->spare_scratch.count];
	builder->is_in_place = pipeline->is_sized_early;
	if (builder->is_in_place)
		collate_place_columns(draft, builder->memory);
	for (size_t i = 0; i < draft->schema->dataset->columns.count; i++) {
		struct draft_field *column = &draft->fields.at[i];

		if (!column->is_ragged && !column->data &&
		    !(column->data = arena_take(&draft->scratch, column->rows * column->row_size,
						LAYOUT_ALIGNMENT)))
			return -ENOMEM;
	}
	return 0;
}

/* Gives some of a table's pending records their memory, and lists their reads. */
static int queue_reads(struct builder *builder, const struct table_plan *plan, size_t first,
		       size_t end)
{
	const struct draft_field *column = &builder->draft.fields.at[plan->column];
	uint8_t *start = plan->is_array ? column->data
			 : plan->keeps_records && builder->is_first_pass
				 ? builder->draft.records.data
				 : builder->scratch;
	struct read read = { .padded = !plan->is_array && !plan->widener,
			     .widens = plan->widener && builder->is_first_pass };
	const uint64_t stride = plan->is_array ? column->row_size : 0;
	const int64_t *samples = builder->draft.indices.samples.at;
	struct located *records = records_of(builder, plan);
	const uint8_t *states = builder->rows.at;

	if (read.widens)
		builder->fetch.lists[records->shard->store].widening =
			(struct widening){ plan->widener, start + records[first].at,
					   column->data + first * column->row_size };
	for (size_t row = first; row < end; row++) {
		struct located *record = &records[row];

		if (states[row] != ROW_PENDING)
			continue;
		read.to = record->data = start + (plan->is_array ? row * stride : record->at);
		read.sample = samples[row];
		if (fetch_queue(&builder->fetch, record->shard->store, &record->extent, &read) < 0)
			return -ENOMEM;
	}
	return 0;
}

static int submit_rows(struct builder *builder, size_t first, size_t end)
{
	fetch_clear(&builder->fetch, &builder->draft.scratch);
	vec_each (plan, &builder->pipeline->tables)
		if (queue_reads(builder, plan, first, end) < 0)
			return -ENOMEM;
	fetch_submit(&builder->fetch, &builder->pipeline->storage);
	return 0;
}

static void take_result(struct located *record, const struct read *read)
{
	record->error = read->got == (int32_t)read->length ? -EFBIG : MIN(read->got, 0);
	if (record->error)
		return;
	record->extent.size = (uint64_t)read->got;
	record->data = read->to;
}

/* Its file has grown since it was listed. See storage/folder.h. */
static int read_again(struct builder *builder, const struct table_plan *plan, size_t row)
{
	struct storage *storage = &builder->pipeline->storage;
	struct located *record = &records_of(builder, plan)[row];
	unsigned store = record->shard->store;
	struct read read = { .sample = builder->draft.indices.samples.at[row] };
	scoped(fetch_free) struct fetch fetch = { 0 }; /* parsing still needs the batch's own */
	uint64_t size;
	int err;

	if (stores[store]->stat(storage, &record->extent, &size) < 0 || size <= record->extent.size)
		size = 2 * record->extent.size + 1;
	if (size > RECORD_MAX)
		return 1;
	record->extent.size = size;
	record->data = arena_take(&builder->draft.scratch, size + 1, LAYOUT_ALIGNMENT);
	read.to = record->data;
	if (!read.to || fetch_queue(&fetch, store, &record->extent, &read) < 0)
		return -ENOMEM;
	fetch_submit(&fetch, storage);
	err = fetch_wait(&fetch, storage);
	if (err == 0)
		take_result(record, fetch.lists[store].reads.at);
	return err;
}

/* Named extents have a read each, in the order in which they were queued. */
static int await_rows(struct builder *builder, size_t first, size_t end)
{
	int err = fetch_wait(&builder->fetch, &builder->pipeline->storage);
	size_t taken[STORES] = { 0 };

	builder->network_ns += remote_ranges_take_wait(builder->pipeline->storage.remote);
	vec_each (plan, &builder->pipeline->tables) {
		struct located *records = records_of(builder, plan);

		for (size_t row = first; err == 0 && plan->has_names && row < end; row++) {
			unsigned store = records[row].shard->store;

			if (builder->rows.at[row] == ROW_PENDING && records[row].extent.name)
				take_result(&records[row],
					    &builder->fetch.lists[store].reads.at[taken[store]++]);
		}
	}
	vec_each (plan, &builder->pipeline->tables) {
		struct located *records = records_of(builder, plan);

		for (size_t row = first; plan->has_names && row < end; row++) {
			int result = err;

			while (result == 0 && records[row].error == -EFBIG)
				result = read_again(builder, plan, row);
			err = MIN(result, 0);
		}
	}
	return err;
}

int fetch_begin(struct builder *builder)
{
	int err = 0;

	if (builder->has_submitted)
		return 0;
	if (builder->is_first_pass && builder->pipeline->is_sized_early &&
	    builder->size > builder->memory.size)
		return NEEDS_MEMORY;
	if (builder->is_first_pass)
		err = find_room_for_columns(builder);
	if (err == 0 &&
	    !(builder->scratch = arena_take(&builder->draft.scratch, builder->scratch_size,
					    builder->pipeline->alignment)))
		err = -ENOMEM;
	if (err == 0 && !builder->is_alone)
		err = submit_rows(builder, 0, builder->rows.count);
	builder->has_submitted = err == 0;
	return err;
}

int fetch_row(struct builder *builder, size_t row)
{
	return submit_rows(builder, row, row + 1) ?: await_rows(builder, row, row + 1);
}

int stage_fetch(struct builder *builder)
{
	int result = fetch_begin(builder);

	return result || builder->is_alone ? result : await_rows(builder, 0, builder->rows.count);
}
