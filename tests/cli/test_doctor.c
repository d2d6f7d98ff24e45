#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/cleanup.h"
#include "base/os/host.h"
#include "support/flaky_mount.h"
#include "support/json_value.h"
#include "support/own_cgroup.h"
#include "support/trainer.h"

static const char *found(const char *report, const char *check, const char *key)
{
	return value_at(report, text("/checks/%s/%s", check, key));
}

static const char *doctor(const char *arguments)
{
	struct outcome outcome = ringfeed("doctor %s", arguments);

	assert_string_equal(outcome.err, "");
	assert_int_equal(outcome.status, 0);
	return outcome.out;
}

static void assert_shortfall(const char *report, const char *check, const char *what,
			     const char *docker_fix)
{
	assert_string_equal(found(report, check, "status"), "shortfall");
	assert_contains(found(report, check, "found"), what);
	assert_contains(found(report, check, "fix/docker"), docker_fix);
	assert_string_not_equal(found(report, check, "effect"), "null");
	assert_string_not_equal(found(report, check, "fix/host"), "null");
	assert_string_not_equal(found(report, check, "fix/kubernetes"), "null");
	assert_string_not_equal(found(report, check, "fix/slurm"), "null");
}

#define ANY_ARGUMENT (-1)

static void filter_call(unsigned call, int second_argument, unsigned action)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (unsigned)second_argument, 0,
			 second_argument != ANY_ARGUMENT),
		BPF_STMT(BPF_RET | BPF_K, action),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	require(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
	require(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
		      &(struct sock_fprog){ ARRAY_SIZE(filter), filter }) == 0);
}

static void set_limit(int resource, rlim_t soft, rlim_t hard)
{
	if (setrlimit(resource, &(struct rlimit){ soft, hard }) < 0)
		skip_because("a hard limit is already lower than the test needs");
}

static void the_keys_are_there_without_a_source(void **state)
{
	static const char *const keys[] = {
		"io_uring/effect",     "bpf/fix",
		"memory/limit_bytes",  "memory/cgroup_version",
		"oom_kill/status",     "cpus/quota_millicpus",
		"dev_shm/free_bytes",  "descriptors/hard_limit",
		"memlock/limit_bytes", "file_size/limit_bytes",
		"file_system/type",    "o_direct/alignment",
	};
	const char *report = doctor("--json");

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		value_at(report, text("/checks/%s", keys[i]));
	assert_string_equal(found(report, "seals", "status"), "ok");
	assert_string_equal(found(report, "seals", "fix"), "null");
	assert_string_equal(found(report, "pidfd", "status"), "ok");
	assert_string_equal(found(report, "o_direct", "status"), "skipped");
	assert_string_equal(value_at(report, "/shortfalls"),
			    text("%zu", count_occurrences(report, "\"shortfall\"")));
}

static void io_uring_is_found_blocked_or_fatal(void **state)
{
	need_engine("uring");
	assert_string_equal(found(doctor("--json"), "io_uring", "status"), "ok");
	in_child {
		block_io_uring();
		assert_shortfall(doctor("--json"), "io_uring", "refused", "seccomp");
	}
	in_child {
		filter_call(SYS_io_uring_enter, ANY_ARGUMENT, SECCOMP_RET_ERRNO | EPERM);
		assert_shortfall(doctor("--json"), "io_uring", "refused", "seccomp");
	}
	in_child {
		filter_call(SYS_io_uring_setup, ANY_ARGUMENT, SECCOMP_RET_KILL_PROCESS);
		assert_shortfall(doctor("--json"), "io_uring", "killed by SIGSYS", "seccomp");
	}
}

static void bpf_is_found_to_need_capabilities(void **state)
{
	in_child {
		drop_capabilities();
		assert_shortfall(doctor("--json"), "bpf", "lacks CAP_BPF", "--cap-add BPF");
	}
}

static void bpf_is_found_to_work(void **state)
{
	need_bpf();
	assert_contains(found(doctor("--json"), "bpf", "found"), "loaded and attached");
}

static void seals_and_pidfds_are_really_tried(void **state)
{
	const char *report;

	in_child {
		/* An errno of 0 skips the call and reports success, as some sandboxes do. */
		filter_call(SYS_fcntl, F_ADD_SEALS, SECCOMP_RET_ERRNO);
		filter_call(SYS_pidfd_send_signal, ANY_ARGUMENT, SECCOMP_RET_ERRNO | EPERM);
		report = doctor("--json");
		assert_shortfall(report, "seals", "not enforced", "runc");
		assert_shortfall(report, "pidfd", "pidfd_send_signal", "seccomp");
		filter_call(SYS_memfd_create, ANY_ARGUMENT, SECCOMP_RET_ERRNO | ENOSYS);
		assert_shortfall(doctor("--json"), "seals", "cannot create", "memfd_create");
	}
}

