/* Asks the formats where the records are, and decides where each is to be read to. */
#include "batch/collate.h"
#include "pipeline/stages.h"

static int check_extent(const struct extent *extent, const struct shard *shard,
			const struct file *files)
{
	if (!range_fits(extent->offset, extent->size, files[extent->file].size) && !extent->name)
		return fail(EILSEQ, "the index puts it outside the file");
	if (extent->size > RECORD_MAX && shard->offsets.at)
		return fail(EFBIG, "it takes %s, over the limit of 2 GiB",
			    size_phrase(extent->size).text);
	return 0;
}

/* A packed piece of a token stream is read alone. Any other comes with its whole record. */
static void keep_to_piece(struct located *record, const struct piece *piece)
{
	size_t element = rf_dtype_size(record->shard->fields.at->dtype);

	record->extent.offset += piece->start * element;
	record->extent.size = piece->length * element;
}

static void leave_if_long(struct located *record, const struct table_plan *plan,
			  const struct file *file)
{
	bool is_long = plan_leaves_unread(plan, record->shard, file, record->extent.size);

	record->unread = is_long ? (uint32_t)record->extent.size : 0;
	if (is_long)
		record->extent = (struct extent){ record->extent.file, NULL,
						  record->extent.offset };
}

static bool continues(const struct located *last, const struct located *record)
{
	return last && !record->extent.name && last->shard == record->shard &&
	       last->extent.offset + last->extent.size == record->extent.offset;
}

/*
 * A record keeps its file offset modulo the alignment. O_DIRECT can then read it in place, and a
 * copy moves whole cache lines. Neighbours in the file stay neighbours, to be read together.
 */
static int locate_table(struct builder *builder, const struct table_plan *plan, uint64_t *size)
{
	struct draft *draft = &builder->draft;
	const struct dataset *dataset = draft->schema->dataset;
	const struct table table = dataset->tables.at[plan->table];
	const bool reads_pieces = draft->indices.row_ends.count && table.format->is_stream;
	const int64_t *samples = draft->indices.samples.at;
	const uint8_t *states = builder->rows.at;
	uint64_t alignment = builder->pipeline->alignment, at = *size, bytes = 0;
	struct located *record = records_of(builder, plan);
	const struct located *last = NULL;

	for (size_t row = 0, rows = builder->rows.count; row < rows; row++, record++) {
		const struct shard *shard;
		int err;

		if (states[row] != ROW_PENDING) {
			bytes += record->extent.size;
			continue;
		}
		record->shard = shard = table_shard(&table, (uint64_t)samples[row]);
		record->error = 0;
		format_locate(shard, (uint64_t)samples[row] - shard->first, table.wanted,
			      &record->extent);
		if (reads_pieces)
			keep_to_piece(record, &draft->indices.pieces.at[row]);
		if ((err = check_extent(&record->extent, shard, dataset->files.at)) < 0)
			return draft_fail_at(draft, plan->table, row, err);
		bytes += record->extent.size;
		if (plan->reads_in_part)
			leave_if_long(record, plan, &dataset->files.at[shard->file]);
		if (plan->is_array)
			continue;
		if (!plan->widener && (builder->is_alone || !continues(last, record)))
			at = align_up(at, alignment) + (record->extent.offset & (alignment - 1));
		record->at = at;
		at = MIN(at + record->extent.size + (record->extent.name != NULL), BATCH_MAX);
		last = record;
	}
	draft->record_bytes += bytes;
	*size = align_up(at, alignment);
	return 0;
}

int stage_locate(struct builder *builder)
{
	const struct pipeline *pipeline = builder->pipeline;
	int err = vec_resize(&builder->records,
			     pipeline->tables.count * draft_samples(&builder->draft));

	builder->scratch_size = builder->draft.record_bytes = 0;
	builder->has_submitted = false;
	vec_each (plan, &pipeline->tables)
		if (err == 0)
			err = locate_table(builder, plan,
					   plan->keeps_records && builder->is_first_pass
						   ? &builder->draft.records.size
						   : &builder->scratch_size);
	if (err < 0 || !builder->is_first_pass || (err = plan_batch(builder, true)) < 0)
		return err;
	builder->planned_size = builder->size;
	add_allowance(builder);
	return 0;
}
