#include "base/os/host.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os/sysfile.h"
#include "base/text.h"

#define STAT_MAX 8192

void host_init(struct host *host, const char *proc)
{
	host->proc = proc;
	cgroup_find(&host->memory, proc, "memory");
}

static bool read_cpu_quota(const struct cgroup *cgroup, uint64_t *quota, uint64_t *period)
{
	char text[64];
	const char *at = text;

	if (cgroup->version == 1)
		return sysfile_number(cgroup->path, "cpu.cfs_quota_us", quota) &&
		       sysfile_number(cgroup->path, "cpu.cfs_period_us", period);
	return sysfile_read(cgroup->path, "cpu.max", text, sizeof(text)) &&
	       text_take_number(&at, quota) && *at++ == ' ' && text_take_number(&at, period);
}

unsigned host_allowed_cpus(void)
{
	cpu_set_t allowed;

	return sched_getaffinity(0, sizeof(allowed), &allowed) == 0
		       ? (unsigned)CPU_COUNT(&allowed)
		       : (unsigned)sysconf(_SC_NPROCESSORS_ONLN);
}

void host_find_quota(const struct host *host, struct host_quota *tightest)
{
	struct cgroup cgroup;

	tightest->millicpus = 0;
	cgroup_find(&cgroup, host->proc, "cpu");
	for (bool more = cgroup.version; more; more = cgroup_ascend(&cgroup)) {
		uint64_t quota, period, millicpus;

		if (!read_cpu_quota(&cgroup, &quota, &period) || !period)
			continue;
		millicpus = MAX(divide_up(1000 * MIN(quota, UINT64_MAX / 1000), period), 1);
		if (!tightest->millicpus || millicpus < tightest->millicpus)
			*tightest = (struct host_quota){ millicpus, cgroup };
	}
}

void host_count_throttling(const struct host_quota *quota, uint64_t *periods, uint64_t *throttled)
{
	char stat[1024];

	sysfile_read(quota->cgroup.path, "cpu.stat", stat, sizeof(stat));
	*periods = sysfile_value(stat, "nr_periods", 0);
	*throttled = sysfile_value(stat, "nr_throttled", 0);
}

unsigned host_cpus(const struct host *host)
{
	uint64_t cpus = host_allowed_cpus();
	struct host_quota quota;

	host_find_quota(host, &quota);
	return (unsigned)MAX(quota.millicpus ? MIN(cpus, divide_up(quota.millicpus, 1000)) : cpus,
			     1);
}

static uint64_t read_memory_limit(const struct cgroup *cgroup)
{
	uint64_t limit = UINT64_MAX;
	uint64_t high = UINT64_MAX;
	char stat[STAT_MAX];

	if (cgroup->version == 2) {
		sysfile_number(cgroup->path, "memory.max", &limit);
		sysfile_number(cgroup->path, "memory.high", &high);
		return MIN(limit, high);
	}
	sysfile_number(cgroup->path, "memory.limit_in_bytes", &limit);
	/* The highest visible cgroup answers for its hidden ancestors. The real root has none. */
	if (!cgroup->path[cgroup->mount_length] &&
	    !sysfile_read(cgroup->path, "cgroup.sane_behavior", stat, sizeof(stat)) &&
	    sysfile_read(cgroup->path, "memory.stat", stat, sizeof(stat)))
		high = sysfile_value(stat, "hierarchical_memory_limit", UINT64_MAX);
	return MIN(limit, high);
}

/* v1 gives only the sum of a cgroup's kernel memory, so it is taken to be like the host's. */
static uint64_t estimate_reclaimable_slab(const struct cgroup *cgroup, const char *meminfo)
{
	uint64_t reclaimable = sysfile_value(meminfo, "SReclaimable", 0);
	uint64_t all = reclaimable + sysfile_value(meminfo, "SUnreclaim", 0) +
		       sysfile_value(meminfo, "KernelStack", 0) +
		       sysfile_value(meminfo, "PageTables", 0);
	uint64_t kernel = 0;

	sysfile_number(cgroup->path, "memory.kmem.usage_in_bytes", &kernel);
	return all ? MIN(kernel / KIB, all) * reclaimable / all * KIB : 0;
}

