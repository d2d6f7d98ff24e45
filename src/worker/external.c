#include "worker/external.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/os/asleep.h"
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
}

int external_plan(struct external_task *work, struct task *task, const struct workload *workload,
		  struct unread payload)
{
	int err;

	work->payload.count = 0;
	if (workload->dataset.samples)
		return task_plan(task, workload, payload);
	task->workload = workload;
	task_reset_work(task);
	err = task_take_blame(task, &payload);
	return err < 0 ? err : bytes_append(&work->payload, payload.data, payload.size);
}

int external_start(struct task *task)
{
	return has_source(task) ? task_start_on_heap(task) : 0;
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

int external_finish(struct external_task *work, struct task *task)
{
	struct external_request request = {
		&task->ticket, NULL, { work->payload.at, work->payload.count }, task->blamed.at
	};
	struct builder *builder = &task->builder;
	const struct draft *draft = &builder->draft;
	int result = has_source(task) ? builder_finish_on_heap(builder) : 0;

	if (result == 0 && has_source(task))
		result = view_of_heap(take(builder->heap.data), builder->size, &request.batch);
	if (result)
		return result;
	result = make_and_time(work, &request, &task->work);
	if (result == -EBADMSG && has_source(task))
		return task_replace_row(task, work->result.damaged_row);
	if (result < 0)
		return result;
	work->header = (struct layout_header){
		.samples = CLAMP(work->result.samples, 1, UINT32_MAX),
		.record_bytes = draft->record_bytes,
		.notes_at = sizeof(work->header),
		.notes_size = draft->notes.count,
		.opaque_at = align_up(sizeof(work->header) + draft->notes.count, LAYOUT_ALIGNMENT),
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
		memcpy(memory + work->header.notes_at, task->builder.draft.notes.at,
		       work->header.notes_size);
	external_drop(work);
	task->work.collate_ns += now_ns() - began;
	return err;
}
