/* Where this process's cgroup is, for one controller, under cgroup v1 or v2. */
#pragma once

#include <limits.h>

#include "base/util.h"

struct cgroup {
	int version; /* 0 if none is mounted */
	char path[PATH_MAX];
	size_t mount_length; /* of the start of `path` that is the mount point */
};

/* `proc` is "/proc", or a tree like it. */
void cgroup_find(struct cgroup *cgroup, const char *proc, const char *controller);

/* Moves to the parent. False at the highest cgroup that is visible. */
bool cgroup_ascend(struct cgroup *cgroup);