/*
 * Reclaim can drop the file lists, which unlike "file" and "cache" leave out shmem, and the
 * dentries and inodes that listing many files leaves behind.
 */
static uint64_t read_unreclaimable(const struct cgroup *cgroup, const char *meminfo)
{
	bool v1 = cgroup->version == 1;
	char stat[STAT_MAX];
	uint64_t usage = 0;
	uint64_t cache;

	sysfile_number(cgroup->path, v1 ? "memory.usage_in_bytes" : "memory.current", &usage);
	sysfile_read(cgroup->path, "memory.stat", stat, sizeof(stat));
	cache = sysfile_value(stat, v1 ? "total_active_file" : "active_file", 0) +
		sysfile_value(stat, v1 ? "total_inactive_file" : "inactive_file", 0);
	cache += v1 ? estimate_reclaimable_slab(cgroup, meminfo)
		    : sysfile_value(stat, "slab_reclaimable", 0);
	return usage - MIN(usage, cache);
}

static uint64_t physical_memory(void)
{
	return (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)getpagesize();
}

struct host_memory host_memory(const struct host *host)
{
	uint64_t total = physical_memory();
	struct host_memory tightest = { .levels_up = HOST_LEVEL };
	struct cgroup cgroup = host->memory;
	unsigned level = 0;
	char meminfo[STAT_MAX];

	sysfile_read(host->proc, "meminfo", meminfo, sizeof(meminfo));
	total = sysfile_value(meminfo, "MemTotal", total / KIB) * KIB;
	tightest.limit = total;
	tightest.room = sysfile_value(meminfo, "MemAvailable", total / KIB) * KIB;

	for (bool more = cgroup.version; more; more = cgroup_ascend(&cgroup), level++) {
		uint64_t limit = read_memory_limit(&cgroup);
		uint64_t used;

		if (limit >= total)
			continue;
		used = read_unreclaimable(&cgroup, meminfo);
		if (limit - MIN(limit, used) < tightest.room)
			tightest = (struct host_memory){ limit, limit - MIN(limit, used), level };
	}
	return tightest;
}

uint64_t host_memory_pool(const struct host *host)
{
	struct cgroup cgroup = host->memory;
	struct stat status;

	for (bool more = cgroup.version; more; more = cgroup_ascend(&cgroup))
		if (read_memory_limit(&cgroup) < physical_memory() &&
		    stat(cgroup.path, &status) == 0)
			return status.st_ino;
	return 0;
}

uint64_t host_oom_kills(const struct host *host)
{
	const char *name = host->memory.version == 1 ? "memory.oom_control" : "memory.events";
	char text[2 * STAT_MAX];

	if (!host->memory.version || !sysfile_read(host->memory.path, name, text, sizeof(text)))
		sysfile_read(host->proc, "vmstat", text, sizeof(text));
	return sysfile_value(text, "oom_kill", 0);
}

/* Gives `otherwise` if no launcher has set one from that to 4,096. */
static unsigned ask_launchers(const char *const *variables, unsigned otherwise)
{
	for (; *variables; variables++) {
		const char *value = getenv(*variables);
		uint64_t number;

		if (value && text_take_number(&value, &number) && number >= otherwise &&
		    number <= 4096)
			return (unsigned)number;
	}
	return otherwise;
}

/* For torchrun, Open MPI, MPICH and srun, whose number is like "8(x2)". */
unsigned host_local_ranks(void)
{
	return ask_launchers((const char *[]){ "LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE",
					       "MPI_LOCALNRANKS", "SLURM_STEP_TASKS_PER_NODE",
					       NULL },
			     1);
}

unsigned host_local_rank(void)
{
	return ask_launchers((const char *[]){ "LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK",
					       "MPI_LOCALRANKID", "SLURM_LOCALID", NULL },
			     0);
}
