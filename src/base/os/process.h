/* Other processes, held by pidfd so that a reused PID is never signalled. */
#pragma once

#include <sys/types.h>

#include "base/text.h"

int process_open(pid_t pid); /* a pidfd, or a negative errno */
void process_signal(int pidfd, int signal);

/* Whether the process has ended by `deadline`. */
bool process_await(int pidfd, uint64_t deadline);

#define STATUS_UNKNOWN (-1)

/* The wait status of a child that has ended; unknown if the host program reaped it first. */
int process_reap(int pidfd);

/* Whether a child that has ended cannot be reaped yet, because a tracer hasn't let go of it. */
bool process_is_held(int pidfd);

struct phrase status_phrase(int status); /* "was killed by SIGKILL" */

/* A process is in the last of these that any of its threads is in. */
enum process_state {
	PROCESS_UNKNOWN,
	PROCESS_SLEEPING,
	PROCESS_DISK_WAIT,
	PROCESS_RUNNING,
	PROCESS_STOPPED,
};

enum process_state process_state(int pidfd);
const char *process_state_name(enum process_state state);

void process_raise_descriptor_limit(void);

/* Closes every descriptor above stderr except the `count` in `keep`, which it sorts. */
void process_close_others(int *keep, size_t count);
