/* The limits that a trainer started from here would inherit. */
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

#include "base/os/host.h"
#include "base/os/memfd.h"
#include "base/os/process.h"
#include "base/os/sysfile.h"
#include "cli/doctor/doctor.h"

#define ENOUGH_MEMORY_FOR_A_RANK GIB
#define ENOUGH_CPUS_FOR_A_RANK 2
#define ENOUGH_DEV_SHM (512 * MIB)
#define ENOUGH_DESCRIPTORS 4096
#define ENOUGH_LOCKED_MEMORY (8 * MIB)
#define ENOUGH_FILE_SIZE GIB

static struct phrase limit_phrase(uint64_t bytes)
{
	return bytes == RLIM_INFINITY ? (struct phrase){ "unlimited" } : size_phrase(bytes);
}

static void mention_ranks(struct finding *finding)
{
	if (host_local_ranks() > 1)
		text_append(finding->found, sizeof(finding->found), ", for %u local ranks",
			    host_local_ranks());
}

static const struct remedy add_memory = {
	"Fewer batches are made ahead, little of the data stays cached, and the trainer risks "
	"the OOM killer.",
	.host = "free some memory, or raise the cgroup's limit (MemoryMax= under systemd)",
	.docker = "--memory 16g",
	.kubernetes = "resources.limits.memory: 16Gi",
	.slurm = "--mem=16G",
};

static void examine_memory(struct finding *finding)
{
	struct host_memory memory;
	struct host host;
	bool is_cgroups;

	host_init(&host, "/proc");
	memory = host_memory(&host);
	is_cgroups = memory.levels_up != HOST_LEVEL;
	finding_set_number(finding, "limit_bytes", memory.limit);
	finding_set_number(finding, "free_bytes", memory.room);
	finding_set_text(finding, "limited_by", is_cgroups ? "cgroup" : "host");
	finding_set_number(finding, "cgroup_version",
			   host.memory.version ? (uint64_t)host.memory.version : UINT64_MAX);
	finding_conclude(finding,
			 memory.room / host_local_ranks() < ENOUGH_MEMORY_FOR_A_RANK ? &add_memory
										     : NULL,
			 "%s free of the %s %s", size_phrase(memory.room).text,
			 is_cgroups ? "cgroup's" : "host's", size_phrase(memory.limit).text);
	mention_ranks(finding);
}

static const struct remedy kill_singly = {
	"Running out of memory ends the whole job, where it would have cost one worker.",
	.host = "write 0 to the cgroup's memory.oom.group (OOMPolicy=continue under systemd)",
	.docker = "Docker doesn't set it: look to the cgroup that --cgroup-parent names",
	.kubernetes = "singleProcessOOMKill: true in the kubelet's configuration, from 1.32",
	.slurm = "--oom-kill-step=0",
};

static void examine_oom_kill(struct finding *finding)
{
	struct cgroup cgroup;
	uint64_t kills_group = 0;

	cgroup_find(&cgroup, "/proc", "memory");
	for (bool more = cgroup.version == 2; more && !kills_group; more = cgroup_ascend(&cgroup))
		sysfile_number(cgroup.path, "memory.oom.group", &kills_group);
	if (kills_group)
		finding_conclude(finding, &kill_singly, "memory.oom.group is set");
	else
		finding_conclude(finding, NULL, "takes one process at a time");
}

static const struct remedy raise_quota = {
	"Decoding is held to the quota. ringfeed sizes its workers to it, but a library that "
	"starts a thread for each CPU gets the whole job throttled.",
	.host = "raise the cgroup's quota (CPUQuota= under systemd), or set OMP_NUM_THREADS to it",
	.docker = "a higher --cpus, or --cpuset-cpus in its place",
	.kubernetes = "a higher resources.limits.cpu, or only resources.requests.cpu",
	.slurm = "a higher --cpus-per-task",
};

