/* The CPUs and memory that this process may use: the tightest of its cgroups and the host. */
#pragma once

#include "base/os/cgroup.h"

struct host {
	const char *proc;
	struct cgroup memory;
};

struct host_memory {
	uint64_t limit;
	uint64_t room;	    /* what can still be allocated, counting the kernel's caches as free */
	unsigned levels_up; /* from this process's cgroup to the limiting one, or HOST_LEVEL */
};

struct host_quota {
	uint64_t millicpus; /* 0 if there is none */
	struct cgroup cgroup;
};

#define HOST_LEVEL UINT_MAX

void host_init(struct host *host, const char *proc);
unsigned host_cpus(const struct host *host);
unsigned host_allowed_cpus(void); /* by affinity alone */
void host_find_quota(const struct host *host, struct host_quota *tightest);
void host_count_throttling(const struct host_quota *quota, uint64_t *periods, uint64_t *throttled);
struct host_memory host_memory(const struct host *host);

/* The same number for all processes under the same nearest limit; 0 if that is the host's. */
uint64_t host_memory_pool(const struct host *host);

/* How many processes the OOM killer has taken from this cgroup or, lacking one, the host. */
uint64_t host_oom_kills(const struct host *host);

/* How many ranks the launcher started on this machine, and which of them this is. */
unsigned host_local_ranks(void);
unsigned host_local_rank(void);
