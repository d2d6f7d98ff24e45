/* Liveness and memory pressure, from BPF where it loads and from pidfds and cgroup files always. */
#pragma once

#include "base/host.h"
#include "ringfeed.h"
#include "watch/event.h"

struct watch {
	int fd; /* readable when watch_next() has an event */
	struct probes *probes;
	char reason[256]; /* why there are probes, or none */

	const struct host *host;
	int timer;
	uint64_t memory_stall_us;
	struct {
		uint64_t explained; /* kills up to this count can't be a child's that is yet to be
				       seen */
		uint64_t recent, read_at;
	} oom;
};

/* Only RF_BPF_ON makes a failure to load the probes an error. The watch then still needs closing.
 */
int watch_open(struct watch *watch, enum rf_bpf mode, const struct host *host);
void watch_close(struct watch *watch);

/* The caller keeps `pidfd` open until the child's WATCH_GONE. */
int watch_child(struct watch *watch, pid_t pid, int pidfd);

/* Never blocks. */
bool watch_next(struct watch *watch, struct watch_event *event);

/*
 * Asks for one WATCH_MEMORY, once `quiet` nanoseconds have passed. The probes send it only when
 * memory moves, unless `regardless`.
 */
void watch_memory_after(struct watch *watch, uint64_t quiet, bool regardless);
