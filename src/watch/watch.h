/* Liveness and memory pressure, from BPF where it loads and from pidfds and cgroup files always. */
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include "base/os/host.h"
#include "ringfeed.h"
#include "watch/event.h"

/* An attempt to load the probes. */
struct probe_load {
	unsigned levels_up;
	struct probes *probes;
	int error;
	char detail[160]; /* the cause of the error, or else the tracepoints that didn't fit */

	pthread_t thread;
	bool has_thread;
	uint64_t delay;
	sem_t go; /* cuts that short */
	_Atomic bool is_cancelled;
	int done; /* an eventfd */
};

struct watch {
	int fd; /* readable when watch_next() has an event */
	struct probes *probes;
	char reason[256]; /* why there are probes, or none */

	struct probe_load load;
	const struct host *host;
	struct {
		pid_t pid; /* of the workers' parent, if that isn't this process */
		int (*reap)(void *context, pid_t pid);
		void *context;
	} zygote;
	int timer;
	uint64_t memory_stall_us;
	struct {
		uint64_t explained; /* kills up to this count aren't an unseen child's */
		uint64_t recent, read_at;
	} oom;
};

/* Only RF_BPF_ON makes it an error if the probes don't load. On failure it still needs closing. */
int watch_open(struct watch *watch, enum rf_bpf mode, const struct host *host);
void watch_close(struct watch *watch);

/*
 * Loads the probes into a watch opened without them, on a thread: just after another server's were
 * detached, the kernel makes that wait for a grace period. WATCH_LOADED follows, unless the
 * watch is closed within the delay.
 */
int watch_load_in_background(struct watch *watch, uint64_t delay);

/* Returns once the process has no such thread, and so may fork. */
void watch_join_thread(struct watch *watch);

/* For children that another process forks, and that only it can reap. */
void watch_follow(struct watch *watch, pid_t zygote, int (*reap)(void *context, pid_t pid),
		  void *context);

/* The caller keeps `pidfd` open until the child's WATCH_GONE. */
int watch_child(struct watch *watch, pid_t pid, int pidfd);

/* Never blocks. */
bool watch_next(struct watch *watch, struct watch_event *event);

/* Asks for a WATCH_MEMORY in `quiet` nanoseconds, or in half of that if memory is being reclaimed.
 */
void watch_memory_after(struct watch *watch, uint64_t quiet);
