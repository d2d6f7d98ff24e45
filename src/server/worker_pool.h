/* The worker processes: forking, killing and reaping them. */
#pragma once

#include <sys/types.h>

#include "base/clock.h"
#include "base/progress.h"
#include "server/peer.h"

enum worker_state {
	WORKER_LIVE,
	WORKER_DYING,	  /* replaced, but its pidfd hasn't fired */
	WORKER_ABANDONED, /* and doesn't seem about to */
};

struct worker {
	struct peer peer; /* first, so that a peer leads to its worker */
	enum worker_state state;
	unsigned id;
	pid_t pid;
	int pidfd;
	struct progress *progress;

	unsigned load; /* jobs that it has */
	unsigned idle_slots;
	unsigned unmaps_owed;

	uint64_t heartbeats_seen;
	struct patience patience; /* since its last heartbeat, or since it was dismissed */
	bool has_answered;	  /* any ticket */
	bool warned;
	bool owes_stack;
	char *offence; /* why the server killed it, if that wasn't a stall */
};

/* "Worker 2" in the log is whichever process has the id 2. */
struct pool_entry {
	struct worker *worker;
	unsigned false_starts; /* in a row: failed forks, or workers lost with no ticket */
	bool after_oom_kill;
};

struct worker_pool {
	VEC(struct pool_entry) entries;
	VEC(struct worker *) workers; /* every one that is yet to be reaped */
	uint64_t restarts;
};

int pool_start(struct server *server);

/* Forks a worker for an empty id. */
int pool_fill(struct server *server, unsigned id);

struct worker *pool_find(const struct worker_pool *pool, pid_t pid);

/* Kills a worker and empties its id. Its unreceipted slots are never used again. */
void pool_dismiss(struct server *server, struct worker *worker);

/* Frees a dismissed worker that has been reaped. */
void pool_forget(struct server *server, struct worker *worker);

/* Ending takes two steps, so that the consumer can be let go between them. */
void pool_kill(struct worker_pool *pool);
void pool_reap(struct worker_pool *pool, uint64_t deadline);
