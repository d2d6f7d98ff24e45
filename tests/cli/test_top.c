/* What top reports of a job. test_top_screen.c has its live view. */
#include <fcntl.h>
#include <json-c/json.h>
#include <math.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/os/memfd.h"
#include "report/stats_page.h"
#include "support/own_cgroup.h"
#include "support/trainer.h"

#define QUICKLY "--interval=0.01"
#define NO_PROBES "--no-probes"
#define AWKWARD_NAME "a\033[2J\n\xff\xc2\x9b) \xc3\xa9"
#define AWKWARD_NAME_SHOWN "a\\x1b[2J\\x0a\\xff\\xc2\\x9b) \xc3\xa9"

static struct records records = { .count = 100, .least = 100 };

/* The value at a JSON pointer, as text. */
static const char *at(const char *report, const char *pointer)
{
	struct json_object *root = json_tokener_parse(report);
	struct json_object *value = NULL;
	const char *found = "absent";

	if (!root)
		fail_test("this is not JSON: %s", report);
	if (json_pointer_get(root, pointer, &value) == 0)
		found = text("%s", value ? json_object_get_string(value) : "null");
	json_object_put(root);
	return found;
}

#define assert_at(report, pointer, ...) assert_string_equal(at(report, pointer), text(__VA_ARGS__))

static double number_at(const char *report, const char *pointer)
{
	return strtod(at(report, pointer), NULL);
}

static const char *once(pid_t pid, const char *flags)
{
	struct outcome outcome = ringfeed("top %d --once " QUICKLY " " NO_PROBES " %s", pid, flags);

	assert_string_equal(outcome.err, "");
	assert_int_equal(outcome.status, 0);
	return outcome.out;
}

struct follower {
	pid_t pid;
	FILE *reports;
};

static const char *next_report(const struct follower *top)
{
	size_t capacity = 0;
	char *line = NULL;
	ssize_t length = getline(&line, &capacity, top->reports);

	keep_until_test_ends(line);
	if (length <= 0)
		fail_test("top printed no more");
	return line;
}

static const char *report_with(const struct follower *top, const char *needle)
{
	for (uint64_t deadline = now_ns() + PATIENCE;;) {
		const char *report = next_report(top);

		if (strstr(report, needle))
			return report;
		if (now_ns() > deadline)
			fail_test("no %s in %s", needle, report);
	}
}

/* Returns once top is watching. */
static struct follower follow(pid_t job, bool with_probes)
{
	struct follower top;
	int ends[2];

	require(pipe2(ends, O_CLOEXEC) == 0);
	top.pid = child_fork();
	if (top.pid == 0) {
		dup2(ends[1], STDOUT_FILENO);
		execl(built("ringfeed"), "ringfeed", "top", text("%d", job), QUICKLY, "--json",
		      with_probes ? NULL : NO_PROBES, NULL);
		_exit(127);
	}
	close(ends[1]);
	top.reports = fdopen(ends[0], "r");
	require(top.reports);
	assert_at(next_report(&top), "/probes", with_probes ? "true" : "false");
	return top;
}

/* The job is reaped only afterwards, so that any kernel can tell its status. */
static const char *last_report(const struct follower *top, pid_t job)
{
	const char *report = report_with(top, "\"ended\": true");

	child_join(top->pid);
	fclose(top->reports);
	require(waitpid(job, NULL, 0) == job);
	return report;
}

static void stop_following(const struct follower *top)
{
	child_kill(top->pid);
	fclose(top->reports);
}

static void a_loader_shows_its_backpressure_workers_and_restarts(void **state)
{
	struct trainer *trainer;
	struct follower top;
	const char *report;
	pid_t worker;

	write_records(&records, "a");
	trainer = trainer_open(&records, "workers=2 batch_size=5");
	top = follow(getpid(), false);
	trainer_run(trainer, 6);
	report = report_with(&top, "\"batches\": 6, \"samples\": 30");
	assert_at(report, "/loaders/0/source", "%s", records.path);
	assert_true(fabs(number_at(report, "/loaders/0/samples_per_s") -
			 5 * number_at(report, "/loaders/0/batches_per_s")) < 1);
	assert_true(number_at(report, "/loaders/0/samples_per_s") > 0);
	assert_true(number_at(report, "/loaders/0/wait_p99_s") > 0);
	assert_contains(at(report, "/loaders/0/verdict"), "Bound by ");
	assert_at(next_report(&top), "/loaders/0/step", "6");

	worker = trainer_workers(trainer).at[0];
	require(signal_child_of(trainer_server(trainer), worker, SIGSTOP));
	report = report_with(&top, text("\"pid\": %d, \"state\": \"stopped\"", worker));
	assert_at(report, "/loaders/0/server_pid", "%d", trainer_server(trainer));
	assert_true(number_at(report, "/loaders/0/memory/budget") > 0);
	assert_at(report, "/loaders/0/workers/2", "absent");
	require(signal_child_of(trainer_server(trainer), worker, SIGKILL));
	trainer_await_log(trainer, "was killed");
	trainer_run(trainer, 100);
	report_with(&top, "\"worker_restarts\": 1");
	rf_close(trainer->loader);
	assert_at(report_with(&top, "\"loaders\": []"), "/cause", "null");
	stop_following(&top);
}

