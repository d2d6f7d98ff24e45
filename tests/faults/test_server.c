/* Servers that die or stop, and closing whatever state they are in. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "base/os/reaper.h"
#include "client/link.h"
#include "support/fault.h"

static struct records records = { .count = 100, .least = 100, .most = 3000 };

static struct trainer *open_trainer(void **state, const char *settings)
{
	write_records(&records, "a");
	return trainer_open(&records, text("%s workers=2 batch_size=7 shuffle %s",
					   bpf_setting(state), settings));
}

static void signal_server(const struct trainer *trainer, int signal)
{
	require(signal_child_of(getpid(), trainer_server(trainer), signal));
}

/* A worker takes its name once it is sure to die with its server. */
static struct pids await_workers(const struct trainer *trainer)
{
	struct pids workers = trainer_workers(trainer);

	assert_int_equal(workers.count, 2);
	for (size_t i = 0; i < workers.count; i++)
		await(same_text(proc_text(workers.at[i], "comm"), WORKER_NAME "\n"));
	return workers;
}

static void a_killed_server_is_replaced_at_the_trainers_position(void **state)
{
	struct trainer *trainer = open_trainer(state, "prefetch=3");
	struct rf_batch *held[12];

	for (size_t round = 0; round < ARRAY_SIZE(held); round++) {
		pid_t server = trainer_server(trainer);

		held[round] = trainer_next(trainer);
		signal_server(trainer, round % 2 ? SIGKILL : SIGSEGV);
		/* The trainer doesn't wait long to learn the cause, so one is dead beforehand. */
		if (round == 1)
			await(state_of(server) == PROCESS_UNKNOWN);
		trainer_await_log(trainer, text("the server (pid %d) ", server));
		trainer_run(trainer, 1 + round);
	}
	assert_contains(trainer->log, "was killed by SIGKILL; starting another at step");
	assert_int_equal(trainer->stats->server_restarts, ARRAY_SIZE(held));
	for (size_t i = 0; i < ARRAY_SIZE(held); i++) {
		check_batch_content(held[i], &records);
		rf_batch_release(held[i]);
	}
	trainer_run(trainer, 30);
	await((trainer_run(trainer, 1),
	       same_text(trainer->stats->watch, uses_bpf(state) ? "bpf" : "pidfd")));
	rf_close(trainer->loader);
}

static void a_stopped_server_is_replaced_even_for_a_trainer_that_polls(void **state)
{
	struct trainer *trainer = open_trainer(state, "stall_timeout=0.5");
	struct pollfd ready = { .fd = rf_poll_fd(trainer->loader), .events = POLLIN };

	signal_server(trainer, SIGSTOP);
	while (trainer->stats->batches < 100) {
		struct rf_batch *batch = NULL;
		int result;

		require(poll(&ready, 1, PATIENCE / MILLISECOND) == 1);
		result = trainer_try_next(trainer, &batch, 0);
		require(result == 1 || result == -EAGAIN);
		rf_batch_release(batch);
	}
	assert_contains(trainer->log, "and is stopped; starting another");
	assert_int_equal(trainer->stats->server_restarts, 1);
	rf_close(trainer->loader);
}

static void a_replacement_reads_the_same_files(void **state)
{
	bpf_setting(state);
	write_records(&records, "shards/a");
	in_child {
		struct records relative = records;
		struct trainer *trainer;

		require(chdir(scratch("shards")) == 0);
		relative.path = "*.rec";
		trainer = trainer_open(&relative, text("%s batch_size=7", (char *)*state));
		write_records(&records, "shards/b");
		require(chdir("/") == 0);
		signal_server(trainer, SIGKILL);
		trainer_await_log(trainer, "starting another");
		trainer_run(trainer, 40);

		signal_server(trainer, SIGKILL);
		require(rename(scratch("shards/b.rec"), scratch("shards/a.rec")) == 0);
		assert_fails(trainer_run_to_failure(trainer), ESTALE, "shards/a.rec was replaced");
		rf_close(trainer->loader);
	}
}

