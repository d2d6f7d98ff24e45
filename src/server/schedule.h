/* The steps not yet delivered, in order: who makes each, and in which slot. */
#pragma once

#include "base/vec.h"
#include "wire/channel.h"

struct account;
struct server;
struct worker;

enum job_state {
	JOB_QUEUED,
	JOB_SENT,
	JOB_ASKING, /* its worker waits for a grant */
	JOB_DONE,
	JOB_FAILED,
};

/* What has gone wrong with a job so far. See supervise.c. */
struct strikes {
	unsigned deaths, crashes, stalls, oom_kills;
	int64_t crashed_on, stalled_on;
	VEC(struct wire_blame) blamed;
};

struct job {
	struct wire_ticket ticket;
	struct position next;
	uint64_t steps; /* in the epoch of `next` */
	byte_vec payload;
	enum job_state state;
	int worker_id;	       /* that it waits for, or ANY_WORKER */
	struct worker *worker; /* while sent or asking */
	struct account *slot;
	uint64_t needed_bytes;
	struct wire_work work;
	int error;
	char *cause;
	struct strikes strikes;
};

struct schedule {
	/* An earlier generation's come first, and only while a worker has them. */
	VEC(struct job) jobs;
	uint64_t last_id;
	uint32_t generation;
	bool submitted, any_order;
	bool halted; /* the order has led to a failure, which is as far as the consumer gets */
	struct position next;
	uint16_t first_threads; /* until the generation has a job */
	uint64_t most_held;
	struct {
		uint64_t ticket, releases;
	} starved; /* what the consumer was last told about */
};

void schedule_free(struct schedule *schedule);

int schedule_start(struct server *server, const struct wire_start *start);
int schedule_submit(struct server *server, const struct wire_ticket *ticket, struct unread payload);

int schedule_on_need(struct server *server, struct worker *worker, struct message *message);
int schedule_on_receipt(struct server *server, struct worker *worker, struct message *message);

/* Delivers, grants and dispatches all that can be. */
int schedule_advance(struct server *server);

struct job *schedule_find(const struct schedule *schedule, uint64_t ticket,
			  const struct worker *worker);

/* Takes back a lost worker's jobs, for its replacement. */
void schedule_recall(struct server *server, const struct worker *worker);

static inline bool job_is_stale(const struct schedule *schedule, const struct job *job)
{
	return job->ticket.generation != schedule->generation;
}

/* Whether the consumer has taken everything before this job, and so is about to wait for it. */
bool job_is_urgent(const struct server *server, const struct job *job);

/* Ends a job with the last error. Its worker, if it has one, must be done with it. */
void job_fail(struct server *server, struct job *job, int error);

/* Throws away a finished job's batch, to make it again later. */
void job_revoke(struct server *server, struct job *job);
