#include "support/own_cgroup.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/os/sysfile.h"
#include "base/text.h"
#include "support/files.h"
#include "support/test.h"

static bool set(const struct cgroup *cgroup, const char *name, const char *value)
{
	scoped_fd int fd = open(text("%s/%s", cgroup->path, name), O_WRONLY | O_CLOEXEC);

	return fd >= 0 && write(fd, value, strlen(value)) >= 0;
}

struct cgroup *own_cgroup_make(const char *controller)
{
	struct cgroup *cgroup = keep_until_test_ends(malloc(sizeof(*cgroup)));

	cgroup_find(cgroup, "/proc", controller);
	if (!cgroup->version || access(cgroup->path, W_OK) < 0)
		skip_because("making a cgroup needs root and a writable cgroup file system");
	/* Under v2 only the root may have both processes and children with controllers. */
	if (cgroup->version == 2 &&
	    !strstr(read_text(text("%s/cgroup.subtree_control", cgroup->path)), controller))
		skip_because("this cgroup doesn't delegate the controller; make test-kernels "
			     "covers cgroup v2");
	text_append(cgroup->path, sizeof(cgroup->path), "/ringfeed-test-%d-%lu", getpid(),
		    now_ns());
	require(mkdir(cgroup->path, 0755) == 0);
	return cgroup;
}

void own_cgroup_limit_memory(const struct cgroup *cgroup, uint64_t bytes)
{
	require(set(cgroup, cgroup->version == 1 ? "memory.limit_in_bytes" : "memory.max",
		    text("%lu", bytes)));
	set(cgroup, cgroup->version == 1 ? "memory.swappiness" : "memory.swap.max", "0");
}

void own_cgroup_limit_cpus(const struct cgroup *cgroup, unsigned cpus)
{
	if (!set(cgroup, cgroup->version == 1 ? "cpu.cfs_quota_us" : "cpu.max",
		 text("%u", cpus * 100000))) {
		own_cgroup_remove(cgroup);
		skip_because("this kernel has no CPU quotas");
	}
}

uint64_t own_cgroup_oom_kills(const struct cgroup *cgroup)
{
	const char *name = cgroup->version == 1 ? "memory.oom_control" : "memory.events";

	return sysfile_value(read_text(text("%s/%s", cgroup->path, name)), "oom_kill", UINT64_MAX);
}

uint64_t own_cgroup_shared_memory(const struct cgroup *cgroup)
{
	return sysfile_value(read_text(text("%s/memory.stat", cgroup->path)), "shmem", UINT64_MAX);
}

void own_cgroup_enter(const struct cgroup *cgroup)
{
	require(set(cgroup, "cgroup.procs", "0"));
}

void own_cgroup_remove(const struct cgroup *cgroup)
{
	await(rmdir(cgroup->path) == 0);
}

void own_cgroup_leave(const struct cgroup *cgroup)
{
	require(set(cgroup, "../cgroup.procs", "0"));
}