static const struct remedy add_cpus = {
	"The workers and the trainer take turns on one CPU.",
	.host = "allow more CPUs (taskset), or start fewer ranks",
	.docker = "--cpuset-cpus 0-7",
	.kubernetes = "resources.requests.cpu: 8",
	.slurm = "--cpus-per-task=8, given to srun as well as sbatch",
};

static void examine_cpus(struct finding *finding)
{
	unsigned allowed = host_allowed_cpus();
	const struct remedy *remedy = NULL;
	struct host_quota quota;
	struct host host;

	host_init(&host, "/proc");
	host_find_quota(&host, &quota);
	finding_set_number(finding, "allowed", allowed);
	finding_set_number(finding, "quota_millicpus",
			   quota.millicpus ? quota.millicpus : UINT64_MAX);
	finding_set_number(finding, "local_ranks", host_local_ranks());
	if (quota.millicpus && quota.millicpus < 1000 * (uint64_t)allowed)
		remedy = &raise_quota;
	else if (allowed / host_local_ranks() < ENOUGH_CPUS_FOR_A_RANK)
		remedy = &add_cpus;
	if (quota.millicpus)
		finding_conclude(finding, remedy, "%u allowed, with a cgroup quota of %g", allowed,
				 (double)quota.millicpus / 1000);
	else
		finding_conclude(finding, remedy, "%u allowed, with no quota", allowed);
	mention_ranks(finding);
}

static const struct remedy enlarge_dev_shm = {
	"ringfeed doesn't use it, but torch's own DataLoader, tensors sent through multiprocessing "
	"and NCCL do. When it fills, their processes die of SIGBUS or the job hangs.",
	.host = "mount -o remount,rw,size=8G /dev/shm",
	.docker = "--shm-size 8g, or --ipc host",
	.kubernetes =
		"a volume with emptyDir: {medium: Memory, sizeLimit: 8Gi}, mounted at /dev/shm",
	.slurm = "jobs share the node's, unless job_container/tmpfs gives each its own; either way "
		 "it counts against --mem",
};

static void examine_dev_shm(struct finding *finding)
{
	struct statvfs space;
	uint64_t size, room;

	if (statvfs("/dev/shm", &space) < 0 || access("/dev/shm", W_OK) < 0) {
		finding_conclude(finding, &enlarge_dev_shm, "cannot be written: %s",
				 strerror(errno));
		return;
	}
	/* A tmpfs without a limit has no blocks to count. */
	size = space.f_blocks ? space.f_blocks * space.f_frsize : UINT64_MAX;
	room = space.f_blocks ? space.f_bavail * space.f_frsize : UINT64_MAX;
	finding_set_number(finding, "size_bytes", size);
	finding_set_number(finding, "free_bytes", room);
	finding_conclude(finding, room < ENOUGH_DEV_SHM ? &enlarge_dev_shm : NULL, "%s",
			 limit_phrase(size).text);
	if (space.f_blocks)
		text_append(finding->found, sizeof(finding->found), ", of which %s is free",
			    size_phrase(room).text);
}

static const struct remedy raise_soft_descriptors = {
	"ringfeed's processes raise their own limit. The trainer keeps this one, and torch's own "
	"DataLoader spends a descriptor on each tensor that is held.",
	.host = "ulimit -n \"$(ulimit -Hn)\"",
	.docker = "--ulimit nofile=65536:65536",
	.kubernetes = "pods have no such setting: run that ulimit in the container's command",
	.slurm = "that ulimit in the job script, then srun --propagate=NOFILE",
};

static const struct remedy raise_hard_descriptors = {
	"A worker keeps only a quarter as many files open, so a dataset of more shards is slowed "
	"by reopening them. The trainer may run out.",
	.host = "nofile in /etc/security/limits.conf, or LimitNOFILE= under systemd",
	.docker = "--ulimit nofile=65536:65536",
	.kubernetes = "pods have no such setting: LimitNOFILE= in the container runtime's unit",
	.slurm = "LimitNOFILE= in slurmd's unit, then srun --propagate=NOFILE",
};

