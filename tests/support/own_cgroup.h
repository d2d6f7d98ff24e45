/* A cgroup beneath the test's own. */
#pragma once

#include "base/os/cgroup.h"

/* Skips if one with this controller can't be made. */
struct cgroup *own_cgroup_make(const char *controller);

void own_cgroup_limit_memory(const struct cgroup *cgroup, uint64_t bytes);
void own_cgroup_limit_cpus(const struct cgroup *cgroup, unsigned cpus);
uint64_t own_cgroup_oom_kills(const struct cgroup *cgroup);
uint64_t own_cgroup_shared_memory(const struct cgroup *cgroup);

/* These move the calling process in, and back to where it was. Call them in a child. */
void own_cgroup_enter(const struct cgroup *cgroup);
void own_cgroup_leave(const struct cgroup *cgroup);

/* Waits for it to empty. */
void own_cgroup_remove(const struct cgroup *cgroup);
