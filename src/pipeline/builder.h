/* Takes one batch through the stages. The caller fills in the draft's indices and begins it. */
#pragma once

#include "pipeline/stages.h"

void builder_init(struct builder *builder, struct pipeline *pipeline);
void builder_free(struct builder *builder);

/* Locates the samples. It may be called again, to make the batch anew. */
int builder_plan(struct builder *builder);

/* The memory that the next call needs: 0 while the batch's size is yet to be found. */
static inline uint64_t builder_needs(const struct builder *builder)
{
	return builder->pipeline->is_sized_early || builder->stage > STAGE_PARSE ? builder->size
										 : 0;
}

/* Starts the reads. `memory` is aligned to a page, and builder_finish() must follow with the same.
 */
int builder_start(struct builder *builder, struct slice memory);

/*
 * Returns 0 when the batch is complete, or when damage has left a row empty. After NEEDS_MEMORY,
 * nothing of value is in `memory`, and both calls are to be made again.
 */
int builder_finish(struct builder *builder, struct slice memory);

/* The same two, into `heap`, which the caller may take for free(). */
int builder_start_on_heap(struct builder *builder);
int builder_finish_on_heap(struct builder *builder);

/* Gives up a batch that has no reads under way. */
void builder_end(struct builder *builder);
