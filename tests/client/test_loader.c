#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/os/reaper.h"
#include "support/trainer.h"

static struct records *some_records(void)
{
	struct records *records = keep_until_test_ends(calloc(1, sizeof(*records)));

	*records = (struct records){ .count = 103, .least = 0, .most = 5000 };
	write_records(records, "a");
	return records;
}

static void each_epoch_ends_once_after_its_steps(void **state)
{
	const struct records *records = some_records();

	for (int discard = 0; discard < 2; discard++) {
		struct trainer *trainer =
			trainer_open(records, text("%s batch_size=10 shuffle last_batch=%s",
						   (char *)*state, discard ? "discard" : "keep"));

		assert_int_equal(rf_step_count(trainer->loader), discard ? 10 : 11);
		for (int epoch = 0; epoch < 3; epoch++) {
			struct rf_batch *untouched = NULL;

			trainer_run(trainer, rf_step_count(trainer->loader));
			assert_int_equal(rf_next(trainer->loader, &untouched), 0);
			assert_null(untouched);
		}
		assert_int_equal(trainer->stats->samples, discard ? 300 : 309);
		assert_int_equal(trainer->stats->batches, discard ? 30 : 33);
		assert_true(discard || trainer->stats->bytes == 3 * records->offsets[103]);
		assert_true(trainer->stats->read_ns > 0 && trainer->stats->wait_ns > 0);
		rf_close(trainer->loader);
	}
}

static void held_batches_never_change_and_outlive_the_loader(void **state)
{
	struct trainer *trainer = trainer_open(some_records(),
					       text("%s batch_size=7 shuffle", (char *)*state));
	struct rf_batch *held[20];

	for (size_t i = 0; i < ARRAY_SIZE(held); i++) {
		held[i] = trainer_next(trainer);
		trainer_run(trainer, 9);
	}
	rf_close(trainer->loader);
	for (size_t i = 0; i < ARRAY_SIZE(held); i++) {
		const void *data = rf_batch_field(held[i], "label")->data;

		check_batch_content(held[i], trainer->records);
		assert_int_equal((uintptr_t)data % 64, 0);
		assert_int_equal(mprotect((char *)data - (uintptr_t)data % (uintptr_t)getpagesize(),
					  1, PROT_WRITE),
				 -1);
		assert_int_equal(errno, EACCES);
		rf_batch_release(held[i]);
	}
	assert_int_equal(count_occurrences(proc_text(getpid(), "maps"), "ringfeed-slot"), 0);
}

static void a_batch_larger_than_any_before_just_works(void **state)
{
	enum {
		COUNT = 24
	};
	scoped_free uint8_t *image = malloc(1 << COUNT);
	struct rf_options options = options_from(*state);
	FILE *stream = create_file("a.rec");
	struct rf_loader *loader;
	struct rf_batch *batch;

	require(image);
	fill_sample(image, 1 << COUNT, 0);
	for (int i = 0; i < COUNT; i++)
		append_image_record(stream, &(float){ 1 }, 1, image, (size_t)2 << i);
	fclose(stream);
	assert_ok(rf_open(scratch("a.rec"), &options, &loader));
	for (int i = 0; i < COUNT; i++) {
		size_t size;
		const void *data;

		require(rf_next(loader, &batch) == 1);
		data = rf_field_sample(rf_batch_field(batch, "image"), 0, &size);
		assert_int_equal(size, (size_t)2 << i);
		assert_true(memcmp(data, image, size) == 0);
		rf_batch_release(batch);
	}
	rf_close(loader);
}

static void the_quota_is_an_error_that_a_release_clears(void **state)
{
	struct trainer *trainer = trainer_open(some_records(),
					       text("%s max_held=3", (char *)*state));
	struct rf_batch *held[] = { trainer_next(trainer), trainer_next(trainer),
				    trainer_next(trainer) };

	for (size_t round = 0; round < 30; round++) {
		assert_fails(trainer_try_next(trainer, &held[0], -1), ENOBUFS,
			     "all 3 batches that max_held allows are held");
		rf_batch_release(held[round % 3]);
		held[round % 3] = trainer_next(trainer);
	}
	for (size_t i = 0; i < 3; i++)
		rf_batch_release(held[i]);
	rf_close(trainer->loader);
}

