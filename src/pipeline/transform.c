/* Sizes the batch, and then runs the sample steps on its threads, straight into its memory. */
#include "base/cleanup.h"
#include "base/parallel.h"
#include "batch/collate.h"
#include "pipeline/stages.h"

/* Starting a thread costs about as much as turning this many bytes of pixels into floats. */
#define MIN_BYTES_FOR_A_THREAD (256 * KIB)

struct pass {
	struct builder *builder;
	char **damage;				       /* for each row, what is wrong with it */
	_Atomic int64_t in_hand[MAX_PARALLEL_THREADS]; /* each thread's row, plus one */
};

static int run_steps(struct builder *builder, size_t row, unsigned thread)
{
	vec_each (step, &builder->pipeline->steps) {
		const struct step_ops *ops = (*step)->ops;
		int err = ops->run_sample ? ops->run_sample(*step, &builder->draft, row, thread)
					  : 0;

		if (err < 0)
			return draft_fail_at(&builder->draft, (*step)->table, row, err);
	}
	return 0;
}

static int run_row(void *context, size_t row, unsigned thread)
{
	struct pass *pass = context;
	struct builder *builder = pass->builder;
	int err;

	if (builder->rows.at[row] != ROW_PARSED)
		return 0;
	pass->in_hand[thread] = (int64_t)row + 1;
	progress_at(builder->pipeline->storage.progress, builder->draft.indices.samples.at[row],
		    NO_FILE);
	err = run_steps(builder, row, thread);
	pass->in_hand[thread] = 0;
	builder->rows.at[row] = ROW_TRANSFORMED;
	if (err != -EBADMSG || !builder->on_damage)
		return err;
	pass->damage[row] = strdup(rf_last_error());
	return pass->damage[row] ? 0 : fail_no_memory();
}

/* If the batch stalls, it is on the earliest row that some thread still has. */
static void name_oldest_row(void *context)
{
	struct pass *pass = context;
	int64_t oldest = INT64_MAX;

	for (size_t thread = 0; thread < MAX_PARALLEL_THREADS; thread++) {
		int64_t row = pass->in_hand[thread];

		oldest = row ? MIN(oldest, row - 1) : oldest;
	}
	if (oldest != INT64_MAX)
		pass->builder->pipeline->storage.progress->sample =
			pass->builder->draft.indices.samples.at[oldest];
}

static unsigned count_threads(const struct builder *builder)
{
	unsigned threads = builder->is_alone ? 1 : builder->threads ?: builder->pipeline->binding.threads;

	vec_each (step, &builder->pipeline->steps)
		if ((*step)->ops->run_sample && !(*step)->is_cheap)
			return threads;
	return (unsigned)CLAMP(builder->draft.tail_at / MIN_BYTES_FOR_A_THREAD, 1, threads);
}

/* Damage is handled in the order of the rows, whichever thread found each. */
static int run_rows(struct builder *builder)
{
	size_t rows = builder->rows.count;
	struct pass pass = { builder, (char **)arena_take(&builder->draft.scratch,
							  rows * sizeof(char *), sizeof(char *)) };
	int err;

	if (!pass.damage)
		return -ENOMEM;
	memset((void *)pass.damage, 0, rows * sizeof(char *));
	builder->has_transformed = true;
	builder->draft.has_reshaped = false;
	err = parallel_run(&(struct parallel){ rows, count_threads(builder), &pass, run_row,
					       name_oldest_row });
	for (size_t row = 0; row < rows; row++) {
		scoped_free char *message = pass.damage[row];

		if (message && err == 0) {
			error_set("%s", message);
			err = handle_damage(builder, row);
		}
	}
	return err;
}

/* It fades, so that one odd batch doesn't enlarge every slot for good. */
static void update_allowance(struct builder *builder)
{
	uint64_t *allowance = &builder->pipeline->allowance;
	uint64_t extra = builder->size - MIN(builder->size, builder->planned_size);

	*allowance = MAX(extra + extra / 4, *allowance / 16 * 15);
}

/* Values that were parsed into memory that proves too small are moved, and not made again. */
static int ask_for_memory(struct builder *builder)
{
	int err = 0;

	if (builder->has_transformed)
		return NEEDS_RESTART;
	if (builder->is_in_place && (err = collate_move_out(&builder->draft)) == 0)
		err = plan_batch(builder, true);
	if (builder->is_in_place)
		add_allowance(builder);
	builder->is_in_place = false;
	return err ?: NEEDS_MEMORY;
}

int stage_transform(struct builder *builder)
{
	int err = plan_batch(builder, true);

	if (err < 0)
		return err;
	if (builder->is_in_place)
		update_allowance(builder);
	if (builder->size > builder->memory.size)
		return ask_for_memory(builder);
	if (!builder->pipeline->has_sample_steps)
		return 0;
	if (collate_place_outputs(&builder->draft, FROM_SAMPLE_STEP, builder->memory.data) ||
	    (builder->has_transformed && builder->draft.has_reshaped))
		return NEEDS_RESTART;
	return run_rows(builder);
}
