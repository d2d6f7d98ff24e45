#include "pipeline/pipeline.h"

#include "base/cleanup.h"

/* In the order of their outputs in a batch. Sample steps run before batch steps. */
static const struct step_ops *const steps[] = { &step_padding, &step_video, &step_audio,
						&step_check,   &step_image, &step_plugin,
						&step_metadata };

static void close_step(struct pipeline_step *step)
{
	if (step->ops->close)
		step->ops->close(step);
	free(step);
}

static int bind_step(struct pipeline *pipeline, const struct step_ops *ops)
{
	struct pipeline_step *step = calloc(1, ops->state_size);
	int result;

	if (!step)
		return fail_no_memory();
	step->ops = ops;
	result = ops->bind(step, &pipeline->binding);
	if (result > 0 && (result = vec_push(&pipeline->steps, step)) == 0)
		pipeline->has_sample_steps |= ops->run_sample != NULL;
	else
		close_step(step);
	return result;
}

/* One table's tokens may be widened as they are read, if an engine reads them all. */
static const struct widener *find_widener(const struct pipeline *pipeline,
					  const struct table *table, const struct field *column)
{
	if (!table->is_array || table->has_variants || column->ragged || !column->ndim)
		return NULL;
	vec_each (other, &pipeline->tables)
		if (other->widener)
			return NULL;
	vec_each (shard, &table->shards)
		if (stores[shard->store] != &storage_file)
			return NULL;
	return widener_find(table->fields.at->dtype, column->dtype);
}

/* Numbers that are written as text, or that are converted, are never in their records as they are.
 */
static bool may_stay_in_record(const struct table *table, const struct column *column)
{
	return column->field.ragged && (column->field.opaque || column->field.dtype == RF_TEXT ||
					(!column->is_typed && !table->format->is_text));
}

static int plan_table(struct pipeline *pipeline, uint32_t number)
{
	const struct dataset *dataset = pipeline->schema.dataset;
	const struct table *table = &dataset->tables.at[number];
	struct table_plan plan = { number };
	const struct column *first = NULL;
	bool feeds_step = false, is_lone = false;

	for (size_t i = dataset->columns.count; i-- > 0;) {
		if (dataset->columns.at[i].table != number)
			continue;
		is_lone = !first && !dataset->columns.at[i].value;
		first = &dataset->columns.at[i];
		plan.column = (uint32_t)i;
		plan.keeps_records |= may_stay_in_record(table, first);
		feeds_step |= !pipeline->schema.entries.at[i].is_delivered;
		plan.reads_in_part |= pipeline->schema.entries.at[i].decoded_as &&
				      !pipeline->binding.options->plugin;
	}
	if (!first)
		return 0;
	vec_each (shard, &table->shards)
		plan.has_names |= shard_lists_files(shard) || shard_is_grouped(shard);
	plan.keeps_records &= !feeds_step && !pipeline->schema.has_unknown_sizes;
	plan.is_array = is_lone && table->is_array && !first->is_typed && !first->field.ragged;
	plan.widener = is_lone ? find_widener(pipeline, table, &first->field) : NULL;
	return vec_push(&pipeline->tables, plan);
}

int pipeline_open(struct dataset *dataset, const struct rf_options *options, enum purpose purpose,
		  struct pipeline **pipeline)
{
	struct pipeline *made = calloc(1, sizeof(*made));
	int err;

	if (!made)
		return fail_no_memory();
	made->binding =
		(struct step_binding){ &made->schema,	       options,
				       purpose == FOR_BATCHES, (unsigned)MAX(options->threads, 1),
				       purpose == FOR_A_CHECK, &made->decoders };
	err = schema_init(&made->schema, dataset);
	for (size_t i = 0; err == 0 && i < ARRAY_SIZE(steps); i++)
		err = bind_step(made, steps[i]);
	vec_each (file, &dataset->files)
		made->schema.has_unknown_sizes |= file->content == ITEM_ROWS;
	for (uint32_t table = 0; err == 0 && table < dataset->tables.count; table++)
		err = plan_table(made, table);
	if (err < 0) {
		pipeline_close(made);
		return err;
	}
	made->is_sized_early = !made->schema.has_unknown_sizes;
	made->sizes_vary = made->schema.has_unknown_sizes;
	vec_each (number, &made->schema.delivered)
		made->sizes_vary |= schema_field(&made->schema, *number)->ragged;
	*pipeline = made;
	return 0;
}

int pipeline_start(struct pipeline *pipeline, const struct read_plan *plan,
		   struct progress *progress)
{
	pipeline->binding.progress = progress;
	vec_each (step, &pipeline->steps) {
		int err = (*step)->ops->start ? (*step)->ops->start(*step, &pipeline->binding) : 0;

		if (err < 0)
			return err;
	}
	pipeline->alignment = plan->alignment;
	return storage_open(&pipeline->storage, &pipeline->schema.dataset->files, plan, progress);
}

void pipeline_close(struct pipeline *pipeline)
{
	if (!pipeline)
		return;
	storage_close(&pipeline->storage);
	vec_each (step, &pipeline->steps)
		close_step(*step);
	vec_each (arena, &pipeline->spare_scratch)
		arena_free(arena);
	vec_free(&pipeline->steps);
	vec_free(&pipeline->tables);
	vec_free(&pipeline->spare_scratch);
	schema_free(&pipeline->schema);
	free(pipeline);
}