static void *release_from_pipe(void *argument)
{
	for (void *batch; read(*(int *)argument, (void *)&batch, sizeof(batch)) > 0;)
		rf_batch_release(batch);
	return NULL;
}

static void another_thread_may_release_even_during_close(void **state)
{
	struct trainer *trainer =
		trainer_open(some_records(), text("%s batch_size=3 max_held=600", (char *)*state));
	pthread_t releaser;
	int queue[2];

	require(pipe(queue) == 0 &&
		pthread_create(&releaser, NULL, release_from_pipe, &queue[0]) == 0);
	for (int i = 0; i < 500; i++) {
		void *batch = trainer_next(trainer);

		require(write(queue[1], (void *)&batch, sizeof(batch)) > 0);
	}
	rf_close(trainer->loader);
	close(queue[1]);
	pthread_join(releaser, NULL);
	close(queue[0]);
	assert_int_equal(count_occurrences(proc_text(getpid(), "maps"), "ringfeed-slot"), 0);
}

static void *take_a_batch(void *trainer)
{
	trainer_run(trainer, 1);
	return NULL;
}

static void threads_may_take_turns(void **state)
{
	struct trainer *trainer;

	need_engine("uring");
	trainer = trainer_open(some_records(), text("%s engine=uring", (char *)*state));
	for (int i = 0; i < 4; i++) {
		pthread_t thread;

		require(pthread_create(&thread, NULL, take_a_batch, trainer) == 0 &&
			pthread_join(thread, NULL) == 0);
	}
	assert_int_equal(trainer->stats->batches, 4);
	rf_close(trainer->loader);
}

static void polling_brings_every_batch(void **state)
{
	struct trainer *trainer = trainer_open(some_records(),
					       text("%s batch_size=10 prefetch=1", (char *)*state));
	struct pollfd ready = { .fd = rf_poll_fd(trainer->loader), .events = POLLIN };
	struct rf_batch *previous = NULL;

	assert_ok(ready.fd);
	while (trainer->stats->batches < 50) {
		struct rf_batch *batch;
		int result;

		require(poll(&ready, 1, PATIENCE / MILLISECOND) == 1);
		result = trainer_try_next(trainer, &batch, 0);
		require(result == 1 || result == -EAGAIN);
		if (result == 1) {
			rf_batch_release(previous);
			previous = batch;
		}
	}
	assert_int_equal(rf_poll_fd(trainer->loader), ready.fd);
	rf_batch_release(previous);
	rf_close(trainer->loader);
}

/* A packet holds several batches, and the socket isn't readable for the later ones. */
static void polling_shows_batches_that_came_together(void **state)
{
	struct trainer *trainer = trainer_open(some_records(), "workers=1 prefetch=32");
	struct pollfd ready = { .fd = rf_poll_fd(trainer->loader), .events = POLLIN };

	for (int round = 0; round < 50; round++) {
		struct rf_batch *batch;

		trainer_run(trainer, 40);
		require(signal_child_of(getpid(), trainer_server(trainer), SIGSTOP));
		await(state_of(trainer_server(trainer)) == PROCESS_STOPPED);
		for (bool is_ready;
		     is_ready = poll(&ready, 1, 0), trainer_try_next(trainer, &batch, 0) == 1;) {
			assert_true(is_ready);
			rf_batch_release(batch);
		}
		require(signal_child_of(getpid(), trainer_server(trainer), SIGCONT));
	}
	rf_close(trainer->loader);
}

