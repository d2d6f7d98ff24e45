/* Ticket in, batch out, for native sources. One task is read while another is collated. */
#pragma once

#include "pipeline/builder.h"
#include "wire/channel.h"
#include "worker/workload.h"

/* One ticket's work. A zeroed task is ready for use, and may be used again. */
struct task {
	struct wire_ticket ticket;
	const struct workload *workload;
	VEC(struct wire_blame) blamed;
	struct builder builder;
	struct wire_work work; /* but for the builder's own times: see task_work() */
};

void task_free(struct task *task);

/* `payload` follows the ticket in its message. The builder takes it from there. */
int task_plan(struct task *task, const struct workload *workload, struct unread payload);

/* Starts the builder, and has what later batches will need brought nearer. */
int task_start(struct task *task, struct slice memory);
int task_start_on_heap(struct task *task);

struct wire_work task_work(const struct task *task);
void task_reset_work(struct task *task);

/* For external sources: takes the front of a ticket's payload. */
int task_take_blame(struct task *task, struct unread *payload);

/* The last error says why an external source refuses the row. The task is then to start again. */
int task_replace_row(struct task *task, size_t row);