static void each_loader_is_found_once_from_any_of_its_processes(void **state)
{
	struct trainer *served, *alone;
	pid_t heir;

	write_records(&records, "a");
	served = trainer_open(&records, "workers=1");
	alone = trainer_open(&records, "workers=0");
	trainer_run(served, 1);
	heir = child_start_idle("heir");
	for (int i = 0; i < 3; i++) {
		pid_t pids[] = { getpid(), trainer_server(served), trainer_workers(served).at[0] };
		const char *report = once(pids[i], "--json");

		assert_at(report, "/pid", "%d", getpid());
		assert_int_equal(count_occurrences(report, "\"role\": \"private\""), 2);
		assert_int_equal(count_occurrences(report, "\"slots\": null"), 1);
	}
	assert_at(once(heir, "--json"), "/loaders/0", "absent");
	assert_int_equal(count_occurrences(once(getpid(), ""), "\nsource   "), 2);
	child_kill(heir);
	rf_close(served->loader);
	rf_close(alone->loader);
}

static void pids_of_another_namespace_are_translated(void **state)
{
	write_records(&records, "a");
	in_child {
		int ready[2];
		pid_t launcher, rank, server;
		const char *report;
		char byte = 0;

		enter_mount_namespace();
		require(pipe2(ready, O_CLOEXEC) == 0);
		launcher = child_fork();
		if (launcher == 0) {
			require(unshare(CLONE_NEWPID) == 0);
			in_child {
				trainer_run(trainer_open(&records, "workers=1"), 1);
				require(write(ready[1], &byte, 1) == 1);
				pause();
			}
			_exit(0);
		}
		close(ready[1]);
		require(read(ready[0], &byte, 1) == 1);
		rank = children_of(launcher).at[0];
		server = children_of(rank).at[0];
		await(strstr(report = once(launcher, "--json"), "\"activity\": \"idle\""));
		assert_at(report, "/loaders/0/pid", "%d", rank);
		assert_at(report, "/loaders/0/server_pid", "%d", server);
		assert_at(report, "/loaders/0/workers/0/pid", "%d", children_of(server).at[0]);
		child_kill(launcher);
	}
}

static void a_stats_page_is_not_trusted(void **state)
{
	struct stats_page *stats_page;
	scoped_fd int fd = stats_page_create(&stats_page);
	scoped_fd int impostor = memfd_make(STATS_PAGE_NAME, 1);
	const char *report;

	require(fd >= 0 && impostor >= 0);
	memset(stats_page, 0xff, sizeof(*stats_page));
	stats_page->version = STATS_PAGE_VERSION;
	stats_page->trainer.pid = getpid();
	memcpy(stats_page->trainer.source, AWKWARD_NAME, strlen(AWKWARD_NAME));
	report = once(getpid(), "--json");
	assert_at(report, "/unreadable_loaders", "1");
	assert_contains(at(report, "/loaders/0/source"), "a\033[2J\n\xef\xbf\xbd");
	assert_int_equal(count_occurrences(report, "\"stalled\""), STATS_PAGE_WORKERS);
	report = once(getpid(), "");
	assert_contains(report, "source   " AWKWARD_NAME_SHOWN);
	assert_null(strpbrk(report, "\033\xff"));

	stats_page->trainer.role = ROLE_SHARER;
	stats_page->trainer.consumers = 4;
	assert_contains(once(getpid(), ""), ", serving 4");
	stats_page_unmap(stats_page);
}

