/* What trainers do: die, fork, take signals, and have threads and descriptors of their own. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/os/sysfile.h"
#include "client/loader.h"
#include "support/fault.h"
#include "support/own_cgroup.h"

static struct records records = { .count = 100, .least = 100, .most = 30000 };
static volatile sig_atomic_t signals_seen;

static struct trainer *open_trainer(void **state, const char *settings)
{
	write_records(&records, "a");
	return trainer_open(&records, text("%s workers=2 batch_size=7 shuffle %s",
					   bpf_setting(state), settings));
}

static void count_signal(int number)
{
	signals_seen++;
}

static void catch_signal(int number)
{
	require(sigaction(number, &(struct sigaction){ .sa_handler = count_signal }, NULL) == 0);
}

/* A subreaper inherits whatever the trainer leaves, so ECHILD means nothing is left. */
static void kill_a_busy_trainer(void **state, bool server_is_stopped, const struct cgroup *cgroup)
{
	pid_t child, bystander;
	int ready[2];

	require(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0 && pipe2(ready, O_CLOEXEC) == 0);
	/* In step 14, which prefetch reaches once three batches are taken. */
	plant_fault("spin", 99, ALWAYS);
	child = child_fork();
	if (child == 0) {
		struct trainer *trainer;

		if (cgroup)
			own_cgroup_enter(cgroup);
		trainer = open_trainer(state, "shuffle=0 prefetch=12");
		trainer_next(trainer);
		trainer_run(trainer, 2);
		await(fault_victim(0));
		if (server_is_stopped) {
			require(signal_child_of(getpid(), trainer_server(trainer), SIGSTOP));
			await(state_of(trainer_server(trainer)) == PROCESS_STOPPED);
		}
		/* It outlives the trainer, and after _Fork() it still has the socket. */
		bystander = cgroup ? fork() : _Fork();
		if (bystander > 0)
			require(write(ready[1], &bystander, sizeof(bystander)) > 0);
		for (alarm(2 * PATIENCE / SECOND);;)
			pause();
	}
	close(ready[1]);
	require(read(ready[0], &bystander, sizeof(bystander)) > 0);
	assert_int_equal(count_occurrences(proc_text(bystander, "maps"), "ringfeed-slot"), 0);
	if (cgroup)
		await(own_cgroup_shared_memory(cgroup) > 0);
	child_kill(child);
	await((waitpid(-1, NULL, WNOHANG), children_of(getpid()).count == 1));
	assert_int_equal(children_of(getpid()).at[0], bystander);
	if (cgroup)
		await(own_cgroup_shared_memory(cgroup) == 0);
	child_kill(bystander);
	assert_true(waitpid(-1, NULL, 0) < 0 && errno == ECHILD);
}

static void a_killed_trainer_leaves_no_process(void **state)
{
	bpf_setting(state);
	for (int server_is_stopped = 0; server_is_stopped < 2; server_is_stopped++)
		in_child
			kill_a_busy_trainer(state, server_is_stopped, NULL);
}

static void a_killed_trainer_leaves_no_memory(void **state)
{
	const struct cgroup *cgroup;

	bpf_setting(state);
	cgroup = own_cgroup_make("memory");
	in_child
		kill_a_busy_trainer(state, false, cgroup);
	own_cgroup_remove(cgroup);
}

static void workers_inherit_nothing_of_the_trainers(void **state)
{
	scoped_fd int device = memfd_create("like-a-gpu", 0);
	struct trainer *trainer;
	struct pids processes;
	void *mapping;

	require(device >= 0 && ftruncate(device, 1) == 0);
	mapping = mmap(NULL, 1, PROT_READ, MAP_SHARED, device, 0);
	trainer = open_trainer(state, "");
	trainer_run(trainer, 20);
	processes = trainer_workers(trainer);
	for (size_t i = 0; i <= processes.count; i++) {
		bool is_worker = i < processes.count;
		pid_t pid = is_worker ? processes.at[i] : trainer_server(trainer);
		const char *targets = "";

		for (int fd = STDERR_FILENO + 1; fd < 100; fd++) {
			char target[256] = "";

			if (readlink(text("/proc/%d/fd/%d", pid, fd), target, sizeof(target) - 1) >
			    0)
				targets = text("%s %s", targets, target);
		}
		assert_null(strstr(targets, "like-a-gpu"));
		assert_null(strstr(proc_text(pid, "maps"), "like-a-gpu"));
		assert_true(!is_worker ||
			    (count_occurrences(targets, "socket:") == 1 &&
			     !strstr(targets, "anon_inode:bpf") && !strstr(targets, "pidfd") &&
			     !strstr(targets, "eventpoll")));
	}
	assert_int_equal(sysfile_value(proc_text(getpid(), "status"), "Threads", 0), 1);
	rf_close(trainer->loader);
	munmap(mapping, 1);
}

static void signals_to_the_group_are_the_trainers_alone(void **state)
{
	static const int signals[] = { SIGINT, SIGTERM, SIGHUP, SIGUSR1 };

	bpf_setting(state);
	in_child {
		struct trainer *trainer;

		require(setpgid(0, 0) == 0 && freopen(scratch("stderr"), "w", stderr));
		trainer = open_trainer(state, "");
		for (size_t i = 0; i < ARRAY_SIZE(signals); i++) {
			catch_signal(signals[i]);
			require(kill(0, signals[i]) == 0);
			trainer_run(trainer, 50);
		}
		assert_int_equal(signals_seen, ARRAY_SIZE(signals));
		assert_int_equal(trainer->stats->worker_restarts + trainer->stats->server_restarts,
				 0);
		rf_close(trainer->loader);
	}
	assert_string_equal(read_text(scratch("stderr")), "");
}

