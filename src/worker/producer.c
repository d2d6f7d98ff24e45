#include "worker/producer.h"

#include "base/clock.h"
#include "base/options.h"
#include "base/os/process.h"
#include "base/parallel.h"

#define MAX_SUBSTITUTIONS 32

void task_free(struct task *task)
{
	vec_free(&task->blamed);
	builder_free(&task->builder);
}

/* The last error says what is wrong with the row's sample. */
static int substitute(struct task *task, size_t row)
{
	struct draft *draft = &task->builder.draft;
	struct batch_indices *indices = &draft->indices;
	uint8_t *tried = &draft->substitutions.at[row];
	const char *cause = rf_last_error();

	if (*tried == MAX_SUBSTITUTIONS)
		return fail_within(-EBADMSG,
				   "%d substitutes in a row were damaged too, the last being",
				   MAX_SUBSTITUTIONS);
	/* Filler is a copy, whose damage is reported where the sample itself comes. */
	if (!*tried && row < indices->real &&
	    bytes_append(&draft->notes, cause, strlen(cause) + 1) < 0)
		return -ENOMEM;
	indices->samples.at[row] = order_substitute(&task->workload->order, task->ticket.at.epoch,
						    indices, row, (*tried)++);
	if (indices->row_ends.count) {
		struct piece *piece = &indices->pieces.at[row];

		piece->start = 0;
		piece->length = MIN(piece->length,
				    task->workload->dataset.lengths.at[indices->samples.at[row]]);
	}
	return 0;
}

static int check_not_blamed(const struct task *task, int64_t index)
{
	vec_each (blame, &task->blamed) {
		char sample[MESSAGE_MAX];

		if (blame->sample != index)
			continue;
		dataset_describe(&task->workload->dataset, index, NO_FILE, sample, sizeof(sample));
		return fail(EBADMSG, "%s: it crashes workers (run alone, twice its worker %s)",
			    sample, status_phrase((int)blame->status).text);
	}
	return 0;
}

static int replace_if_blamed(struct task *task, size_t row)
{
	int err;

	while ((err = check_not_blamed(task, task->builder.draft.indices.samples.at[row])) < 0)
		if (!task->builder.on_damage || (err = substitute(task, row)) < 0)
			break;
	return err;
}

static int replace_damaged(void *task, size_t row)
{
	return substitute(task, row) ?: replace_if_blamed(task, row) ?: 1;
}

static int choose_by_position(struct task *task)
{
	const struct order *order = &task->workload->order;
	struct draft *draft = &task->builder.draft;

	draft->has_repeats = order->sequence.has_repeats || sequence_is_weighted(&order->sequence);
	return order_batch(order, &task->ticket.at, &draft->indices);
}

static int choose_by_indices(struct task *task, struct unread payload)
{
	size_t rows = payload.size % sizeof(int64_t) ? 0 : payload.size / sizeof(int64_t);
	struct draft *draft = &task->builder.draft;
	int err = indices_check(payload.data, rows, task->workload->dataset.samples);

	/* Substitutes are chosen by position, so each step needs its own. */
	if (err < 0 || (err = batch_indices_set_run(
				&draft->indices, task->ticket.at.step * MAX_BATCH_SIZE, rows)) < 0)
		return err;
	memcpy(draft->indices.samples.at, payload.data, payload.size);
	if (samples_use_randomness(&task->workload->options))
		err = indices_have_repeats(&draft->indices.samples);
	draft->has_repeats = err > 0;
	return MIN(err, 0);
}

int task_take_blame(struct task *task, struct unread *payload)
{
	task->blamed.count = 0;
	for (uint64_t i = 0; i < task->ticket.blamed; i++) {
		struct wire_blame blame;
		int err = unread_value(payload, &blame);

		if (err < 0 || (err = vec_push(&task->blamed, blame)) < 0)
			return err;
	}
	return 0;
}

int task_replace_row(struct task *task, size_t row)
{
	const struct draft *draft = &task->builder.draft;

	if (row >= draft_samples(draft) || draft->indices.row_ends.count)
		return -EBADMSG;
	draft_fail_at(draft, 0, row, 0);
	return substitute(task, row) ?: replace_if_blamed(task, row) ?: builder_plan(&task->builder);
}

