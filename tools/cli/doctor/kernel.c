/* The kernel's features, each used as a loader would use it. */
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/cleanup.h"
#include "base/os/host.h"
#include "base/os/memfd.h"
#include "base/os/process.h"
#include "base/os/sysfile.h"
#include "cli/doctor/doctor.h"
#include "io/probe.h"
#include "watch/probes.h"

#define DEEPEST_DEFAULT_QUEUE 192

#define WITHOUT_IO_URING \
	"Uncached data is read by pread threads, which is slower for small records, and " \
	"engine=direct cannot run. Cached data is read as fast."

static const struct remedy allow_io_uring = {
	WITHOUT_IO_URING,
	.host = "a kernel with CONFIG_IO_URING, and no seccomp filter against it",
	.docker = "--security-opt seccomp=FILE, with a profile that allows io_uring_setup, "
		  "io_uring_enter and io_uring_register; or seccomp=unconfined",
	.kubernetes = "securityContext.seccompProfile: {type: Localhost, localhostProfile: FILE}, "
		      "with such a profile; or {type: Unconfined}",
	.slurm =
		"Slurm doesn't block it: look to the node's kernel, or the job's container runtime",
};

static const struct remedy enable_io_uring = {
	WITHOUT_IO_URING,
	.host = "sysctl kernel.io_uring_disabled=0",
	.docker = "that sysctl on the host, and a seccomp profile that allows io_uring",
	.kubernetes = "that sysctl on the node, and a seccomp profile that allows io_uring",
	.slurm = "that sysctl on the compute nodes",
};

static const struct remedy make_room_for_rings = {
	WITHOUT_IO_URING,
	.host = "ulimit -l unlimited, since some kernels count rings as locked memory",
	.docker = "--ulimit memlock=-1",
	.kubernetes = "securityContext.capabilities.add: [IPC_LOCK]",
	.slurm = "ulimit -l unlimited, then srun --propagate=MEMLOCK",
};

static void examine_io_uring(struct finding *finding)
{
	struct rf_options options;
	struct read_plan plan;
	struct file file;
	scoped_fd int fd = file_open(&file, "/proc/self/exe");
	uint64_t disabled = 0;
	int err = fd;

	rf_options_init(&options);
	options.engine = RF_ENGINE_URING;
	options.queue_depth = DEEPEST_DEFAULT_QUEUE;
	if (fd >= 0)
		err = read_plan_probe(&plan, &(file_vec){ &file, 1, 1 }, &options, 1, 0);
	file_free(&file);
	sysfile_number("/proc/sys/kernel", "io_uring_disabled", &disabled);
	if (err == 0)
		finding_conclude(finding, NULL, "a ring was set up, and read a file");
	else if (err == -EPERM && disabled)
		finding_conclude(finding, &enable_io_uring,
				 "refused: kernel.io_uring_disabled is %lu", disabled);
	else if ((err == -EPERM || err == -ENOSYS) && prctl(PR_GET_SECCOMP) > 0)
		finding_conclude(finding, &allow_io_uring, "refused under a seccomp profile (%s)",
				 strerror(-err));
	else
		finding_conclude(finding, err == -ENOMEM ? &make_room_for_rings : &allow_io_uring,
				 "%s", rf_last_error());
}

static const struct remedy allow_seals = {
	"No loader can start, since every batch is a sealed memfd.",
	.host = "Linux 5.4 or later",
	.docker = "--runtime=runc, and a seccomp profile that allows memfd_create, as the default "
		  "does",
	.kubernetes = "no sandboxed runtimeClassName, and securityContext.seccompProfile: {type: "
		      "RuntimeDefault}",
	.slurm = "nodes with Linux 5.4 or later, chosen with --constraint or --partition",
};

static const struct remedy enforce_seals = {
	"Loaders may run, but nothing stops another process from changing or truncating a batch.",
	.host = "Linux itself, rather than a sandbox that imitates it",
	.docker = "--runtime=runc",
	.kubernetes = "no sandboxed runtimeClassName, such as gVisor's",
	.slurm = "a container runtime that uses the node's kernel",
};

/* Returns 1 if the seals hold, and 0 if they are only accepted. */
static int try_seals(int seals)
{
	size_t page = (size_t)getpagesize();
	scoped_fd int fd = memfd_make("ringfeed-doctor", page);
	int err = fd < 0 ? fd : memfd_seal(fd, seals);
	void *map;

	if (err < 0)
		return err;
	map = mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (map != MAP_FAILED)
		munmap(map, page);
	return map == MAP_FAILED && pwrite(fd, "", 1, 0) < 0 && ftruncate(fd, 0) < 0;
}

