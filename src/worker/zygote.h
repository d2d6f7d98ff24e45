/*
 * Workers that run an interpreter can't be forked from the server. A zygote, which is a fork of
 * such an interpreter, forks and reaps them at the server's request. It outlives a server, so that
 * the next one's workers start from the same state.
 */
#pragma once

#include "worker/external.h"

/* What a worker shares with its server: its progress, then any stack that it has been asked for. */
#define WORKER_PAGE_SIZE (16 * KIB)
#define WORKER_STACK_AT 256
#define STACK_SIGNAL (SIGRTMIN + 3)

struct interpreter {
	pid_t (*fork)(void);

	/* Run in each new worker. On STACK_SIGNAL it is to write its stack to `stack_fd`. */
	int (*start)(unsigned id, unsigned workers, struct progress *progress, int stack_fd);

	struct external external;
};

/* Terminals and schedulers signal the whole job. Unlike SIG_IGN, this doesn't survive exec. */
void zygote_absorb_job_signals(void);

/* Serves one server until it goes or `interrupt` is readable, then ends its workers. Takes
 * `socket`. */
void zygote_serve(int socket, int interrupt, const struct interpreter *interpreter);

/* LLVM's OpenMP runtime makes a file for each process, and removes it only in exit(). */
void zygote_remove_openmp_file(pid_t pid);
