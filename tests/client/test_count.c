/* rf_step_count() where only running an epoch can tell. */
#include <signal.h>

#include "support/sharing.h"

#define ORDER "shuffle window=7 max_tokens=64"

static struct records lines;

static void write_lines(void)
{
	FILE *stream = create_file("a.txt");

	for (int line = 0; line < 200; line++)
		fprintf(stream, "%0*d\n", 1 + line * line % 61, 0);
	fclose(stream);
	lines.path = scratch("a.txt");
}

static struct rf_loader *open_with(const char *settings)
{
	struct rf_options options = options_from(text(ORDER " %s", settings));
	struct rf_loader *loader;

	if (access(scratch("a.txt"), F_OK) < 0)
		write_lines();
	assert_ok(rf_open(scratch("a.txt"), &options, &loader));
	return loader;
}

static void take_batch(struct rf_loader *loader)
{
	struct rf_batch *batch;

	assert_int_equal(rf_next(loader, &batch), 1);
	rf_batch_release(batch);
}

/* Asks first when `taken` batches have come, and later ones are on their way. */
static uint64_t check_epoch(struct rf_loader *loader, uint64_t taken)
{
	struct rf_batch *batch;
	uint64_t steps;

	while (rf_step(loader) < taken)
		take_batch(loader);
	steps = rf_step_count(loader);
	for (uint64_t step = rf_step(loader); step < steps; step++) {
		take_batch(loader);
		assert_int_equal(rf_step_count(loader), steps);
	}
	assert_int_equal(rf_next(loader, &batch), 0);
	return steps;
}

static void check_epochs(struct rf_loader *loader)
{
	uint64_t first = check_epoch(loader, 0);
	bool varies = false;

	for (uint64_t epoch = 1; epoch < 4; epoch++)
		varies |= check_epoch(loader, epoch) != first;
	assert_true(varies);
	assert_ok(rf_seek_epoch(loader, 0));
	assert_int_equal(rf_step_count(loader), first);
	rf_close(loader);
}

static void every_epoch_is_counted(void **state)
{
	check_epochs(open_with(*state));
}

static void a_shared_server_counts_for_its_consumers(void **state)
{
	struct rf_loader *loader;
	pid_t broker;

	write_lines();
	broker = share_start(&lines, ORDER);
	assert_ok(rf_connect(share_socket(), NULL, &loader));
	check_epochs(loader);
	share_stop(broker);
}

static void a_resumed_epoch_has_the_steps_taken_and_those_left(void **state)
{
	struct rf_loader *loader = open_with(""), *resumed = open_with("world_size=2 rank=1");
	const char *saved;

	while (rf_step(loader) < 30)
		take_batch(loader);
	assert_ok(rf_save_state(loader, 0, &saved));
	assert_ok(rf_load_state(resumed, saved));
	assert_in_range(check_epoch(resumed, 0), 31, rf_step_count(loader) - 1);
	rf_close(loader);
	rf_close(resumed);
}

static void a_lost_server_is_replaced_to_count(void **state)
{
	struct rf_loader *loader = open_with("stall_timeout=1");

	take_batch(loader);
	require(kill((pid_t)rf_loader_stats(loader)->server_pid, (int)(uintptr_t)*state) == 0);
	check_epoch(loader, 0);
	assert_int_equal(rf_loader_stats(loader)->server_restarts, 1);
	rf_close(loader);
}

TEST_MAIN(TEST_WITH(every_epoch_is_counted, "a server", "workers=1"),
	  TEST_WITH(every_epoch_is_counted, "no workers", "workers=0"),
	  TEST(a_shared_server_counts_for_its_consumers),
	  TEST(a_resumed_epoch_has_the_steps_taken_and_those_left),
	  TEST_WITH(a_lost_server_is_replaced_to_count, "killed", (void *)SIGKILL),
	  TEST_WITH(a_lost_server_is_replaced_to_count, "stopped", (void *)SIGSTOP))
