#include "worker/external.h"

#include "base/asleep.h"
#include "base/cleanup.h"
#include "base/clock.h"
#include "batch/view.h"

#define SAMPLING_INTERVAL (10 * MILLISECOND)

static bool has_source(const struct task *task)
{
	return task->workload->dataset.samples;
}

void external_drop(struct external_task *work)
{
	if (work->result.handle)
		work->external->drop(take(work->result.handle));
	free(take(work->memory));
}

int external_plan(struct external_task *work, struct task *task, const struct workload *workload,
		  struct unread payload)
{
	int err;

	work->payload.count = 0;
	if (workload->dataset.samples)
		return task_plan(task, workload, payload);
	task->workload = workload;
	task->work = (struct wire_work){ 0 };
	err = task_take_blame(task, &payload);
	return err < 0 ? err : bytes_append(&work->payload, payload.data, payload.size);
}

int external_start(struct external_task *work, struct task *task, struct reader *reader)
{
	const struct assembly *assembly = &task->assembly;

	if (!has_source(task))
		return 0;
	free(work->memory);
	work->memory = aligned_alloc(assembly->alignment,
				     align_up(assembly->size, assembly->alignment));
	return work->memory ? task_start(task, reader, work->memory) : fail_no_memory();
}

/*
 * Time that the external source spends asleep is spent on reads of its own, as a rule. Asking for
 * CPU time invites a context switch, so quick batches are sampled.
 */
static int make_and_time(struct external_task *work, const struct external_request *request,
			 struct wire_work *times)
{
	static uint64_t sampled_at;
	static double share_asleep;
	uint64_t began = now_ns(), passed, asleep;
	bool is_sampled = began - sampled_at >= SAMPLING_INTERVAL;
	struct sleep_clock clock = is_sampled ? sleep_clock_read() : (struct sleep_clock){ 0 };
	int result = work->external->make(request, &work->result);

	if (is_sampled) {
		share_asleep = share_asleep_since(&clock);
		sampled_at = began;
	}
	passed = now_ns() - began;
	asleep = (uint64_t)(share_asleep * (double)passed);
	times->asleep_ns += asleep;
	times->read_ns += asleep;
	times->decode_ns += passed - asleep;
	return result;
}

int external_finish(struct external_task *work, struct task *task, struct reader *reader,
		    struct progress *progress)
{
	struct external_request request = {
		&task->ticket, NULL, { work->payload.at, work->payload.count }, task->blamed.at
	};
	const struct assembly *assembly = &task->assembly;
	int result = has_source(task) ? task_finish(task, reader, progress) : 0;

	if (result == 0 && has_source(task))
		result = view_of_heap(take(work->memory), assembly->size, &request.batch);
	if (result)
		return result;
	result = make_and_time(work, &request, &task->work);
	if (result == -EBADMSG && has_source(task))
		return task_replace_row(task, work->result.damaged_row);
	if (result < 0)
		return result;
	work->header = (struct layout_header){
		.samples = CLAMP(work->result.samples, 1, UINT32_MAX),
		.record_bytes = assembly->header.record_bytes,
		.notes_at = sizeof(work->header),
		.notes_size = assembly->notes.count,
		.opaque_at = align_up(sizeof(work->header) + assembly->notes.count,
				      LAYOUT_ALIGNMENT),
		.opaque_size = work->result.size,
	};
	return 0;
}

int external_write(struct external_task *work, struct task *task, uint8_t *memory)
{
	uint64_t began = now_ns();
	int err = work->external->write(work->result.handle, memory + work->header.opaque_at);

	memcpy(memory, &work->header, sizeof(work->header));
	if (work->header.notes_size)
		memcpy(memory + work->header.notes_at, task->assembly.notes.at,
		       work->header.notes_size);
	external_drop(work);
	task->work.collate_ns += now_ns() - began;
	return err;
}
