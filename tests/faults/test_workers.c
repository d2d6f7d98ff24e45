/* Workers that die, crash, stall or are merely slow. Every batch taken is checked, in order. */
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "support/fault.h"
#include "support/refuse.h"

#define SAMPLE 37

static struct trainer *open_faulty(void **state, const char *settings)
{
	struct records *records = keep_until_test_ends(calloc(1, sizeof(*records)));

	*records = (struct records){ .count = 100, .least = 100, .most = 3000 };
	write_records(records, "a");
	return trainer_open(records, text("%s workers=2 batch_size=10 prefetch=4 %s",
					  bpf_setting(state), settings));
}

static const char *sample_name(const struct trainer *trainer)
{
	return text("sample %d (%s, record %d at offset %lu)", SAMPLE, trainer->records->path,
		    SAMPLE, trainer->records->offsets[SAMPLE]);
}

static void a_worker_killed_mid_batch_is_replaced_and_its_killer_named(void **state)
{
	struct trainer *trainer;
	pid_t victim;

	plant_fault("block", SAMPLE, 1);
	trainer = open_faulty(state, "");
	victim = await_fault(trainer, 0);
	require(signal_child_of(trainer_server(trainer), victim, SIGKILL));
	trainer_run(trainer, 25);
	assert_contains(trainer->log,
			text("(pid %d) was killed by SIGKILL%s; redoing step 3", victim,
			     uses_bpf(state) ? text(" from test_workers (pid %d)", getpid()) : ""));
	assert_int_equal(trainer->stats->worker_restarts, 1);
	assert_int_equal(trainer->stats->server_restarts, 0);
	assert_string_equal(trainer->stats->watch, uses_bpf(state) ? "bpf" : "pidfd");
	rf_close(trainer->loader);
}

static void signals_from_outside_never_blame_a_sample(void **state)
{
	static const int signals[] = { SIGSEGV, SIGSEGV, SIGSEGV, SIGSEGV, SIGABRT,
				       SIGBUS,	SIGKILL, SIGKILL, SIGKILL };
	struct trainer *trainer;

	plant_fault("block", SAMPLE, ARRAY_SIZE(signals));
	trainer = open_faulty(state, "");
	for (int turn = 0; turn < (int)ARRAY_SIZE(signals); turn++)
		require(signal_child_of(trainer_server(trainer), await_fault(trainer, turn),
					signals[turn]));
	trainer_run(trainer, 25);
	assert_contains(trainer->log,
			text("SIGSEGV from %s",
			     uses_bpf(state) ? "test_workers" : text("pid %d", getpid())));
	assert_int_equal(trainer->stats->worker_restarts, ARRAY_SIZE(signals));
	rf_close(trainer->loader);
}