static void restarts_are_bounded(void **state)
{
	const char *script = write_text(
		"server", text("#!/bin/sh\n[ -e '%s' ] && kill -KILL $$\nexec '%s' \"$@\"\n",
			       scratch("doomed"), built("ringfeed")));
	struct trainer *trainer;

	require(chmod(script, 0755) == 0);
	setenv("RINGFEED_SERVER", script, true);
	trainer = open_trainer(state, "");
	write_text("doomed", "");
	signal_server(trainer, SIGKILL);
	assert_fails(trainer_run_to_failure(trainer), ECHILD,
		     "9 servers in a row were lost without delivering a batch");
	rf_close(trainer->loader);
}

/* A trainer may be preempted between finding the socket empty and finding the server dead. */
static void a_server_that_ends_between_two_looks_is_still_heard(void **state)
{
	struct trainer *trainer = open_trainer(state, "");
	struct link *link = trainer->loader->feed_state;
	const uint64_t no_slot = 0;

	channel_queue_value(&link->channel, MESSAGE_RELEASE, no_slot);
	assert_ok(channel_flush(&link->channel));
	require(process_await(link->process.pidfd, now_ns() + PATIENCE));
	assert_ok(link->kind->check(link, 0));
	assert_int_equal(trainer->stats->server_restarts, 0);
	assert_fails(trainer_run_to_failure(trainer), EPROTO, "a slot that it doesn't hold");
	rf_close(trainer->loader);
}

static bool all_are_gone(struct pids processes)
{
	reaper_sweep();
	for (size_t i = 0; i < processes.count; i++)
		if (state_of(processes.at[i]) != PROCESS_UNKNOWN)
			return false;
	return children_of(getpid()).count == 0;
}

static void close_ends_everything_whatever_is_stopped_or_stuck(void **state)
{
	plant_fault("block", 50, ALWAYS);
	for (int stopped = 0; stopped < 4; stopped++) {
		struct trainer *trainer = open_trainer(state, "");
		struct pids workers = await_workers(trainer);

		if (stopped & 1)
			require(signal_child_of(trainer_server(trainer), workers.at[0], SIGSTOP));
		if (stopped & 2)
			signal_server(trainer, SIGSTOP);
		rf_close(trainer->loader);
		await(all_are_gone(workers));
	}
}

static void a_trainer_that_inherits_orphans_is_left_no_zombie(void **state)
{
	bpf_setting(state);
	in_child {
		struct trainer *trainer;

		require(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
		trainer = open_trainer(state, "prefetch=2");
		await_workers(trainer);
		signal_server(trainer, SIGKILL);
		trainer_await_log(trainer, "starting another");
		trainer_run(trainer, 10);
		rf_close(trainer->loader);
		await(all_are_gone((struct pids){ 0 }));
	}
}

static void *try_once(void *trainer)
{
	struct rf_batch *batch = NULL;
	int result = trainer_try_next(trainer, &batch, 0);

	rf_batch_release(batch);
	return result == 1 || result == -EAGAIN ? trainer : NULL;
}

static void a_replacement_outlives_the_thread_that_started_it(void **state)
{
	struct trainer *trainer = open_trainer(state, "prefetch=2");

	signal_server(trainer, SIGKILL);
	while (trainer->stats->batches < 10) {
		pthread_t thread;
		void *went_well;

		require(pthread_create(&thread, NULL, try_once, trainer) == 0 &&
			pthread_join(thread, &went_well) == 0);
		assert_non_null(went_well);
	}
	assert_int_equal(trainer->stats->server_restarts, 1);
	rf_close(trainer->loader);
}

TEST_MAIN(FAULT_TEST(a_trainer_that_inherits_orphans_is_left_no_zombie),
	  FAULT_TEST(a_replacement_outlives_the_thread_that_started_it),
	  FAULT_TEST(a_killed_server_is_replaced_at_the_trainers_position),
	  FAULT_TEST(a_stopped_server_is_replaced_even_for_a_trainer_that_polls),
	  FAULT_TEST(a_replacement_reads_the_same_files), FAULT_TEST(restarts_are_bounded),
	  FAULT_TEST(a_server_that_ends_between_two_looks_is_still_heard),
	  FAULT_TEST(close_ends_everything_whatever_is_stopped_or_stuck))
