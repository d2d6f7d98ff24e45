#include <poll.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "client/link.h"
#include "support/sharing.h"

#define ORDER "batch_size=10 shuffle"
#define STEPS 20UL

static struct records records = { .count = 200, .least = 3000 };

static pid_t start(const char *settings)
{
	write_records(&records, "a");
	return share_start(&records, text(ORDER " workers=2 %s", settings));
}

static struct trainer *join(const char *settings)
{
	return trainer_join(&records, share_socket(), ORDER, settings);
}

static void run_together(struct trainer *a, struct trainer *b, uint64_t steps)
{
	while (steps--) {
		trainer_run(a, 1);
		trainer_run(b, 1);
	}
}

static void finish(pid_t broker, struct trainer *a, struct trainer *b)
{
	rf_close(a ? a->loader : NULL);
	rf_close(b ? b->loader : NULL);
	share_stop(broker);
	assert_int_equal(access(share_socket(), F_OK), -1);
}

/* Of the slot that a batch is in. */
static unsigned long inode_behind(const struct rf_batch *batch)
{
	uintptr_t address = (uintptr_t)rf_batch_field(batch, "image")->data;

	for (char *line = (char *)proc_text(getpid(), "maps"); *line;
	     line = strchr(line, '\n') + 1) {
		char *rest;
		uintptr_t begins = strtoul(line, &rest, 16), ends = strtoul(rest + 1, &rest, 16);

		for (int word = 0; word < 3; word++)
			rest = strchr(rest + 1, ' ');
		if (begins <= address && address < ends)
			return strtoul(rest, NULL, 10);
	}
	fail_test("the batch isn't mapped");
}

static void every_consumer_gets_every_batch_from_the_same_slots(void **state)
{
	pid_t broker = start(text("consumers=2 %s", (const char *)*state));
	struct trainer *a = join(""), *b;
	struct rf_batch *ours, *theirs;

	assert_fails(trainer_try_next(a, &ours, 50), EAGAIN, "no batch");
	b = join("writable");
	for (uint64_t step = 0; step < 3 * STEPS; step++) {
		ours = trainer_next(a);
		theirs = trainer_next(b);
		assert_int_equal(inode_behind(ours), inode_behind(theirs));
		memset((void *)rf_batch_field(theirs, "image")->data, 0, 100);
		check_batch_content(ours, &records);
		rf_batch_release(ours);
		rf_batch_release(theirs);
	}
	assert_int_equal(rf_step_count(b->loader), STEPS);
	assert_int_equal(b->stats->server_pid, broker);
	finish(broker, a, b);
}

static void a_late_joiner_starts_at_the_next_epoch(void **state)
{
	pid_t broker = start("");
	struct trainer *early = join(""), *late;
	uint64_t taken = (uintptr_t)*state;
	struct rf_batch *batch;

	trainer_run(early, taken);
	late = join("");
	assert_int_equal(rf_epoch(late->loader), 1);
	assert_int_equal(rf_step(late->loader), 0);
	if (taken < STEPS / 2)
		assert_fails(trainer_try_next(late, &batch, 50), EAGAIN, "no batch");
	trainer_run(early, STEPS - taken);
	run_together(early, late, 2 * STEPS);
	finish(broker, early, late);
}

static void the_cursor_waits_for_whoever_comes_next(void **state)
{
	pid_t broker = start("");
	struct trainer *trainer = join("");

	trainer_run(trainer, 3);
	rf_close(trainer->loader);
	trainer = join("");
	assert_int_equal(rf_epoch(trainer->loader), 1);
	trainer_run(trainer, STEPS);
	finish(broker, trainer, NULL);
}

/* The pings give the server something to send, and fail at, before it reaches the rest. */
static void a_leaver_is_heard_to_the_end(void **state)
{
	pid_t broker = start("");
	struct trainer *trainer = join("");
	struct channel *channel = &((struct link *)trainer->loader->feed_state)->channel;

	await(poll(&(struct pollfd){ channel->fd, POLLIN }, 1, 0) == 1);
	require(kill(broker, SIGSTOP) == 0);
	await(state_of(broker) == PROCESS_STOPPED);
	for (int i = 0; i < 50; i++) {
		channel_queue(channel, (struct outgoing){ .type = MESSAGE_PING });
		assert_ok(channel_flush(channel));
	}
	trainer_run(trainer, 1);
	rf_close(trainer->loader);
	require(kill(broker, SIGCONT) == 0);
	trainer = join("");
	assert_int_equal(rf_epoch(trainer->loader), 1);
	finish(broker, trainer, NULL);
}

