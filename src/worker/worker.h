#pragma once

#include <signal.h>

#include "worker/external.h"

/* What a terminal or a scheduler sends to the whole job, and what a failed write raises. */
static const int job_signals[] = { SIGINT,  SIGTERM, SIGHUP,  SIGQUIT,
				   SIGUSR1, SIGUSR2, SIGPIPE, SIGXFSZ };

/* Ties a process that has just been forked to its parent, and marks it as a worker. */
void worker_begin(pid_t parent, bool after_oom_kill);

/*
 * Serves tickets until the server goes. Takes the channel. `external` may be NULL. If `error` is
 * set, the worker couldn't be readied, and every ticket fails with the last error.
 */
_Noreturn void worker_run(const struct workload *workload, const struct channel *channel,
			  struct progress *progress, const struct external *external, int error);
