/*
 * The five stages, and the batch that they pass on. Each works on the rows that are ready for it.
 * That is all of them, and after that only those whose damaged samples have been replaced.
 */
#pragma once

#include "batch/parser.h"
#include "pipeline/pipeline.h"

enum stage {
	STAGE_LOCATE,
	STAGE_FETCH,
	STAGE_PARSE,
	STAGE_TRANSFORM,
	STAGE_COLLATE,
	STAGES,
};

enum row_state {
	ROW_PENDING,
	ROW_PARSED,
	ROW_TRANSFORMED,
	ROW_DROPPED,
};

/* Where a record is read from and to. */
struct located {
	const struct shard *shard;
	struct extent extent;
	union {
		uint64_t at; /* among the records, until there is memory for them */
		uint8_t *data;
	};
	int error;	 /* why a sample's own file isn't there */
	uint32_t unread; /* its size, if that is left out of the extent */
};

/* The last error says what is wrong. Returns 1 if it put another sample in the row, or else 0. */
typedef int damage_handler(void *context, size_t row);

/* A zeroed one needs only builder_init(), and may be used for batch after batch. */
struct builder {
	struct pipeline *pipeline;
	struct draft draft;

	/* The caller may set these. Without a handler, damage is an error. */
	bool is_alone;	  /* one row at a time, so that a crash or a stall has one suspect */
	unsigned threads; /* in place of the pipeline's own, unless 0 */
	damage_handler *on_damage;
	void *context;

	uint64_t size;		/* of memory that the batch asks for */
	uint64_t spent[STAGES]; /* nanoseconds, which the caller may reset */
	uint64_t network_ns;	/* likewise: the part of fetching spent waiting for the fetcher */

	enum stage stage;
	struct slice memory;
	byte_vec rows; /* enum row_state */
	size_t pending;
	bool is_first_pass;
	bool is_in_place; /* its columns are in `memory` */
	bool has_submitted, has_transformed, has_dropped;
	uint64_t planned_size; /* as the index gives it */
	uint64_t scratch_size; /* for the pending records that go there */
	uint8_t *scratch;
	VEC(struct located) records; /* by table plan, then row */
	VEC(struct parser) parsers;  /* by table plan */
	struct fetch fetch;

	struct slice heap; /* for builder_finish_on_heap() */
};

/* What a stage returns if `memory` is less than `size`. */
#define NEEDS_MEMORY 1

/* And if rows that are done would have to move. */
#define NEEDS_RESTART 2

int stage_locate(struct builder *builder);
int stage_fetch(struct builder *builder);
int stage_parse(struct builder *builder);
int stage_transform(struct builder *builder);
int stage_collate(struct builder *builder);

/* The first half of fetching, which lets the reads go on during other batches' later stages. */
int fetch_begin(struct builder *builder);

/* Reads one row, for a batch that is alone. */
int fetch_row(struct builder *builder, size_t row);

/* Has the batch steps size their outputs, and lays out all or the tail. Sets `size`. */
int plan_batch(struct builder *builder, bool with_front);

/* Spare room saves moving values later, but mustn't be what breaks the budget. */
static inline void add_allowance(struct builder *builder)
{
	uint64_t wanted = builder->planned_size + builder->pipeline->allowance;

	if (wanted <= (uint64_t)builder->pipeline->binding.options->memory / 4)
		builder->size = MAX(builder->size, wanted);
}

static inline struct located *records_of(const struct builder *builder,
					 const struct table_plan *plan)
{
	return builder->records.at +
	       (size_t)(plan - builder->pipeline->tables.at) * draft_samples(&builder->draft);
}

/* The last error says what is wrong with the row's sample. */
static inline int handle_damage(struct builder *builder, size_t row)
{
	int result = builder->on_damage ? builder->on_damage(builder->context, row) : -EBADMSG;

	builder->rows.at[row] = result > 0 ? ROW_PENDING : ROW_DROPPED;
	builder->pending += result > 0;
	builder->has_dropped |= result == 0;
	return MIN(result, 0);
}