static int choose_samples(struct task *task, struct unread payload)
{
	int err = task_take_blame(task, &payload);

	if (err < 0)
		return err;
	if (task->ticket.kind == TICKET_POSITION)
		return choose_by_position(task);
	if (task->ticket.kind == TICKET_INDICES)
		return choose_by_indices(task, payload);
	return fail(ENOTSUP, "a native source takes positions and indices, not %zu opaque bytes",
		    payload.size);
}

int task_plan(struct task *task, const struct workload *workload, struct unread payload)
{
	struct builder *builder = &task->builder;
	uint64_t began = now_ns();
	int err;

	task->workload = workload;
	builder_init(builder, workload->pipeline);
	builder->draft.epoch = task->ticket.at.epoch;
	builder->is_alone = task->ticket.alone;
	builder->threads = MIN(task->ticket.threads, MAX_PARALLEL_THREADS);
	builder->on_damage = workload->options.on_error == RF_ON_ERROR_SKIP ? replace_damaged
									    : NULL;
	builder->context = task;
	err = choose_samples(task, payload) ?: draft_begin(&builder->draft);
	for (size_t row = 0; err == 0 && task->blamed.count && row < draft_samples(&builder->draft);
	     row++)
		err = replace_if_blamed(task, row);
	task_reset_work(task);
	task->work.plan_ns = now_ns() - began;
	return err < 0 ? err : builder_plan(builder);
}

static void prefetch_samples(struct storage *storage, const struct table *table, uint64_t first,
			     uint64_t end)
{
	while (first < end) {
		const struct shard *shard = table_shard(table, first);
		uint64_t last = MIN(end, shard->first + shard->count) - shard->first;

		if (stores[shard->store]->prefetch)
			stores[shard->store]->prefetch(
				storage, shard->file,
				shard->base + shard_offset(shard, first - shard->first),
				shard->base + shard_offset(shard, last));
		first = shard->first + last;
	}
}

/* A subset may break a run of members into several of samples. */
static void prefetch_run(const struct workload *workload, struct member_run run)
{
	const struct sequence *sequence = &workload->order.sequence;

	while (run.count) {
		int64_t first = sequence_member(sequence, run.first);
		uint64_t count = sequence->subset.count ? 1 : run.count;

		while (count < run.count &&
		       sequence_member(sequence, run.first + count) == first + (int64_t)count)
			count++;
		vec_each (plan, &workload->pipeline->tables)
			prefetch_samples(&workload->pipeline->storage,
					 &workload->dataset.tables.at[plan->table], (uint64_t)first,
					 (uint64_t)first + count);
		run = (struct member_run){ run.first + count, run.count - count };
	}
}

static int start(struct task *task, const struct slice *memory)
{
	struct reader *reader = task->workload->pipeline->storage.reader;
	struct batch_indices *indices = &task->builder.draft.indices;
	bool warms = task->builder.stage == STAGE_FETCH && task->ticket.kind == TICKET_POSITION &&
		     !task->ticket.alone && !indices->pieces.count;
	uint64_t began = now_ns();
	int err;

	task->work.engine = reader_engine(reader);
	vec_each (run, &indices->lookahead.runs)
		prefetch_run(task->workload, *run);
	indices->lookahead.runs.count = 0;
	err = memory ? builder_start(&task->builder, *memory)
		     : builder_start_on_heap(&task->builder);
	if (warms)
		reader_warm(reader, (uint64_t)indices->positions.at[0], indices->samples.count,
			    task->workload->dataset.samples);
	task->work.read_ns += now_ns() - began;
	return err;
}

int task_start(struct task *task, struct slice memory)
{
	return start(task, &memory);
}

int task_start_on_heap(struct task *task)
{
	return start(task, NULL);
}

struct wire_work task_work(const struct task *task)
{
	const uint64_t *spent = task->builder.spent;
	struct wire_work work = task->work;
	bool decodes = task->builder.has_transformed;

	work.plan_ns += spent[STAGE_LOCATE];
	work.read_ns += spent[STAGE_FETCH];
	work.network_ns = task->builder.network_ns;
	work.collate_ns += spent[STAGE_PARSE] + spent[STAGE_COLLATE];
	*(decodes ? &work.decode_ns : &work.collate_ns) += spent[STAGE_TRANSFORM];
	work.ended_ns = now_ns();
	return work;
}

void task_reset_work(struct task *task)
{
	task->work = (struct wire_work){ 0 };
	task->builder.network_ns = 0;
	memset(task->builder.spent, 0, sizeof(task->builder.spent));
}