static void what_a_leaver_holds_is_never_rewritten(void **state)
{
	pid_t broker = start("consumers=2");
	struct trainer *a = join(""), *b = join("");
	struct rf_batch *kept = trainer_next(b);

	rf_close(b->loader);
	trainer_run(a, 5 * STEPS);
	check_batch_content(kept, &records);
	assert_int_equal(rf_batch_step(kept), 0);
	rf_batch_release(kept);
	finish(broker, a, NULL);
}

static void a_killed_consumer_costs_the_rest_nothing(void **state)
{
	pid_t broker = start("consumers=2 memory=400K");
	struct trainer *a = join("");

	for (int round = 0; round < 10; round++) {
		pid_t child = child_fork();

		if (child == 0) {
			trainer_next(join(""));
			raise(SIGKILL);
		}
		while (waitpid(child, NULL, WNOHANG) != child)
			trainer_run(a, 1);
	}
	trainer_run(a, STEPS);
	finish(broker, a, NULL);
}

static void the_others_get_only_the_lag_ahead_and_then_patience_ends(void **state)
{
	pid_t broker = start("consumers=2 lag=3 patience=1");
	struct trainer *quick = join(""), *slow = join("");

	trainer_run(quick, 3);
	assert_null(strstr(share_log(), "dropping"));
	trainer_run(quick, 1);
	assert_contains(share_log(), "kept the others waiting for 1 s");
	trainer_run(quick, 2 * STEPS);
	trainer_run(slow, 3);
	assert_fails(trainer_run_to_failure(slow), ETIMEDOUT, "--patience");
	assert_int_equal(slow->stats->batches, 3);
	finish(broker, quick, slow);
}

static void nobody_is_dropped_while_nobody_waits(void **state)
{
	pid_t broker = start("consumers=2 patience=1.5");
	struct trainer *a = join(""), *b = join(""), *idle;

	run_together(a, b, 2);
	idle = join("");
	/* Nothing is to happen, so there is no event to wait for. */
	assert_int_equal(poll(NULL, 0, 2000), 0);
	run_together(a, b, 2);
	assert_null(strstr(share_log(), "dropping"));
	rf_close(idle->loader);
	finish(broker, a, b);
}

static void one_that_keeps_rewinding_cannot_keep_a_joiner_out(void **state)
{
	pid_t broker = start("patience=0.5");
	struct trainer *rewinder = join(""), *late;
	struct rf_batch *batch;

	trainer_run(rewinder, 2);
	late = join("");
	while (trainer_try_next(late, &batch, 150) == -EAGAIN)
		if (rf_seek_epoch(rewinder->loader, 0) == 0 &&
		    rf_next(rewinder->loader, &batch) > 0)
			rf_batch_release(batch);
	rf_batch_release(batch);
	assert_contains(share_log(), "kept the others waiting");
	finish(broker, rewinder, late);
}

static void a_joiner_follows_those_who_are_there(void **state)
{
	pid_t broker = start("");
	struct trainer *far = join(""), *near, *late;

	assert_ok(rf_seek_epoch(far->loader, 50));
	far->next = order_epoch_start(&far->order, 50);
	trainer_run(far, 1);
	near = join("");
	rf_close(far->loader);
	assert_ok(rf_seek_epoch(near->loader, 0));
	near->next = order_epoch_start(&near->order, 0);
	trainer_run(near, 1);
	late = join("");
	assert_int_equal(rf_epoch(late->loader), 1);
	finish(broker, near, late);
}

static void a_newcomer_cannot_starve_those_who_return(void **state)
{
	pid_t broker = start("");
	struct trainer *old = join(""), *newcomer;
	struct rf_batch *batch;

	trainer_run(old, 3 * STEPS);
	child_kill(broker);
	broker = share_start(&records, ORDER " patience=0.3");
	newcomer = join("");
	while (old->stats->batches < 4 * STEPS)
		if (trainer_try_next(old, &batch, 100) > 0 ||
		    trainer_try_next(newcomer, &batch, 0) > 0)
			rf_batch_release(batch);
	assert_in_range(newcomer->stats->batches, 0, 2 * STEPS);
	finish(broker, old, newcomer);
}

