/*
 * Batches that another language makes, inside a worker: from a native batch, or from a ticket that
 * only it understands. What it makes is opaque bytes, which it writes straight into the slot.
 */
#pragma once

#include "worker/producer.h"

struct external_request {
	const struct wire_ticket *ticket;
	struct rf_batch
		*batch; /* the external source's to release; NULL if there is no native source */
	struct unread payload;
	const struct wire_blame *blamed; /* ticket->blamed samples that crash workers */
};

struct external_result {
	void *handle;
	uint64_t size;
	uint64_t samples;
	size_t damaged_row; /* with -EBADMSG, the native row to replace */
};

struct external {
	int (*make)(const struct external_request *request, struct external_result *result);
	int (*write)(void *handle, uint8_t *to); /* `to` is aligned to 64 */
	void (*drop)(void *handle);
};

/* One ticket's work, around its task. A zeroed one is ready for use, and may be used again. */
struct external_task {
	const struct external *external;
	byte_vec payload;
	struct external_result result;
	struct layout_header header;
};

int external_plan(struct external_task *work, struct task *task, const struct workload *workload,
		  struct unread payload);
int external_start(struct task *task);

/*
 * The batch then needs external_size() bytes, and is kept until it is written or dropped. If there
 * is no result, a row has been replaced, and the task is to start again.
 */
int external_finish(struct external_task *work, struct task *task);

static inline uint64_t external_size(const struct external_task *work)
{
	return work->header.opaque_at + work->header.opaque_size;
}

int external_write(struct external_task *work, struct task *task, uint8_t *memory);
void external_drop(struct external_task *work);