static void any_job_shows_its_processes_and_their_shared_memory(void **state)
{
	pid_t job = child_fork_stopped(AWKWARD_NAME);
	const char *report;

	if (job == 0) {
		require(mmap(NULL, 8 * MIB, PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE,
			     -1, 0) != MAP_FAILED);
		child_start_idle("worker");
		raise(SIGSTOP);
		_exit(0);
	}
	kill(job, SIGCONT);
	child_await_stop(job);
	report = once(job, "--json");
	assert_at(report, "/processes/0/state", "stopped");
	assert_true(number_at(report, "/processes/0/shared_bytes") > 4 * MIB);
	assert_at(report, "/processes/1/name", "worker");
	assert_at(report, "/processes/1/parent", "%d", job);
	assert_at(report, "/processes/2", "absent");
	report = once(job, "");
	assert_contains(report, AWKWARD_NAME_SHOWN " (pid ");
	assert_contains(report,
			"No probes (--no-probes was given), so who sent a signal is unknown");
	child_kill(job);
}

static void the_probes_name_the_sender_for_any_descendant_even_an_orphan(void **state)
{
	scoped_fd int orphan = -1;
	pid_t job, launcher, worker;
	struct follower top;
	const char *report;

	need_bpf();
	job = child_fork_stopped("job");
	if (job == 0) {
		if (child_fork() == 0) {
			if (fork() == 0) {
				/* It outlives its parent, but not a failed test by much. */
				alarm(PATIENCE / SECOND);
				prctl(PR_SET_NAME, "worker");
			}
			pause();
		}
		wait(NULL);
		pause();
	}
	top = follow(job, true);
	kill(job, SIGCONT);
	report = report_with(&top, "\"name\": \"worker\"");
	launcher = (pid_t)number_at(report, "/processes/1/pid");
	worker = (pid_t)number_at(report, "/processes/2/pid");
	orphan = process_open(worker);
	require(signal_child_of(job, launcher, SIGTERM));
	await(children_of(job).count == 0);
	process_signal(orphan, SIGUSR1);
	report = report_with(&top, "SIGUSR1");
	assert_at(report, "/deaths/0/story",
		  "job (pid %d) was killed by SIGTERM from test_top (pid %d)", launcher, getpid());
	assert_at(report, "/deaths/1/pid", "%d", worker);
	assert_at(report, "/deaths/1/sender", "%d", getpid());
	/* No concern of this job's. */
	child_kill(child_start_idle("stranger"));
	kill(job, SIGKILL);
	report = last_report(&top, job);
	assert_at(report, "/cause", "job (pid %d) was killed by SIGKILL from test_top (pid %d).",
		  job, getpid());
	assert_at(report, "/deaths/3", "absent");
}

/* Runs `work` in a worker, which top has seen by then, and fails as a trainer would after it. */
static const char *watch_worker(void (*work)(void), bool with_probes)
{
	pid_t job = child_fork_stopped("job");
	struct follower top;

	if (job == 0) {
		pid_t worker = child_fork();

		if (worker == 0) {
			prctl(PR_SET_NAME, "worker");
			raise(SIGSTOP);
			work();
			_exit(0);
		}
		waitid(P_PID, (id_t)worker, &(siginfo_t){ 0 }, WEXITED | WNOWAIT);
		raise(SIGSTOP);
		_exit(1);
	}
	top = follow(job, with_probes);
	kill(job, SIGCONT);
	report_with(&top, "\"name\": \"worker\", \"state\": \"stopped\"");
	require(signal_child_of(job, children_of(job).at[0], SIGCONT));
	child_await_stop(job);
	report_with(&top, "\"story\": \"worker");
	kill(job, SIGCONT);
	return last_report(&top, job);
}