static void a_small_dev_shm_is_shown_with_its_fixes(void **state)
{
	const char *report;

	in_child {
		enter_mount_namespace();
		require(mount("shm", "/dev/shm", "tmpfs", 0, "size=64m") == 0);
		report = doctor("--json");
		assert_shortfall(report, "dev_shm", "64 MiB", "--shm-size");
		assert_string_equal(found(report, "dev_shm", "size_bytes"), "67108864");
		report = doctor("");
		assert_contains(report, "/dev/shm     shortfall  64 MiB");
		assert_contains(report, "  Docker      --shm-size");
		assert_contains(report, "emptyDir");
		require(mount("shm", "/dev/shm", "tmpfs", 0, "size=1g") == 0);
		assert_string_equal(found(doctor("--json"), "dev_shm", "status"), "ok");
		require(mount("shm", "/dev/shm", "tmpfs", MS_RDONLY, "size=1g") == 0);
		assert_shortfall(doctor("--json"), "dev_shm", "Read-only", "--shm-size");
	}
}

static void limits_are_those_that_a_trainer_inherits(void **state)
{
	const char *report;

	in_child {
		set_limit(RLIMIT_NOFILE, 300, 4096);
		set_limit(RLIMIT_MEMLOCK, 64 * KIB, 64 * KIB);
		set_limit(RLIMIT_FSIZE, 32 * MIB, 32 * MIB);
		drop_capabilities();
		report = doctor("--json");
		assert_shortfall(report, "descriptors", "300 for the trainer, and 4096", "nofile");
		assert_string_equal(found(report, "descriptors", "soft_limit"), "300");
		assert_contains(found(report, "descriptors", "fix/host"), "ulimit -n");
		assert_shortfall(report, "memlock", "64 KiB, and locking 8 MiB failed", "memlock");
		assert_shortfall(report, "file_size", "32 MiB", "fsize");
		set_limit(RLIMIT_NOFILE, 4096, 4096);
		assert_string_equal(found(doctor("--json"), "descriptors", "status"), "ok");
		set_limit(RLIMIT_NOFILE, 300, 300);
		assert_contains(found(doctor("--json"), "descriptors", "fix/host"), "limits.conf");
	}
}

static const char *report_from_within(const struct cgroup *cgroup)
{
	struct outcome outcome;

	own_cgroup_enter(cgroup);
	outcome = ringfeed("doctor --json");
	own_cgroup_leave(cgroup);
	own_cgroup_remove(cgroup);
	return outcome.out;
}

static void a_tight_memory_limit_is_found(void **state)
{
	const struct cgroup *cgroup = own_cgroup_make("memory");
	const char *report;

	own_cgroup_limit_memory(cgroup, 256 * MIB);
	in_child {
		if (cgroup->version == 2)
			overwrite(text("%s/memory.oom.group", cgroup->path), 0, "1", 1);
		report = report_from_within(cgroup);
		assert_shortfall(report, "memory", "the cgroup's 256 MiB", "--memory");
		assert_string_equal(found(report, "memory", "limit_bytes"), "268435456");
		assert_string_equal(found(report, "memory", "limited_by"), "cgroup");
		if (cgroup->version == 2)
			assert_contains(found(report, "oom_kill", "fix/kubernetes"),
					"singleProcessOOMKill");
	}
}

static void a_cpu_quota_is_found(void **state)
{
	const struct cgroup *cgroup;
	const char *report;

	if (host_allowed_cpus() < 2)
		skip_because("a quota needs two CPUs to hold anything back");
	cgroup = own_cgroup_make("cpu");
	own_cgroup_limit_cpus(cgroup, 1);
	in_child {
		report = report_from_within(cgroup);
		assert_shortfall(report, "cpus", "quota of 1", "--cpus,");
		assert_string_equal(found(report, "cpus", "quota_millicpus"), "1000");
	}
}

static void a_lone_cpu_is_found(void **state)
{
	cpu_set_t one;

	in_child {
		CPU_ZERO(&one);
		CPU_SET(sched_getcpu(), &one);
		require(sched_setaffinity(0, sizeof(one), &one) == 0);
		assert_shortfall(doctor("--json"), "cpus", "1 allowed", "--cpuset-cpus");
	}
}

