/* Asks the formats where the records are, and decides where each is to be read to. */
#include "batch/collate.h"
#include "pipeline/stages.h"

static int locate_record(const struct builder *builder, const struct table *table, size_t row,
			 struct located *record)
{
	const struct batch_indices *indices = &builder->draft.indices;
	uint64_t sample = (uint64_t)indices->samples.at[row];
	const struct shard *shard = table_shard(table, sample);
	struct extent extent = format_locate(shard, sample - shard->first, table->wanted);

	/* A packed piece of a token stream is read alone. Any other comes with its whole record. */
	if (indices->row_ends.count && shard->format->is_stream) {
		size_t element = rf_dtype_size(shard->fields.at->dtype);

		extent.offset += indices->pieces.at[row].start * element;
		extent.size = indices->pieces.at[row].length * element;
	}
	*record = (struct located){ shard, extent };
	if (!extent.name && !range_fits(extent.offset, extent.size,
					builder->draft.schema->dataset->files.at[extent.file].size))
		return fail(EILSEQ, "the index puts it outside the file");
	if (shard->offsets.at && extent.size > RECORD_MAX)
		return fail(EFBIG, "it takes %s, over the limit of 2 GiB",
			    size_phrase(extent.size).text);
	return 0;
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
	const struct table *table = &draft->schema->dataset->tables.at[plan->table];
	uint64_t alignment = builder->pipeline->alignment, at = *size;
	struct located *record = records_of(builder, plan);
	const struct located *last = NULL;

	for (size_t row = 0; row < draft_samples(draft); row++, record++) {
		int err;

		if (builder->rows.at[row] != ROW_PENDING)
			continue;
		err = locate_record(builder, table, row, record);
		if (err < 0)
			return draft_fail_at(draft, plan->table, row, err);
		if (plan->is_array)
			continue;
		if (!plan->widener && (builder->is_alone || !continues(last, record)))
			at = align_up(at, alignment) + (record->extent.offset & (alignment - 1));
		record->at = at;
		at = MIN(at + record->extent.size + (record->extent.name != NULL), BATCH_MAX);
		last = record;
	}
	*size = align_up(at, alignment);
	return 0;
}

int stage_locate(struct builder *builder)
{
	const struct pipeline *pipeline = builder->pipeline;
	int err = vec_resize(&builder->records,
			     pipeline->tables.count * draft_samples(&builder->draft));

	builder->scratch_size = 0;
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
	builder->size += pipeline->allowance;
	return 0;
}