static void a_timeout_loses_nothing(void **state)
{
	struct trainer *trainer = trainer_open(some_records(), "workers=1 prefetch=2");
	pid_t worker = trainer_workers(trainer).at[0];
	struct rf_batch *batch;
	int result;

	require(signal_child_of(trainer_server(trainer), worker, SIGSTOP));
	await(state_of(worker) == PROCESS_STOPPED);
	while ((result = trainer_try_next(trainer, &batch, 20)) > 0)
		rf_batch_release(batch);
	assert_fails(result, EAGAIN, "no batch was ready within 20 ms");
	require(signal_child_of(trainer_server(trainer), worker, SIGCONT));
	trainer_run(trainer, 200);
	rf_close(trainer->loader);
}

static void fields_are_chosen_and_listed(void **state)
{
	struct rf_options options = options_from("fields=label batch_size=2");
	struct rf_loader *loader;
	struct rf_batch *batch;

	assert_ok(rf_open(some_records()->path, &options, &loader));
	require(rf_next(loader, &batch) == 1);
	assert_int_equal(rf_batch_field_count(batch), 2);
	assert_string_equal(rf_batch_field_at(batch, 0)->name, "label");
	assert_string_equal(rf_batch_field_at(batch, 1)->name, "__index__");
	assert_null(rf_batch_field_at(batch, 2));
	assert_null(rf_batch_field(batch, "image"));
	assert_true(*(const float *)rf_field_sample(rf_batch_field(batch, "label"), 1, NULL) == 1);
	rf_batch_release(batch);
	rf_close(loader);
}

static void random_access_survives_a_bad_index_and_its_own_close(void **state)
{
	const struct records *records = some_records();
	struct rf_dataset *dataset;
	struct rf_batch *batch;

	assert_ok(rf_dataset_open(records->path, NULL, &dataset));
	assert_fails(rf_dataset_read(dataset, 103, &batch), ERANGE,
		     "no sample 103 in a dataset of 103");
	assert_ok(rf_dataset_read(dataset, 102, &batch));
	rf_dataset_close(dataset);
	assert_int_equal(*(const int64_t *)rf_batch_field(batch, "__index__")->data, 102);
	check_batch_content(batch, records);
	rf_batch_release(batch);
}

static void a_failed_open_leaves_nothing(void **state)
{
	struct records *records = some_records();
	size_t descriptors = count_descriptors(getpid());
	struct trainer *trainer;

	assert_fails(trainer_try_open(&trainer, records, "batch_size=200 last_batch=discard"),
		     EINVAL, "leaves no batch");
	assert_null(trainer->loader);
	setenv("RINGFEED_SERVER", scratch("absent"), true);
	assert_fails(trainer_try_open(&trainer, records, ""), ENOENT, "cannot run the server");
	setenv("RINGFEED_SERVER", write_text("impostor", "#!/bin/sh\nexit 3\n"), true);
	require(chmod(scratch("impostor"), 0755) == 0);
	assert_fails(trainer_try_open(&trainer, records, ""), ECHILD,
		     "impostor, exited with status 3");
	await((reaper_sweep(), children_of(getpid()).count == 0));
	assert_int_equal(count_descriptors(getpid()), descriptors);
}

#define IN_EVERY_MODE(test) \
	TEST_WITH(test, "workers", "workers=3"), \
		TEST_WITH(test, "strict", "workers=2 seal=strict"), \
		TEST_WITH(test, "inline", "workers=0"), \
		TEST_WITH(test, "inline, strict", "workers=0 seal=strict")

TEST_MAIN(IN_EVERY_MODE(each_epoch_ends_once_after_its_steps),
	  IN_EVERY_MODE(held_batches_never_change_and_outlive_the_loader),
	  IN_EVERY_MODE(a_batch_larger_than_any_before_just_works),
	  IN_EVERY_MODE(the_quota_is_an_error_that_a_release_clears),
	  IN_EVERY_MODE(another_thread_may_release_even_during_close),
	  IN_EVERY_MODE(threads_may_take_turns), IN_EVERY_MODE(polling_brings_every_batch),
	  TEST(polling_shows_batches_that_came_together), TEST(a_timeout_loses_nothing),
	  TEST(fields_are_chosen_and_listed),
	  TEST(random_access_survives_a_bad_index_and_its_own_close),
	  TEST(a_failed_open_leaves_nothing))