static void examine_seals(struct finding *finding)
{
	int result = try_seals(SEALS_FIXED_SIZE | F_SEAL_FUTURE_WRITE);

	if (result > 0)
		result = try_seals(SEALS_FROZEN);
	if (result < 0)
		finding_conclude(finding, &allow_seals, "%s", rf_last_error());
	else if (result == 0)
		finding_conclude(finding, &enforce_seals, "accepted, but not enforced");
	else
		finding_conclude(finding, NULL, "sealed memory could not be written or resized");
}

static const struct remedy allow_pidfds = {
	"Workers cannot be supervised, so only workers=0 runs.",
	.host = "run outside any sandbox that lacks pidfd_open, such as older gVisor; Linux itself "
		"has had it since 5.3",
	.docker = "--runtime runc in place of an older runsc; or --security-opt seccomp=FILE, with "
		  "a profile that allows pidfd_open and pidfd_send_signal, as the current default "
		  "does",
	.kubernetes = "no runtimeClassName of an older gVisor; securityContext.seccompProfile: "
		      "{type: RuntimeDefault}, on a current runtime",
	.slurm = "a container runtime that allows pidfd_open, on nodes with Linux 5.4 or later",
};

static void examine_pidfd(struct finding *finding)
{
	scoped_fd int pidfd = process_open(getpid());

	if (pidfd < 0)
		finding_conclude(finding, &allow_pidfds, "pidfd_open: %s", strerror(-pidfd));
	else if (syscall(SYS_pidfd_send_signal, pidfd, 0, NULL, 0) < 0)
		finding_conclude(finding, &allow_pidfds, "pidfd_send_signal: %s", strerror(errno));
	else
		finding_conclude(finding, NULL, "a process can be watched and signalled");
}

#define WITHOUT_PROBES \
	"Dead workers are still replaced, but are noticed later, and their killer isn't named."

static const struct remedy allow_bpf = {
	WITHOUT_PROBES,
	.host = "run with CAP_BPF and CAP_PERFMON, or connect to a ringfeed serve that has them",
	.docker = "--cap-add BPF --cap-add PERFMON, as root in the container; not rootless Docker",
	.kubernetes = "securityContext.capabilities.add: [BPF, PERFMON], as root in the container",
	.slurm = "jobs get no capabilities: connect to a ringfeed serve that runs as a service",
};

static const struct remedy change_kernel = {
	WITHOUT_PROBES,
	.host = "Linux 5.15 or later with CONFIG_DEBUG_INFO_BTF, and without lockdown",
	.docker = "such a kernel on the host, and -v /sys/kernel/btf:/sys/kernel/btf:ro if it is "
		  "hidden",
	.kubernetes = "nodes with such a kernel, chosen with nodeSelector",
	.slurm = "nodes with such a kernel, chosen with --constraint or --partition",
};

#define REBUILD "build ringfeed with clang, bpftool and libbpf 1.0 or later, or install its wheel"

static const struct remedy rebuild = { WITHOUT_PROBES, REBUILD, REBUILD, REBUILD, REBUILD };

static void examine_bpf(struct finding *finding)
{
	struct probes *probes = NULL;
	char dropped[256] = "";
	struct host host;
	int err;

	host_init(&host, "/proc");
	err = probes_open(host_memory(&host).levels_up, &probes, dropped, sizeof(dropped));
	if (err == -ENOPKG)
		finding_conclude(finding, &rebuild, "%s", rf_last_error());
	else if (err < 0)
		finding_conclude(finding, err == -EPERM ? &allow_bpf : &change_kernel, "%s",
				 rf_last_error());
	else
		finding_conclude(finding,
				 probes_see_exits(probes) && probes_see_memory(probes)
					 ? NULL
					 : &change_kernel,
				 "the probes were loaded and attached%s%s",
				 *dropped ? ", except on " : "", dropped);
	probes_close(probes);
}

const struct check kernel_checks[] = {
	{ "io_uring", "io_uring", &allow_io_uring, .examine = examine_io_uring },
	{ "seals", "seals", &allow_seals, .examine = examine_seals },
	{ "pidfd", "pidfds", &allow_pidfds, .examine = examine_pidfd },
	{ "bpf", "BPF", &allow_bpf, .examine = examine_bpf },
	{ 0 },
};
