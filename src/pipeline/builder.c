#include "pipeline/builder.h"

#include "base/cleanup.h"
#include "base/clock.h"

static int (*const stages[STAGES])(struct builder *builder) = {
	stage_locate, stage_fetch, stage_parse, stage_transform, stage_collate,
};

void builder_init(struct builder *builder, struct pipeline *pipeline)
{
	builder->pipeline = pipeline;
	builder->draft.schema = &pipeline->schema;
	builder->draft.seed = pipeline->binding.options->seed;
}

void builder_free(struct builder *builder)
{
	draft_free(&builder->draft);
	vec_free(&builder->rows);
	vec_free(&builder->records);
	vec_each (parser, &builder->parsers)
		parser_free(parser);
	vec_free(&builder->parsers);
	fetch_free(&builder->fetch);
	free(builder->heap.data);
}

/* A worker has many batches in hand, but only a few are between fetching and collating. */
void builder_end(struct builder *builder)
{
	struct arena *scratch = &builder->draft.scratch;

	if (!scratch->blocks.at)
		return;
	arena_reset(scratch);
	if (vec_push(&builder->pipeline->spare_scratch, *scratch) < 0)
		arena_free(scratch);
	*scratch = (struct arena){ 0 };
}

static int restart(struct builder *builder)
{
	builder_end(builder);
	if (vec_resize(&builder->rows, draft_samples(&builder->draft)) < 0)
		return -ENOMEM;
	memset(builder->rows.at, ROW_PENDING, builder->rows.count);
	builder->stage = STAGE_LOCATE;
	builder->pending = 0;
	builder->is_first_pass = true;
	builder->is_in_place = builder->has_transformed = builder->has_dropped = false;
	return draft_clear(&builder->draft);
}

static enum stage next_stage(const struct builder *builder)
{
	if (builder->has_dropped)
		return STAGES;
	return builder->stage >= STAGE_PARSE && builder->pending ? STAGE_LOCATE
								 : builder->stage + 1;
}

static int run_until(struct builder *builder, enum stage end)
{
	uint64_t began = now_ns();
	int result = 0;

	while (result == 0 && builder->stage < end) {
		uint64_t ended;

		result = stages[builder->stage](builder);
		ended = now_ns();
		builder->spent[builder->stage] += ended - began;
		began = ended;
		if (result == 0)
			builder->stage = next_stage(builder);
		else if (result == NEEDS_RESTART)
			result = restart(builder);
	}
	return result;
}

int builder_plan(struct builder *builder)
{
	return restart(builder) ?: run_until(builder, STAGE_FETCH);
}

int builder_start(struct builder *builder, struct slice memory)
{
	int result;

	builder->memory = memory;
	result = builder->stage == STAGE_FETCH ? fetch_begin(builder) : 0;
	return MIN(result, 0);
}

int builder_finish(struct builder *builder, struct slice memory)
{
	int result;

	builder->memory = memory;
	result = run_until(builder, STAGES);
	progress_at(builder->pipeline->storage.progress, NO_SAMPLE, NO_FILE);
	if (result != NEEDS_MEMORY)
		builder_end(builder);
	return result;
}

int builder_start_on_heap(struct builder *builder)
{
	uint64_t alignment = builder->pipeline->alignment, size = builder_needs(builder);
	struct slice *heap = &builder->heap;

	heap->size = heap->data ? heap->size : 0;
	if (size > heap->size) {
		free(heap->data);
		*heap = (struct slice){ aligned_alloc(alignment, align_up(size, alignment)), size };
		if (!heap->data)
			return fail(ENOMEM, "out of memory for the %s of sample %ld",
				    size_phrase(size).text, builder->draft.indices.samples.at[0]);
	}
	return builder_start(builder, *heap);
}

int builder_finish_on_heap(struct builder *builder)
{
	int result;

	while ((result = builder_finish(builder, builder->heap)) == NEEDS_MEMORY &&
	       (result = builder_start_on_heap(builder)) == 0)
		;
	return result;
}