static void a_steadily_slow_consumer_meets_max_delay(void **state)
{
	pid_t broker = start("consumers=2 lag=1 max_delay=0.2");
	struct trainer *quick = join(""), *slow = join("");
	struct rf_batch *batch;
	int result = 1;

	while (result > 0) {
		while (result > 0 && trainer_try_next(quick, &batch, 50) > 0) {
			rf_batch_release(batch);
			result = !strstr(share_log(), "dropping");
		}
		if (result > 0 && (result = trainer_try_next(slow, &batch, -1)) > 0)
			rf_batch_release(batch);
	}
	assert_fails(trainer_run_to_failure(slow), ETIMEDOUT, "--max-delay");
	trainer_run(quick, STEPS);
	finish(broker, quick, slow);
}

static void a_hoarder_is_told_and_then_dropped(void **state)
{
	pid_t broker = start("consumers=2 memory=200K patience=1");
	struct trainer *modest = join(""), *hoarder = join("");
	struct rf_batch *hoard[64], *batch;
	size_t count = 0;
	int result;

	while ((result = trainer_try_next(hoarder, &hoard[count], -1)) > 0) {
		count++;
		trainer_run(modest, 1);
	}
	assert_true(result == -ENOBUFS || result == -ETIMEDOUT);
	trainer_run(modest, 2 * STEPS);
	assert_fails(trainer_try_next(hoarder, &batch, -1), ETIMEDOUT, "--patience");
	while (count--) {
		check_batch_content(hoard[count], &records);
		rf_batch_release(hoard[count]);
	}
	finish(broker, modest, hoarder);
}

static void a_lone_hoarder_gets_enobufs_and_goes_on(void **state)
{
	pid_t broker = start(*state);
	struct trainer *trainer = join("");
	struct rf_batch *hoard[64];
	size_t count = 0;
	int result;

	while ((result = trainer_try_next(trainer, &hoard[count], -1)) > 0)
		count++;
	assert_fails(result, ENOBUFS, "release one");
	assert_in_range(count, 3, 6);
	while (count--)
		rf_batch_release(hoard[count]);
	trainer_run(trainer, STEPS);
	finish(broker, trainer, NULL);
}

static void a_restarted_server_resumes_from_its_earliest_client(void **state)
{
	pid_t broker = start("consumers=2 lag=8");
	struct trainer *ahead = join(""), *behind = join("");
	struct rf_batch *held, *batch;
	int signal = (int)(intptr_t)*state;

	run_together(ahead, behind, STEPS - 3);
	held = trainer_next(behind);
	trainer_run(ahead, 6);
	require(kill(broker, signal) == 0);
	while (trainer_try_next(ahead, &batch, 0) > 0 || trainer_try_next(behind, &batch, 0) > 0)
		rf_batch_release(batch);
	require(waitpid(broker, NULL, 0) == broker);
	broker = share_start(&records, ORDER " workers=1 lag=64");
	trainer_run(ahead, 10);
	run_together(ahead, behind, 3 * STEPS);
	check_batch_content(held, &records);
	rf_batch_release(held);
	assert_int_equal(behind->stats->server_restarts, 1);
	assert_contains(behind->log, "waiting up to 30 s for another");
	finish(broker, ahead, behind);
}

static void a_restart_does_not_wait_for_consumers_that_have_finished(void **state)
{
	pid_t broker = start("consumers=2");
	struct trainer *a = join(""), *b = join("");

	run_together(a, b, 3);
	rf_close(b->loader);
	child_kill(broker);
	broker = share_start(&records, ORDER " consumers=2");
	trainer_run(a, 2 * STEPS);
	finish(broker, a, NULL);
}

static void a_server_that_comes_back_different_or_never_is_an_error(void **state)
{
	pid_t broker = start("");
	struct trainer *trainer = join("stall_timeout=0.5"), *fresh;
	const char *saved;

	trainer_run(trainer, 1);
	child_kill(broker);
	assert_fails(trainer_run_to_failure(trainer), ECONNRESET, "no other came in 0.5 s");
	assert_ok(rf_save_state(trainer->loader, 0, &saved));
	rf_close(trainer->loader);

	broker = share_start(&records, ORDER);
	trainer = join("");
	trainer_run(trainer, 2 * STEPS);
	child_kill(broker);
	broker = share_start(&records, "batch_size=5 shuffle");
	assert_fails(trainer_run_to_failure(trainer), ESTALE, "other options");
	fresh = trainer_join(&records, share_socket(), "batch_size=5 shuffle", "");
	assert_int_equal(rf_epoch(fresh->loader), 0);
	trainer_run(fresh, STEPS);
	finish(broker, trainer, fresh);
}