static void the_data_is_tried_and_nothing_is_written(void **state)
{
	const char *image = write_text("images/cat/1.jpg", "not decoded");
	struct records records = { .count = 5, .least = 100, .without_index = true };
	struct stat before, after;
	const char *report;

	need_engine("direct");
	write_records(&records, "data/a");
	require(stat(scratch("data"), &before) == 0);
	report = doctor("rows=data/*.rec --json");
	assert_contains(found(report, "file_system", "path"), "/data/a.rec");
	assert_string_not_equal(found(report, "file_system", "type"), "unknown");
	assert_string_equal(found(report, "o_direct", "status"), "ok");
	require(stat(scratch("data"), &after) == 0);
	assert_memory_equal(&before.st_mtim, &after.st_mtim, sizeof(before.st_mtim));
	assert_int_equal(access(scratch("cache"), F_OK), -1);
	assert_contains(found(doctor("images --json"), "o_direct", "path"),
			strstr(image, "/images/"));
}

static void a_later_source_that_refuses_o_direct_is_found(void **state)
{
	const char *report;

	need_engine("direct");
	in_child {
		enter_mount_namespace();
		require(mkdir(scratch("ram"), 0777) == 0);
		require(mount("ram", scratch("ram"), "ramfs", 0, NULL) == 0);
		write_text("a.txt", "a\n");
		write_text("ram/b.txt", "b\n");
		report = doctor("a.txt ram/b.txt --json");
		assert_shortfall(report, "o_direct", "ram/b.txt", "-v ");
		assert_string_equal(found(report, "o_direct", "alignment"), "null");
		assert_string_equal(found(doctor("ram --json"), "file_system", "type"), "ramfs");
	}
}

/* As in a pipeline, which ends only once every process has let go of the pipe. */
static const char *read_doctor_to_the_end(const char *source)
{
	char *report = keep_until_test_ends(calloc(1, 64 * KIB));
	scoped_stream FILE *stream = NULL;
	int ends[2];
	pid_t pid;

	require(pipe2(ends, O_CLOEXEC) == 0);
	pid = child_fork();
	if (pid == 0) {
		require(dup2(ends[1], STDOUT_FILENO) >= 0 && dup2(ends[1], STDERR_FILENO) >= 0);
		execl(built("ringfeed"), "ringfeed", "doctor", source, "--json", "--timeout=0.3",
		      NULL);
		_exit(127);
	}
	close(ends[1]);
	stream = fdopen(ends[0], "r");
	require(stream && fread(report, 1, 64 * KIB - 1, stream) > 0);
	child_join(pid);
	return report;
}

static void fuse_is_named_and_a_dead_mount_is_left_behind(void **state)
{
	struct flaky_mount *flaky;
	const char *report;

	in_child {
		flaky = flaky_mount_start(write_text("backing", "some data"));
		assert_shortfall(doctor("mount/data.rec --json"), "file_system", "fuse", "-v ");
		flaky->bad_to = UINT64_MAX;
		flaky->hangs_left = 1;
		report = read_doctor_to_the_end(flaky->path);
		flaky_mount_stop(flaky);
		assert_shortfall(report, "file_system", "no answer in 0.3 s", "mount it again");
		assert_string_equal(found(report, "o_direct", "status"), "skipped");
	}
}

static void a_bad_source_fails_after_the_report(void **state)
{
	struct outcome outcome = ringfeed("doctor absent.rec --json");

	assert_int_equal(outcome.status, 1);
	assert_contains(outcome.err, "absent.rec: No such file");
	assert_shortfall(outcome.out, "file_system", "absent.rec: No such file", "-v ");
	assert_string_equal(found(outcome.out, "seals", "status"), "ok");
	require(mkfifo(scratch("pipe"), 0666) == 0);
	assert_contains(ringfeed("doctor pipe").err, "not a regular file");
	assert_int_equal(ringfeed("doctor --workers 2").status, 2);
}

static void names_are_escaped(void **state)
{
	write_text("odd/\033[2J\n\"\xff\xc2\x9b\xc3\xa9", "x");
	assert_contains(doctor("odd"), "odd/\\x1b[2J\\x0a\"\\xff\\xc2\\x9b\xc3\xa9\n");
	assert_contains(doctor("odd --json"), "odd/\\u001b[2J\\n\\\"\\ufffd");
}

TEST_MAIN(TEST(the_keys_are_there_without_a_source), TEST(io_uring_is_found_blocked_or_fatal),
	  TEST(bpf_is_found_to_need_capabilities), TEST(bpf_is_found_to_work),
	  TEST(seals_and_pidfds_are_really_tried), TEST(a_small_dev_shm_is_shown_with_its_fixes),
	  TEST(limits_are_those_that_a_trainer_inherits), TEST(a_tight_memory_limit_is_found),
	  TEST(a_cpu_quota_is_found), TEST(a_lone_cpu_is_found),
	  TEST(the_data_is_tried_and_nothing_is_written),
	  TEST(a_later_source_that_refuses_o_direct_is_found),
	  TEST(fuse_is_named_and_a_dead_mount_is_left_behind),
	  TEST(a_bad_source_fails_after_the_report), TEST(names_are_escaped))
