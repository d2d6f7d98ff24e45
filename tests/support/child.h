/* Processes that a test starts, and what /proc says of them. */
#pragma once

#include <sys/types.h>

#include "base/os/process.h"

#define CHILD_SKIPPED 77

/* As fork(), but a failed assertion ends the child, and the child ends with the test program. */
pid_t child_fork(void);
bool child_is_self(void);

/* Waits for a child, and passes on its failure or its skip. */
void child_join(pid_t pid);

/* Kills a child and reaps it. */
void child_kill(pid_t pid);

/* Waits for a child to stop. If it ends instead, this passes on its failure or its skip. */
void child_await_stop(pid_t pid);

/* As child_fork(), but the child takes this name and stops until SIGCONT. An idle one then ends. */
pid_t child_fork_stopped(const char *name);
pid_t child_start_idle(const char *name);

/* Runs the block that follows in a child, for what would spoil the test program for later tests. */
#define in_child for (; child_fork_and_join(); _exit(0))

/* True in the child; false in the parent, once the child has ended. */
bool child_fork_and_join(void);

struct outcome {
	int status; /* the exit status, or 128 and the signal */
	const char *out, *err;
};

/* Runs the ringfeed command in the scratch folder, with arguments separated by spaces. */
struct outcome ringfeed(const char *format, ...) PRINTF_LIKE(1, 2);

struct pids {
	size_t count;
	pid_t at[128];
};

struct pids children_of(pid_t parent);
enum process_state state_of(pid_t pid);

/* Signals `pid` only if it is still a child of `parent`, and says whether it was. */
bool signal_child_of(pid_t parent, pid_t pid, int signal);

/* The whole of /proc/PID/name. */
const char *proc_text(pid_t pid, const char *name);
size_t count_descriptors(pid_t pid);
size_t count_occurrences(const char *haystack, const char *needle);

/* Makes io_uring_setup() fail with EPERM, as Docker's default profile does. */
void block_io_uring(void);

/* Gives the calling process a mount namespace of its own, or skips. */
void enter_mount_namespace(void);

void drop_capabilities(void);