static void sigterm_drains(void **state)
{
	pid_t broker = start("");
	struct trainer *trainer = join("stall_timeout=0.2");
	struct rf_batch *held = trainer_next(trainer);
	int status;

	require(kill(broker, SIGTERM) == 0);
	await(access(share_socket(), F_OK) < 0);
	assert_fails(trainer_run_to_failure(trainer), ECONNRESET, "has gone");
	require(waitpid(broker, &status, 0) == broker);
	assert_int_equal(status, 0);
	check_batch_content(held, &records);
	rf_batch_release(held);
	rf_close(trainer->loader);
}

static void its_own_server_and_workers_are_supervised(void **state)
{
	pid_t broker = start("consumers=2"), server;
	struct trainer *a = join(""), *b = join("");

	run_together(a, b, 5);
	server = children_of(broker).at[0];
	require(signal_child_of(server, children_of(server).at[0], SIGKILL));
	while (!strstr(b->log, "was killed by SIGKILL"))
		run_together(a, b, 1);
	require(signal_child_of(broker, server, SIGKILL));
	while (!strstr(b->log, "starting another"))
		run_together(a, b, 1);
	run_together(a, b, 2 * STEPS);
	assert_int_equal(a->stats->worker_restarts, 1);
	finish(broker, a, b);
}

static void a_damaged_record_reaches_every_consumer_at_its_batch(void **state)
{
	struct trainer *a, *b;
	int status;
	pid_t broker;

	write_records(&records, "a");
	overwrite(records.path, records.offsets[35], "junk", 4);
	broker = share_start(&records, "batch_size=10 consumers=2");
	a = trainer_join(&records, share_socket(), "batch_size=10", "");
	b = trainer_join(&records, share_socket(), "batch_size=10", "");
	for (struct trainer *each = a; each; each = each == a ? b : NULL) {
		assert_fails(trainer_run_to_failure(each), EBADMSG, "sample 35");
		assert_int_equal(each->stats->batches, 3);
		rf_close(each->loader);
	}
	require(waitpid(broker, &status, 0) == broker);
	assert_int_equal(WEXITSTATUS(status), 1);
}

static void a_consumer_may_resume_and_seek(void **state)
{
	pid_t broker = start("lag=64");
	struct trainer *a = join(""), *b;
	struct rf_options options = options_from("bpf=auto");
	struct rf_loader *loader;

	trainer_run(a, 7);
	assert_ok(rf_save_state(a->loader, 2, &options.state));
	assert_ok(rf_connect(share_socket(), &options, &loader));
	assert_int_equal(rf_step(loader), 5);
	rf_close(loader);
	b = join("");
	assert_ok(rf_seek_epoch(a->loader, 2));
	assert_ok(rf_seek_epoch(b->loader, 2));
	a->next = b->next = order_epoch_start(&a->order, 2);
	run_together(a, b, STEPS);
	assert_fails(rf_load_state(a->loader, "{}"), EINVAL, "cannot resume");
	run_together(a, b, STEPS);
	finish(broker, a, b);
}

static void a_place_between_the_others_batches_is_refused(void **state)
{
	pid_t broker = start("lag=2 consumers=2");
	struct trainer *a, *other = trainer_open(&records, "batch_size=3 shuffle");
	struct rf_options options = options_from("bpf=auto");
	struct rf_loader *odd;
	struct rf_batch *batch;
	int result;

	trainer_run(other, 1);
	assert_ok(rf_save_state(other->loader, 0, &options.state));
	assert_ok(rf_connect(share_socket(), &options, &odd));
	a = join("");
	while ((result = rf_next_timeout(odd, &batch, 20)) > 0 || result == -EAGAIN) {
		rf_batch_release(result > 0 ? batch : NULL);
		if (result == -EAGAIN && trainer_try_next(a, &batch, 20) > 0)
			rf_batch_release(batch);
	}
	assert_fails(result, EINVAL, "between the other consumers' batches");
	trainer_run(a, 2 * STEPS);
	rf_close(odd);
	finish(broker, a, other);
}

static void options_that_are_the_servers_are_refused(void **state)
{
	struct rf_options options = options_from("bpf=auto batch_size=4");
	struct rf_loader *loader;

	assert_fails(rf_connect(share_socket(), &options, &loader), EINVAL,
		     "batch_size is the shared");
	assert_fails(rf_connect(share_socket(), NULL, &loader), ENOENT, "feed.sock");
	assert_fails(rf_connect(NULL, NULL, &loader), EINVAL, "no socket");
}

