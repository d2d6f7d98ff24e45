/* Ticket in, batch out, for native sources. One task is read while another is collated. */
#pragma once

#include "io/reader.h"
#include "pipeline/assembly.h"
#include "wire/channel.h"
#include "worker/workload.h"

/* One ticket's work. A zeroed task is ready for use, and may be used again. */
struct task {
	struct wire_ticket ticket;
	const struct workload *workload;
	VEC(struct wire_blame) blamed;
	struct assembly assembly;
	bool has_new_substitutes;
	struct wire_work work;
};

void task_free(struct task *task);

/* `payload` follows the ticket in its message. The batch then needs `assembly.size` bytes. */
int task_plan(struct task *task, const struct workload *workload, struct unread payload);

/* Starts the reads into `memory`, which stays in use until task_finish() returns. */
int task_start(struct task *task, struct reader *reader, uint8_t *memory);

/* Damaged samples were replaced, or the values need more room: start the task again. */
#define TASK_REPLANNED 1

/* Returns 0 when the batch is complete, TASK_REPLANNED, or an error. */
int task_finish(struct task *task, struct reader *reader, struct progress *progress);

/* For external sources: takes the front of a ticket's payload. */
int task_take_blame(struct task *task, struct unread *payload);

/* The last error says why an external source refuses the row. Returns TASK_REPLANNED or an error.
 */
int task_replace_row(struct task *task, size_t row);
