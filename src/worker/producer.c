#include "worker/producer.h"

#include "base/clock.h"
#include "base/options.h"
#include "base/process.h"
#include "pipeline/transform.h"

#define MAX_SUBSTITUTIONS 32

void task_free(struct task *task)
{
	vec_free(&task->blamed);
	assembly_free(&task->assembly);
}

/* The last error says what is wrong with the row's sample. */
static int substitute(struct task *task, size_t row)
{
	struct assembly *assembly = &task->assembly;
	struct batch_indices *indices = &assembly->indices;
	uint8_t *tried = &assembly->substitutions.at[row];
	const char *cause = rf_last_error();

	if (*tried == MAX_SUBSTITUTIONS)
		return fail_within(-EBADMSG,
				   "%d substitutes in a row were damaged too, the last being",
				   MAX_SUBSTITUTIONS);
	/* Filler is a copy, whose damage is reported where the sample itself comes. */
	if (!*tried && row < indices->real &&
	    bytes_append(&assembly->notes, cause, strlen(cause) + 1) < 0)
		return -ENOMEM;
	indices->samples.at[row] = order_substitute(&task->workload->order, task->ticket.at.epoch,
						    indices, row, (*tried)++);
	if (indices->row_ends.count) {
		struct piece *piece = &indices->pieces.at[row];

		piece->start = 0;
		piece->length = MIN(piece->length,
				    assembly->dataset->lengths.at[indices->samples.at[row]]);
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

static int lay_out(struct task *task)
{
	bool skips = task->workload->options.on_error == RF_ON_ERROR_SKIP;
	struct assembly *assembly = &task->assembly;

	for (size_t row = 0; task->blamed.count && row < assembly->indices.samples.count; row++) {
		int err;

		while ((err = check_not_blamed(task, assembly->indices.samples.at[row])) < 0) {
			err = skips ? substitute(task, row) : err;
			if (err < 0)
				return err;
		}
	}
	return assembly_plan(assembly, task->ticket.alone);
}

static int choose_by_position(struct task *task)
{
	const struct sequence *sequence = &task->workload->order.sequence;
	int err = order_batch(&task->workload->order, &task->ticket.at, &task->assembly.indices);

	task->assembly.has_repeats = sequence->has_repeats || sequence_is_weighted(sequence);
	return err < 0 ? err : assembly_begin(&task->assembly);
}

static int choose_by_indices(struct task *task, struct unread payload)
{
	size_t rows = payload.size % sizeof(int64_t) ? 0 : payload.size / sizeof(int64_t);
	int err = assembly_begin_list(&task->assembly, payload.data, rows);

	/* Substitutes are chosen by position, so each step needs its own. */
	for (size_t row = 0; err == 0 && row < rows; row++)
		task->assembly.indices.positions.at[row] =
			(int64_t)(task->ticket.at.step * MAX_BATCH_SIZE + row);
	if (err == 0 && samples_use_randomness(&task->workload->options))
		err = indices_have_repeats(&task->assembly.indices.samples);
	task->assembly.has_repeats = err > 0;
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
	const struct assembly *assembly = &task->assembly;
	const struct batch_indices *indices = &assembly->indices;
	int err;

	if (row >= indices->samples.count || indices->row_ends.count)
		return -EBADMSG;
	assembly_fail_at(
		assembly,
		table_shard(assembly->dataset->tables.at, (uint64_t)indices->samples.at[row]), row,
		0);
	if ((err = substitute(task, row)) < 0 || (err = lay_out(task)) < 0)
		return err;
	return TASK_REPLANNED;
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
	uint64_t began = now_ns();
	int err;

	task->workload = workload;
	task->assembly.dataset = &workload->dataset;
	task->assembly.alignment = workload->read_plan.alignment;
	task->assembly.style = &workload->style;
	task->assembly.epoch = task->ticket.at.epoch;
	err = choose_samples(task, payload);
	if (err == 0)
		err = lay_out(task);
	task->work = (struct wire_work){ .plan_ns = now_ns() - began };
	return err;
}

static void ask_for_samples(struct reader *reader, const struct table *table, uint64_t first,
			    uint64_t end)
{
	while (first < end) {
		const struct shard *shard = table_shard(table, first);
		uint64_t last = MIN(end, shard->first + shard->count) - shard->first;

		if (!shard->loose)
			reader_ask_for(reader, shard->file,
				       shard->base + shard_offset(shard, first - shard->first),
				       shard->base + shard_offset(shard, last));
		first = shard->first + last;
	}
}

/* A subset may break a run of members into several of samples. */
static void ask_for_run(const struct task *task, struct reader *reader, struct member_run run)
{
	const struct sequence *sequence = &task->workload->order.sequence;

	while (run.count) {
		int64_t first = sequence_member(sequence, run.first);
		uint64_t count = sequence->subset.count ? 1 : run.count;

		while (count < run.count &&
		       sequence_member(sequence, run.first + count) == first + (int64_t)count)
			count++;
		vec_each (route, &task->assembly.routes)
			ask_for_samples(reader, route->table, (uint64_t)first,
					(uint64_t)first + count);
		run = (struct member_run){ run.first + count, run.count - count };
	}
}

int task_start(struct task *task, struct reader *reader, uint8_t *memory)
{
	struct assembly *assembly = &task->assembly;
	uint64_t began = now_ns();
	int err = assembly_list_reads(assembly, memory, 0,
				      task->ticket.alone ? 0 : assembly->indices.samples.count);

	task->work.engine = reader_engine(reader);
	vec_each (run, &assembly->indices.lookahead.runs)
		ask_for_run(task, reader, *run);
	assembly->indices.lookahead.runs.count = 0;
	if (err == 0)
		reader_submit(reader, &assembly->reads);
	if (task->ticket.kind == TICKET_POSITION && !task->ticket.alone &&
	    !assembly->indices.pieces.count)
		reader_warm(reader, (uint64_t)assembly->indices.positions.at[0],
			    assembly->indices.samples.count, assembly->dataset->samples);
	task->work.read_ns += now_ns() - began;
	return err;
}

static int read_row(struct assembly *assembly, struct reader *reader, size_t row)
{
	int err = assembly_list_reads(assembly, assembly->reads.destination, row, 1);

	if (err < 0)
		return err;
	reader_submit(reader, &assembly->reads);
	return reader_wait(reader, &assembly->reads);
}

/* Finds every damaged row in one pass, so that the batch is usually read only once more. */
static int collate_rows(struct task *task, struct reader *reader, struct progress *progress)
{
	struct assembly *assembly = &task->assembly;
	int result = 0;

	for (size_t row = 0; row < assembly->indices.samples.count; row++) {
		int err = task->ticket.alone ? read_row(assembly, reader, row) : 0;

		if (err < 0)
			return err;
		progress_at(progress, assembly->indices.samples.at[row], NO_FILE);
		err = assembly_collate(assembly, row);
		if (err == -EBADMSG && assembly->style->flags_substitutes) {
			err = substitute(task, row);
			result = TASK_REPLANNED;
		}
		if (err < 0)
			return err;
	}
	return result;
}

static int substitute_undecodable(void *context, size_t row)
{
	struct task *task = context;

	task->has_new_substitutes = true;
	return substitute(task, row);
}

static int transform_rows(struct task *task, struct progress *progress)
{
	uint64_t began = now_ns();
	int err;

	task->has_new_substitutes = false;
	err = assembly_transform(
		&task->assembly, progress, task->ticket.alone,
		task->assembly.style->flags_substitutes ? substitute_undecodable : NULL, task);
	task->work.decode_ns += now_ns() - began;
	return err == 0 && task->has_new_substitutes ? TASK_REPLANNED : err;
}

int task_finish(struct task *task, struct reader *reader, struct progress *progress)
{
	uint64_t began = now_ns();
	int result = reader_wait(reader, &task->assembly.reads);
	uint64_t read_at = now_ns(), decoding_before = task->work.decode_ns;

	if (result == 0 && (task->ticket.alone || assembly_has_parsing(&task->assembly)))
		result = collate_rows(task, reader, progress);
	if (result == 0 && task->assembly.style->workshop)
		result = transform_rows(task, progress);
	progress_at(progress, NO_SAMPLE, NO_FILE);
	if (result == 0 && !assembly_finish(&task->assembly))
		result = TASK_REPLANNED;
	if (result == TASK_REPLANNED) {
		int err = lay_out(task);

		result = err < 0 ? err : result;
	}
	task->work.read_ns += read_at - began;
	task->work.collate_ns += now_ns() - read_at - (task->work.decode_ns - decoding_before);
	return result;
}
