#include "pipeline/direct.h"

int direct_open(struct direct_reader *direct, struct dataset *dataset, const struct read_plan *plan,
		const struct rf_options *options)
{
	int err;

	direct->options = *options;
	err = pipeline_open(dataset, &direct->options, direct->is_check ? FOR_A_CHECK : FOR_SAMPLES,
			    &direct->pipeline);
	if (err < 0)
		return err;
	builder_init(&direct->builder, direct->pipeline);
	direct->builder.draft.epoch = (uint64_t)options->epoch;
	return pipeline_start(direct->pipeline, plan, &direct->progress);
}

void direct_close(struct direct_reader *direct)
{
	builder_free(&direct->builder);
	pipeline_close(direct->pipeline);
}

static int note_damage(void *damage, size_t row)
{
	return strings_add(damage, "%s", rf_last_error());
}

int direct_read(struct direct_reader *direct, uint64_t first, size_t count, string_vec *damage)
{
	struct builder *builder = &direct->builder;

	if (damage)
		strings_free(damage);
	builder->on_damage = damage ? note_damage : NULL;
	builder->context = damage;
	return batch_indices_set_run(&builder->draft.indices, first, count)
		       ?: draft_begin(&builder->draft)
		       ?: builder_plan(builder)
		       ?: builder_start_on_heap(builder)
		       ?: builder_finish_on_heap(builder);
}