static void examine_descriptors(struct finding *finding)
{
	const struct remedy *remedy = NULL;
	struct rlimit inherited = { 0 }, raised = { 0 };

	getrlimit(RLIMIT_NOFILE, &inherited);
	process_raise_descriptor_limit();
	getrlimit(RLIMIT_NOFILE, &raised);
	finding_set_number(finding, "soft_limit", inherited.rlim_cur);
	finding_set_number(finding, "hard_limit", inherited.rlim_max);
	if (raised.rlim_cur < ENOUGH_DESCRIPTORS)
		remedy = &raise_hard_descriptors;
	else if (inherited.rlim_cur < ENOUGH_DESCRIPTORS)
		remedy = &raise_soft_descriptors;
	finding_conclude(finding, remedy, "%lu for the trainer, and %lu for ringfeed's workers",
			 inherited.rlim_cur, raised.rlim_cur);
}

static const struct remedy raise_memlock = {
	"ringfeed locks nothing, but some kernels count io_uring's rings, and workers that get "
	"none use pread. NCCL over InfiniBand needs far more.",
	.host = "ulimit -l unlimited, after memlock in /etc/security/limits.conf",
	.docker = "--ulimit memlock=-1",
	.kubernetes = "securityContext.capabilities.add: [IPC_LOCK]",
	.slurm =
		"LimitMEMLOCK=infinity in slurmd's unit, and PropagateResourceLimitsExcept=MEMLOCK "
		"in slurm.conf",
};

static void examine_memlock(struct finding *finding)
{
	void *map = mmap(NULL, ENOUGH_LOCKED_MEMORY, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	/* The sanitizers replace mlock() with one that always succeeds. */
	bool locks = map != MAP_FAILED && syscall(SYS_mlock, map, ENOUGH_LOCKED_MEMORY) == 0;
	struct rlimit limit = { 0 };

	if (map != MAP_FAILED)
		munmap(map, ENOUGH_LOCKED_MEMORY);
	getrlimit(RLIMIT_MEMLOCK, &limit);
	finding_set_number(finding, "limit_bytes", limit.rlim_cur);
	finding_conclude(finding, locks ? NULL : &raise_memlock, "%s, and locking %s %s",
			 limit_phrase(limit.rlim_cur).text, size_phrase(ENOUGH_LOCKED_MEMORY).text,
			 locks ? "worked" : "failed");
}

static const struct remedy raise_file_size = {
	"The limit covers shared memory too, so a larger batch cannot be made.",
	.host = "ulimit -f unlimited",
	.docker = "--ulimit fsize=-1",
	.kubernetes = "pods have no such setting: LimitFSIZE= in the container runtime's unit",
	.slurm = "ulimit -f unlimited, then srun --propagate=FSIZE",
};

static void examine_file_size(struct finding *finding)
{
	uint64_t limit = memfd_size_limit();

	finding_set_number(finding, "limit_bytes", limit);
	finding_conclude(finding, limit < ENOUGH_FILE_SIZE ? &raise_file_size : NULL, "%s",
			 limit_phrase(limit).text);
}

const struct check limit_checks[] = {
	{ "memory",
	  "memory",
	  &add_memory,
	  { "limit_bytes", "free_bytes", "limited_by", "cgroup_version" },
	  examine_memory },
	{ "oom_kill", "OOM killer", &kill_singly, .examine = examine_oom_kill },
	{ "cpus",
	  "CPUs",
	  &add_cpus,
	  { "allowed", "quota_millicpus", "local_ranks" },
	  examine_cpus },
	{ "dev_shm",
	  "/dev/shm",
	  &enlarge_dev_shm,
	  { "size_bytes", "free_bytes" },
	  examine_dev_shm },
	{ "descriptors",
	  "descriptors",
	  &raise_hard_descriptors,
	  { "soft_limit", "hard_limit" },
	  examine_descriptors },
	{ "memlock", "memlock", &raise_memlock, { "limit_bytes" }, examine_memlock },
	{ "file_size", "file size", &raise_file_size, { "limit_bytes" }, examine_file_size },
	{ 0 },
};