static void the_command_can_be_a_consumer(void **state)
{
	pid_t broker = start("");
	const char *own = ringfeed("dump a.rec --batch-size 10 --shuffle").out;

	assert_int_equal(count_occurrences(own, "\n"), records.count);
	assert_string_equal(ringfeed("dump --connect feed.sock").out, own);
	assert_int_equal(ringfeed("serve a.rec").status, 2);
	assert_contains(ringfeed("serve b.rec --socket b.sock").err, "b.rec");
	assert_int_equal(access(scratch("b.sock"), F_OK), -1);
	finish(broker, NULL, NULL);
}

static void a_rank_is_refused_by_any_server_but_its_own(void **state)
{
	pid_t broker = start("rank=1 world_size=2");

	in_child {
		struct rf_options options = options_from("bpf=auto");
		struct trainer *trainers[3];
		struct rf_loader *loader;

		setenv("RANK", "0", true);
		setenv("WORLD_SIZE", "2", true);
		assert_fails(rf_connect(share_socket(), NULL, &loader), EINVAL,
			     "this one's with --rank 0 --world-size 2");
		options.rank = 1;
		options.world_size = 4;
		assert_fails(rf_connect(share_socket(), &options, &loader), EINVAL,
			     "this is rank 1 of 4");

		/* One that wants those batches anyway, and rank 1 of two jobs. */
		for (size_t i = 0; i < ARRAY_SIZE(trainers); i++) {
			trainers[i] = trainer_join(&records, share_socket(),
						   ORDER " rank=1 world_size=2",
						   i ? "" : "world_size=1");
			setenv("RANK", "1", true);
		}
		for (size_t i = 0; i < STEPS * ARRAY_SIZE(trainers); i++)
			trainer_run(trainers[i % ARRAY_SIZE(trainers)], 1);
	}
	share_stop(broker);
}

TEST_MAIN(TEST(a_rank_is_refused_by_any_server_but_its_own),
	  TEST_WITH(every_consumer_gets_every_batch_from_the_same_slots, "recycled", ""),
	  TEST_WITH(every_consumer_gets_every_batch_from_the_same_slots, "strict", "seal=strict"),
	  TEST_WITH(every_consumer_gets_every_batch_from_the_same_slots, "tight", "memory=40K"),
	  TEST_WITH(a_late_joiner_starts_at_the_next_epoch, "early in one", 1),
	  TEST_WITH(a_late_joiner_starts_at_the_next_epoch, "at the end of one", STEPS),
	  TEST(the_cursor_waits_for_whoever_comes_next), TEST(a_leaver_is_heard_to_the_end),
	  TEST(what_a_leaver_holds_is_never_rewritten),
	  TEST(a_killed_consumer_costs_the_rest_nothing),
	  TEST(the_others_get_only_the_lag_ahead_and_then_patience_ends),
	  TEST(nobody_is_dropped_while_nobody_waits),
	  TEST(one_that_keeps_rewinding_cannot_keep_a_joiner_out),
	  TEST(a_joiner_follows_those_who_are_there),
	  TEST(a_newcomer_cannot_starve_those_who_return),
	  TEST(a_steadily_slow_consumer_meets_max_delay), TEST(a_hoarder_is_told_and_then_dropped),
	  TEST_WITH(a_lone_hoarder_gets_enobufs_and_goes_on, "memory", "memory=200K"),
	  TEST_WITH(a_lone_hoarder_gets_enobufs_and_goes_on, "max_held", "max_held=4"),
	  TEST_WITH(a_restarted_server_resumes_from_its_earliest_client, "SIGKILL", SIGKILL),
	  TEST_WITH(a_restarted_server_resumes_from_its_earliest_client, "SIGTERM", SIGTERM),
	  TEST(a_restart_does_not_wait_for_consumers_that_have_finished),
	  TEST(a_server_that_comes_back_different_or_never_is_an_error), TEST(sigterm_drains),
	  TEST(its_own_server_and_workers_are_supervised),
	  TEST(a_damaged_record_reaches_every_consumer_at_its_batch),
	  TEST(a_consumer_may_resume_and_seek), TEST(a_place_between_the_others_batches_is_refused),
	  TEST(options_that_are_the_servers_are_refused), TEST(the_command_can_be_a_consumer))