static void a_sample_that_always_crashes_is_named(void **state)
{
	static const char *const crashes[][2] = {
		{ "segfault", "was killed by SIGSEGV" },
		{ "abort", "was killed by SIGABRT" },
		{ "exit", "exited with status 3" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(crashes); i++) {
		struct trainer *trainer;

		plant_fault(crashes[i][0], SAMPLE, ALWAYS);
		trainer = open_faulty(state, "");
		assert_fails(trainer_run_to_failure(trainer), EBADMSG,
			     text("%s: it crashes workers", sample_name(trainer)));
		assert_contains(rf_last_error(), crashes[i][1]);
		assert_int_equal(trainer->stats->batches, 3);
		/* Once in company, then twice alone. */
		assert_true(fault_victim(2) && !fault_victim(3));
		assert_fails(trainer_run_to_failure(trainer), EBADMSG, "it crashes workers");
		rf_close(trainer->loader);
	}
}

static void a_crash_that_doesnt_repeat_twice_alone_blames_nothing(void **state)
{
	struct trainer *trainer;

	plant_fault("segfault", SAMPLE, 2);
	trainer = open_faulty(state, "");
	trainer_run(trainer, 25);
	assert_int_equal(count_occurrences(trainer->log, text("was killed by SIGSEGV on %s",
							      sample_name(trainer))),
			 2);
	rf_close(trainer->loader);
}

static void a_sample_that_crashes_can_be_skipped(void **state)
{
	struct trainer *trainer;

	plant_fault("segfault", SAMPLE, ALWAYS);
	trainer = open_faulty(state, "on_error=skip shuffle");
	trainer_run(trainer, 20);
	assert_int_equal(trainer->stats->skipped, 2);
	assert_int_equal(count_occurrences(trainer->log,
					   text("skipping %s: it crashes", sample_name(trainer))),
			 2);
	rf_close(trainer->loader);
}

static void a_sample_that_never_returns_is_named_and_never_skipped(void **state)
{
	struct trainer *trainer;

	plant_fault("spin", SAMPLE, ALWAYS);
	/* Here one stall of a healthy worker would spoil the count, so the timeout is longer. */
	trainer = open_faulty(state, "stall_timeout=1 on_error=skip");
	assert_fails(trainer_run_to_failure(trainer), ETIMEDOUT,
		     text("%s stalled another worker for 1 s", sample_name(trainer)));
	assert_int_equal(trainer->stats->batches, 3);
	/* The warning, then the replacement. */
	assert_contains(trainer->log, text("on %s, and is running\n", sample_name(trainer)));
	assert_contains(trainer->log,
			text("on %s, and is running; redoing step 3", sample_name(trainer)));
	rf_close(trainer->loader);
}

static void one_stall_is_only_redone(void **state)
{
	struct trainer *trainer;

	plant_fault("block", SAMPLE, 1);
	trainer = open_faulty(state, "stall_timeout=0.5");
	trainer_run(trainer, 25);
	assert_contains(trainer->log, text("(pid %d) has made no progress", fault_victim(0)));
	rf_close(trainer->loader);
}

static void a_stopped_worker_is_replaced_and_its_sample_not_blamed(void **state)
{
	struct trainer *trainer;

	plant_fault("stop", SAMPLE, 3);
	trainer = open_faulty(state, "stall_timeout=0.5");
	trainer_run(trainer, 25);
	assert_int_equal(count_occurrences(trainer->log, "and is stopped; redoing step 3"), 3);
	rf_close(trainer->loader);
}

static void a_slow_worker_is_left_to_finish(void **state)
{
	struct trainer *trainer;

	/* A batch takes twice the timeout, and a sample a fiftieth of it. */
	plant_fault("slow", 20, 0);
	trainer = open_faulty(state, "stall_timeout=1 batch_size=100");
	trainer_run(trainer, 1);
	assert_int_equal(trainer->stats->worker_restarts, 0);
	rf_close(trainer->loader);
}

/* The trainer stops the whole job while a worker is mid-batch, and its parent resumes it. */
static void time_suspended_doesnt_count(void **state)
{
	pid_t child;

	bpf_setting(state);
	plant_fault("slow", 20, 0);
	child = child_fork();
	if (child == 0) {
		struct trainer *trainer;

		require(setpgid(0, 0) == 0);
		trainer = open_faulty(state, "stall_timeout=1");
		trainer_run(trainer, 1);
		kill(0, SIGSTOP);
		trainer_run(trainer, 6);
		assert_int_equal(trainer->stats->worker_restarts + trainer->stats->server_restarts,
				 0);
		rf_close(trainer->loader);
		_exit(0);
	}
	require(waitpid(child, NULL, WUNTRACED) == child);
	/* The suspension itself, not a wait for anything: it must outlast the timeout. */
	usleep(1500 * 1000);
	require(kill(-child, SIGCONT) == 0);
	child_join(child);
}

static void without_pidfds_the_error_names_the_call_and_a_way_on(void **state)
{
	struct records few = { .count = 10, .least = 10 };

	write_records(&few, "a");
	for (int i = 0; i < 2; i++) {
		in_child {
			int error = i ? EPERM : ENOSYS;
			struct trainer *trainer;

			refuse_call(SYS_pidfd_open, error);
			assert_fails(trainer_try_open(&trainer, &few, ""), error,
				     "pidfd_open, which supervises workers, is missing or blocked");
			assert_contains(rf_last_error(),
					"gVisor or a seccomp profile; use workers=0");
			trainer_run(trainer_open(&few, "workers=0"), 10);
		}
	}
}

TEST_MAIN(TEST(without_pidfds_the_error_names_the_call_and_a_way_on),
	  FAULT_TEST(a_worker_killed_mid_batch_is_replaced_and_its_killer_named),
	  FAULT_TEST(signals_from_outside_never_blame_a_sample),
	  FAULT_TEST(a_sample_that_always_crashes_is_named),
	  FAULT_TEST(a_crash_that_doesnt_repeat_twice_alone_blames_nothing),
	  FAULT_TEST(a_sample_that_crashes_can_be_skipped),
	  FAULT_TEST(a_sample_that_never_returns_is_named_and_never_skipped),
	  FAULT_TEST(one_stall_is_only_redone),
	  FAULT_TEST(a_stopped_worker_is_replaced_and_its_sample_not_blamed),
	  FAULT_TEST(a_slow_worker_is_left_to_finish), FAULT_TEST(time_suspended_doesnt_count))