static volatile int blocked_worker = -1;

static void kill_worker_on_tenth_signal(int number)
{
	if (blocked_worker >= 0 && ++signals_seen == 10)
		process_signal(blocked_worker, SIGKILL);
}

static void a_signal_interrupts_only_the_wait_that_allows_it(void **state)
{
	const struct sigaction action = { .sa_handler = kill_worker_on_tenth_signal };
	const struct itimerval often = { { 0, 2000 }, { 0, 2000 } };

	bpf_setting(state);
	plant_fault("block", 0, 1);
	in_child {
		struct trainer *trainer;
		struct rf_batch *batch;

		require(sigaction(SIGALRM, &action, NULL) == 0 &&
			setitimer(ITIMER_REAL, &often, NULL) == 0);
		trainer = open_trainer(state, "shuffle=0 prefetch=4");
		await(fault_victim(0));
		if (rf_next_timeout(trainer->loader, &batch, -1) != -EINTR)
			fail_test("the wait wasn't interrupted; the log:\n%s", trainer->log);
		blocked_worker = process_open(fault_victim(0));
		assert_int_equal(rf_next(trainer->loader, &batch), 1);
		assert_int_equal(rf_batch_step(batch), 0);
		assert_true(signals_seen >= 10);
		rf_close(trainer->loader);
	}
}

static void a_forked_child_cannot_disturb_the_loader(void **state)
{
	struct trainer *trainer = open_trainer(state, "");
	struct rf_batch *held = trainer_next(trainer);

	in_child {
		struct trainer *own;
		struct rf_batch *batch;

		assert_fails(rf_next(trainer->loader, &batch), EPERM,
			     "belongs to the process that opened it");
		rf_batch_release(held);
		rf_close(trainer->loader);
		own = trainer_open(&records, "workers=1");
		trainer_run(own, 3);
		rf_close(own->loader);
	}
	trainer_run(trainer, 100);
	check_batch_content(held, &records);
	assert_int_equal(trainer->stats->server_restarts, 0);
	rf_batch_release(held);
	rf_close(trainer->loader);
}

static void *open_on_a_thread(void *state)
{
	return open_trainer((void **)state, "");
}

static void the_opening_thread_may_exit(void **state)
{
	struct trainer *trainer;
	pthread_t thread;

	bpf_setting(state);
	require(pthread_create(&thread, NULL, open_on_a_thread, (void *)state) == 0 &&
		pthread_join(thread, (void **)&trainer) == 0);
	/* The server passes to this thread as the other's exit completes. */
	await(children_of(getpid()).count == 1);
	trainer_run(trainer, 200);
	assert_int_equal(trainer->stats->server_restarts, 0);
	rf_close(trainer->loader);
}

static void odd_habits_dont_matter(void **state)
{
	bpf_setting(state);
	write_records(&records, "a");
	in_child {
		struct trainer *trainer;
		sigset_t all;

		signal(SIGCHLD, SIG_IGN);
		sigfillset(&all);
		sigprocmask(SIG_BLOCK, &all, NULL);
		close(STDIN_FILENO);
		close(STDOUT_FILENO);
		trainer = trainer_open(&records, text("%s workers=1", (char *)*state));
		require(signal_child_of(trainer_server(trainer), trainer_workers(trainer).at[0],
					SIGSEGV));
		trainer_await_log(trainer, "was killed by SIGSEGV");
		require(signal_child_of(getpid(), trainer_server(trainer), SIGKILL));
		trainer_await_log(trainer, "starting another");
		trainer_run(trainer, 50);
		rf_close(trainer->loader);
	}
}

static void workers_persist_and_prefetch_crosses_short_epochs(void **state)
{
	struct trainer *trainer = open_trainer(state, "batch_size=100 prefetch=4");
	const volatile uint64_t *leased =
		&trainer->loader->reporter.stats_page->server.leased_slots;
	struct pids workers = trainer_workers(trainer);
	struct rf_batch *batch, *held = trainer_next(trainer);
	int queued = 0;

	/* Each epoch is one batch. With the server stopped, only what was made ahead can arrive. */
	await(*leased >= 4 && state_of(trainer_server(trainer)) == PROCESS_SLEEPING);
	require(signal_child_of(getpid(), trainer_server(trainer), SIGSTOP));
	await(state_of(trainer_server(trainer)) == PROCESS_STOPPED);
	for (; trainer_try_next(trainer, &batch, 0) == 1; queued++)
		rf_batch_release(batch);
	require(signal_child_of(getpid(), trainer_server(trainer), SIGCONT));
	/* The server may not have heard that the first was taken. */
	assert_in_range(queued, 3, 4);
	rf_batch_release(held);
	trainer_run(trainer, 50);
	assert_memory_equal(trainer_workers(trainer).at, workers.at, sizeof(workers.at));
	rf_close(trainer->loader);
}

TEST_MAIN(FAULT_TEST(a_killed_trainer_leaves_no_process),
	  FAULT_TEST(a_killed_trainer_leaves_no_memory),
	  FAULT_TEST(workers_inherit_nothing_of_the_trainers),
	  FAULT_TEST(signals_to_the_group_are_the_trainers_alone),
	  FAULT_TEST(a_signal_interrupts_only_the_wait_that_allows_it),
	  FAULT_TEST(a_forked_child_cannot_disturb_the_loader),
	  FAULT_TEST(the_opening_thread_may_exit), FAULT_TEST(odd_habits_dont_matter),
	  FAULT_TEST(workers_persist_and_prefetch_crosses_short_epochs))