static void mount_small_shm(void)
{
	enter_mount_namespace();
	require(mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=1m") == 0);
}

static void write_through_mapping(off_t file_size)
{
	int fd = open("/dev/shm", O_TMPFILE | O_RDWR, 0600);
	volatile char *memory = mmap(NULL, 2 * MIB, PROT_WRITE, MAP_SHARED, fd, 0);

	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
	require(memory != MAP_FAILED && ftruncate(fd, file_size) == 0);
	for (size_t i = 0; i < 2 * MIB; i += KIB)
		memory[i] = 1;
}

static void overfill_shm(void)
{
	write_through_mapping(2 * MIB);
}

static void write_past_end_of_file(void)
{
	write_through_mapping(4 * KIB);
}

static void reserve_too_much_shm(void)
{
	_exit(posix_fallocate(open("/dev/shm", O_TMPFILE | O_RDWR, 0600), 0, 2 * MIB));
}

static void need_to_tell_bus_errors_apart(void)
{
	struct utsname system;

	need_bpf();
	uname(&system);
	if (strverscmp(system.release, "5.17") < 0)
		skip_because("finding a fault's file needs Linux 5.17");
}

static void sigbus_on_a_full_shm_is_named_as_the_cause(void **state)
{
	if (uses_bpf(state))
		need_to_tell_bus_errors_apart();
	in_child {
		const char *report;

		mount_small_shm();
		report = watch_worker(overfill_shm, uses_bpf(state));
		assert_at(report, "/shm/size", "%lu", MIB);
		assert_at(report, "/deaths/0/signal", "SIGBUS");
		assert_contains(at(report, "/cause"),
				uses_bpf(state) ? "/dev/shm was full" : "/dev/shm");
		assert_contains(at(report, "/cause"),
				text("full at 1 MiB, so worker (pid %s) was killed by SIGBUS. ",
				     at(report, "/deaths/0/pid")));
	}
}

static void another_sigbus_is_not_blamed_on_shm(void **state)
{
	need_to_tell_bus_errors_apart();
	in_child {
		const char *report;

		mount_small_shm();
		report = watch_worker(write_past_end_of_file, true);
		assert_at(report, "/cause", "worker (pid %s) was killed by SIGBUS from the kernel.",
			  at(report, "/deaths/0/pid"));
	}
}

static void a_refused_reservation_is_named_though_shm_stays_empty(void **state)
{
	need_bpf();
	in_child {
		const char *report;

		mount_small_shm();
		report = watch_worker(reserve_too_much_shm, true);
		assert_at(report, "/shm/most_used", "0");
		assert_at(report, "/deaths/0/exit_status", "%d", ENOSPC);
		assert_contains(at(report, "/cause"),
				"/dev/shm was full at 1 MiB, so worker (pid ");
	}
}

static const struct cgroup *small_cgroup;

static void exhaust_memory(void)
{
	own_cgroup_enter(small_cgroup);
	for (;;)
		require(mmap(NULL, 16 * MIB, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0) != MAP_FAILED);
}

static void the_oom_killer_is_named(void **state)
{
	const char *report;

	bpf_setting(state);
	small_cgroup = own_cgroup_make("memory");
	own_cgroup_limit_memory(small_cgroup, 32 * MIB);
	report = watch_worker(exhaust_memory, uses_bpf(state));
	own_cgroup_remove(small_cgroup);
	assert_at(report, "/deaths/0/killer", uses_bpf(state) ? "oom" : "null");
	assert_contains(at(report, "/cause"), uses_bpf(state)
						      ? "SIGKILL from the OOM killer"
						      : "SIGKILL, perhaps by the OOM killer");
}

static void assert_refused(struct outcome outcome, int status, const char *needle)
{
	assert_contains(outcome.err, needle);
	assert_int_equal(outcome.status, status);
	assert_string_equal(outcome.out, "");
}

static void a_wrong_pid_or_missing_privilege_is_explained(void **state)
{
	assert_refused(ringfeed("top"), 2, "usage: ringfeed top PID");
	assert_refused(ringfeed("top python"), 2, "top takes one PID");
	assert_refused(ringfeed("top 4294967297"), 2, "top takes one PID");
	assert_refused(ringfeed("top 99999999"), 1, "there is no process 99999999");
	in_child {
		pid_t job;

		drop_capabilities();
		job = child_start_idle("job");
		assert_at(ringfeed("top %d --once --json " QUICKLY, job).out, "/probes_reason",
			  "this process lacks CAP_BPF and CAP_PERFMON");
		kill(job, SIGKILL);
		waitid(P_PID, (id_t)job, &(siginfo_t){ 0 }, WEXITED | WNOWAIT);
		assert_refused(ringfeed("top %d", job), 1, "has already ended");
		prctl(PR_SET_DUMPABLE, 0);
		assert_refused(ringfeed("top %d --once", getpid()), 1,
			       "no permission to look into");
	}
}

TEST_MAIN(TEST(a_loader_shows_its_backpressure_workers_and_restarts),
	  TEST(each_loader_is_found_once_from_any_of_its_processes),
	  TEST(pids_of_another_namespace_are_translated), TEST(a_stats_page_is_not_trusted),
	  TEST(any_job_shows_its_processes_and_their_shared_memory),
	  TEST(the_probes_name_the_sender_for_any_descendant_even_an_orphan),
	  FAULT_TEST(sigbus_on_a_full_shm_is_named_as_the_cause),
	  TEST(another_sigbus_is_not_blamed_on_shm),
	  TEST(a_refused_reservation_is_named_though_shm_stays_empty),
	  FAULT_TEST(the_oom_killer_is_named), TEST(a_wrong_pid_or_missing_privilege_is_explained))
