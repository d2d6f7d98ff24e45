/* Answers COUNT. The loop has it work in short turns, so batches flow while an epoch is counted. */
#pragma once

#include "wire/channel.h"
#include "worker/workload.h"

struct asker {
	int socket;
	struct wire_count question;
};

/* A zeroed one is ready for use. */
struct counter {
	VEC(struct asker) askers; /* the first is being served */
	struct count_job count;
	uint64_t next_heartbeat;
};

void counter_free(struct counter *counter);

/* Takes the message's descriptor. */
int counter_add(struct counter *counter, struct message *message);

/* Returns whether there is more to do. */
bool counter_advance(struct counter *counter, const struct workload *workload);
