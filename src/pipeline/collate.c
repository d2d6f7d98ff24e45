/* Runs the batch steps, and completes the batch in its memory. */
#include "batch/collate.h"
#include "pipeline/stages.h"

int plan_batch(struct builder *builder, bool with_front)
{
	vec_each (step, &builder->pipeline->steps)
		if ((*step)->ops->plan_batch)
			(*step)->ops->plan_batch(*step, &builder->draft);
	if (with_front)
		collate_plan_front(&builder->draft, builder->pipeline->alignment);
	builder->size = collate_plan_tail(&builder->draft);
	if (builder->size >= BATCH_MAX || builder->scratch_size >= BATCH_MAX)
		return fail(ENOMEM, "a batch would take over %s", size_phrase(BATCH_MAX).text);
	return 0;
}

int stage_collate(struct builder *builder)
{
	/* A sample step may have shortened a value. */
	int err = builder->has_transformed ? plan_batch(builder, false) : 0;

	if (err < 0)
		return err;
	collate_place_outputs(&builder->draft, FROM_BATCH_STEP, builder->memory.data);
	collate_write(&builder->draft, builder->memory.data);
	vec_each (step, &builder->pipeline->steps)
		if ((*step)->ops->run_batch)
			(*step)->ops->run_batch(*step, &builder->draft);
	return 0;
}
