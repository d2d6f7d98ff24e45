/* Records that are damaged, files that change, and mounts that fail or stop answering. */
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "support/flaky_mount.h"
#include "support/trainer.h"

static const uint64_t damaged[] = { 0, 150, 400, 401, 700, 999 };

/* A lost magic number, and lengths that are too long, too short, and past the end of the file. */
static void write_damaged_records(struct records *records)
{
	*records = (struct records){
		.count = 1000, .least = 200, .most = 900, .without_index = records->without_index
	};
	write_records(records, records->without_index ? "bare" : "indexed");
	overwrite(records->path, records->offsets[0] + 4, &(uint32_t){ 2000 }, 4);
	overwrite(records->path, records->offsets[150], "XXXX", 4);
	overwrite(records->path, records->offsets[400] + 4, &(uint32_t){ 40 }, 4);
	overwrite(records->path, records->offsets[401] + 8, &(uint32_t){ 1 << 20 }, 4);
	overwrite(records->path, records->offsets[700] + 4, &(uint32_t){ 1 << 28 }, 4);
	overwrite(records->path, records->offsets[999], "XXXX", 4);
}

static const int64_t *run_skipping_epoch(struct trainer *trainer)
{
	int64_t *delivered = keep_until_test_ends(calloc(1000, sizeof(*delivered)));
	size_t substitutes = 0;

	for (size_t at = 0; at < 1000;) {
		struct rf_batch *batch = trainer_next(trainer);
		const bool *flags = rf_batch_field(batch, "__substitute__")->data;

		memcpy(delivered + at, rf_batch_field(batch, "__index__")->data,
		       rf_batch_size(batch) * sizeof(*delivered));
		for (size_t row = 0; row < rf_batch_size(batch); row++, at++)
			substitutes += flags[row];
		rf_batch_release(batch);
	}
	assert_int_equal(substitutes, ARRAY_SIZE(damaged));
	return delivered;
}

static void every_run_agrees_on_the_substitutes(void **state)
{
	static const char *const variants[] = { "workers=1", "workers=3 engine=pread",
						"workers=2 seal=strict batch_size=7",
						"workers=0 bpf=off" };
	const int64_t *expected = NULL;

	for (size_t i = 0; i < 2 * ARRAY_SIZE(variants); i++) {
		struct records records = { .without_index = i % 2 };
		const int64_t *delivered;
		struct trainer *trainer;

		write_damaged_records(&records);
		trainer = trainer_open(
			&records, text("%s batch_size=32 shuffle on_error=skip max_errors=6 %s",
				       bpf_setting(state), variants[i / 2]));
		delivered = run_skipping_epoch(trainer);
		expected = expected ? expected : delivered;
		assert_memory_equal(delivered, expected, 1000 * sizeof(*expected));
		for (size_t j = 0; j < ARRAY_SIZE(damaged); j++)
			assert_int_equal(
				count_occurrences(trainer->log, text("skipping sample %lu (%s",
								     damaged[j], records.path)),
				1);
		/* The limit is for each epoch. */
		run_skipping_epoch(trainer);
		assert_int_equal(trainer->stats->skipped, 2 * ARRAY_SIZE(damaged));
		rf_close(trainer->loader);
	}
}

static void passing_max_errors_is_an_error(void **state)
{
	struct records records = { 0 };
	struct trainer *trainer;

	write_damaged_records(&records);
	trainer = trainer_open(
		&records, text("%s batch_size=10 on_error=skip max_errors=4", bpf_setting(state)));
	assert_fails(
		trainer_run_to_failure(trainer), EBADMSG,
		"more than max_errors=4 samples are damaged in epoch 0, the last being sample 700");
	assert_int_equal(trainer->stats->batches, 70);
	rf_close(trainer->loader);
}

static void a_dataset_of_nothing_but_damage_doesnt_loop(void **state)
{
	struct records records = { .count = 5, .least = 100 };
	struct trainer *trainer;

	write_records(&records, "a");
	for (size_t i = 0; i < records.count; i++)
		overwrite(records.path, records.offsets[i] + 8, &(uint32_t){ 1 << 20 }, 4);
	trainer = trainer_open(&records,
			       text("%s on_error=skip record_header=image", bpf_setting(state)));
	assert_fails(trainer_run_to_failure(trainer), EBADMSG,
		     "32 substitutes in a row were damaged too");
	rf_close(trainer->loader);
}

static void change_file(const struct records *records, const char *how)
{
	size_t size;
	const char *content = read_file(records->path, &size);

	if (same_text(how, "truncated"))
		require(truncate(records->path, (off_t)size / 2) == 0);
	else if (same_text(how, "replaced"))
		require(rename(write_file("new", content, size), records->path) == 0);
	else if (same_text(how, "removed"))
		require(unlink(records->path) == 0);
	else
		overwrite(records->path, size, "more", 4);
}

static void a_file_changed_mid_epoch_is_an_error_and_never_skipped(void **state)
{
	static const char *const changes[] = { "truncated", "replaced", "removed", "modified" };
	static const char *const engines[] = { "auto", "pread", "mmap" };

	for (size_t i = 0; i < ARRAY_SIZE(changes) * ARRAY_SIZE(engines); i++) {
		struct records records = { .count = 1000, .least = 3000 };
		const char *change = changes[i / ARRAY_SIZE(engines)];
		struct trainer *trainer;

		write_records(&records, "a");
		trainer = trainer_open(
			&records, text("%s batch_size=10 workers=2 shuffle on_error=skip engine=%s",
				       bpf_setting(state), engines[i % ARRAY_SIZE(engines)]));
		trainer_run(trainer, 5);
		change_file(&records, change);
		assert_fails(trainer_run_to_failure(trainer), ESTALE,
			     text("%s was %s", records.path, change));
		assert_int_equal(trainer->next.epoch + trainer->stats->skipped +
					 trainer->stats->worker_restarts,
				 0);
		rf_close(trainer->loader);
	}
}

/* With one batch made at a time, no read falls between the write and setting the time back. */
static void a_rewrite_is_noticed_but_new_attributes_are_harmless(void **state)
{
	struct records records = { .count = 100, .least = 3000 };
	struct trainer *trainer;
	struct stat status;

	write_records(&records, "a");
	trainer = trainer_open(&records, text("workers=0 engine=%s", (char *)*state));
	trainer_run(trainer, 1);
	require(chmod(records.path, 0600) == 0);
	trainer_run(trainer, 1);
	require(link(records.path, scratch("snapshot")) == 0);
	trainer_run(trainer, 1);
	require(unlink(scratch("snapshot")) == 0);
	trainer_run(trainer, 1);
	require(link(records.path, scratch("snapshot")) == 0 && unlink(scratch("snapshot")) == 0);
	trainer_run(trainer, 1);
	require(chmod(records.path, 0600) == 0);
	trainer_run(trainer, 1);
	require(setxattr(records.path, "user.backup", "1", 1, 0) == 0 || errno == ENOTSUP);
	trainer_run(trainer, 1);

	require(stat(records.path, &status) == 0);
	overwrite(records.path, records.offsets[50] + 100, "new", 3);
	require(chmod(records.path, 0640) == 0);
	require(utimensat(AT_FDCWD, records.path,
			  (struct timespec[]){ status.st_atim, status.st_mtim }, 0) == 0);
	assert_fails(trainer_run_to_failure(trainer), ESTALE,
		     text("%s was rewritten while it was being read", records.path));
	rf_close(trainer->loader);
}

static struct records mounted = { .count = 200, .least = 2000, .without_index = true };

static struct flaky_mount *mount_records(void)
{
	struct flaky_mount *mount;

	write_records(&mounted, "a");
	mount = flaky_mount_start(mounted.path);
	mounted.path = mount->path;
	/* Clear of the headers that opening reads. */
	mount->bad_from = mounted.offsets[150] + 1900;
	mount->bad_to = mount->bad_from + 1;
	return mount;
}

/* Opens with the bad sample out of prefetch's reach, for the test to say what happens there. */
static struct trainer *open_mounted(void **state, const char *settings)
{
	return trainer_open(&mounted, text("%s workers=2 prefetch=3 on_error=skip %s",
					   (char *)*state, settings));
}

static void read_errors_are_retried_and_then_never_skipped(void **state)
{
	bpf_setting(state);
	in_child {
		struct flaky_mount *mount = mount_records();
		struct trainer *trainer = open_mounted(state, "");

		mount->failures_left = 3;
		trainer_run(trainer, 200);
		assert_int_equal(mount->failures_left, 0);
		mount->failures_left = 1000;
		assert_fails(trainer_run_to_failure(trainer), EIO,
			     text("%s: cannot read sample 150 at offset %lu: Input/output error "
				  "(tried 6 times)",
				  mount->path, mounted.offsets[150]));
		assert_int_equal(trainer->stats->skipped, 0);
		rf_close(trainer->loader);
		flaky_mount_stop(mount);
	}
}

static void a_worker_that_cannot_be_killed_is_abandoned(void **state)
{
	bpf_setting(state);
	in_child {
		struct flaky_mount *mount = mount_records();
		struct trainer *trainer = open_mounted(state, "stall_timeout=0.5 engine=pread");

		mount->hangs_left = 1;
		trainer_await_log(
			trainer,
			"cannot be killed, and is in disk wait; abandoning it with its slots");
		trainer_run(trainer, 400);
		await(trainer_workers(trainer).count == 3);
		flaky_mount_stop(mount);
		await(trainer_workers(trainer).count == 2);
		rf_close(trainer->loader);
	}
}

static void a_mount_that_stops_answering_is_named(void **state)
{
	bpf_setting(state);
	in_child {
		struct flaky_mount *mount = mount_records();
		struct trainer *trainer = open_mounted(state, "stall_timeout=0.5 batch_size=4");

		mount->hangs_left = 1000;
		assert_fails(trainer_run_to_failure(trainer), ETIMEDOUT,
			     text("sample 150 (%s, record 150", mount->path));
		assert_int_equal(trainer->stats->batches, 37);
		rf_close(trainer->loader);
		flaky_mount_stop(mount);
	}
}

static void a_mount_that_hangs_while_opening_is_named(void **state)
{
	bpf_setting(state);
	in_child {
		struct flaky_mount *mount = mount_records();
		struct trainer *trainer;

		mount->bad_from = 0;
		mount->hangs_left = 1;
		assert_fails(trainer_try_open(&trainer, &mounted,
					      text("%s stall_timeout=1", (char *)*state)),
			     ETIMEDOUT, text("%s: opening has made no progress", mount->path));
		flaky_mount_stop(mount);
	}
}

static bool has_hung(void *mount)
{
	return ((struct flaky_mount *)mount)->hung;
}

static void opening_a_hung_mount_can_be_cancelled(void **state)
{
	struct rf_options options = options_from(bpf_setting(state));

	in_child {
		struct flaky_mount *mount = mount_records();
		struct rf_loader *loader;

		mount->bad_from = 0;
		mount->hangs_left = 1;
		options.cancel_open = has_hung;
		options.cancel_context = mount;
		assert_fails(rf_open(mount->path, &options, &loader), EINTR,
			     "opening was cancelled");
		flaky_mount_stop(mount);
	}
}

static void a_file_that_hangs_in_open_is_the_one_named(void **state)
{
	struct rf_options options = options_from(
		text("%s workers=1 batch_size=4 stall_timeout=0.5 engine=uring prefetch=2",
		     bpf_setting(state)));
	struct records healthy = { .count = 50, .least = 100 };

	need_engine("uring");
	write_records(&healthy, "healthy");
	in_child {
		struct flaky_mount *mount = mount_records();
		struct rf_loader *loader;
		struct rf_batch *batch;
		int result;

		assert_ok(rf_open_sources((const char *[]){ healthy.path, mount->path }, 2,
					  &options, &loader));
		mount->opens_hang = true;
		while ((result = rf_next(loader, &batch)) > 0)
			rf_batch_release(batch);
		assert_fails(result, ETIMEDOUT, text("sample 50 (%s, record 0", mount->path));
		rf_close(loader);
		flaky_mount_stop(mount);
	}
}

TEST_MAIN(FAULT_TEST(opening_a_hung_mount_can_be_cancelled),
	  FAULT_TEST(a_file_that_hangs_in_open_is_the_one_named),
	  FAULT_TEST(every_run_agrees_on_the_substitutes),
	  FAULT_TEST(passing_max_errors_is_an_error),
	  FAULT_TEST(a_dataset_of_nothing_but_damage_doesnt_loop),
	  FAULT_TEST(a_file_changed_mid_epoch_is_an_error_and_never_skipped),
	  TEST_WITH(a_rewrite_is_noticed_but_new_attributes_are_harmless, "auto", "auto"),
	  TEST_WITH(a_rewrite_is_noticed_but_new_attributes_are_harmless, "mmap", "mmap"),
	  FAULT_TEST(read_errors_are_retried_and_then_never_skipped),
	  FAULT_TEST(a_worker_that_cannot_be_killed_is_abandoned),
	  FAULT_TEST(a_mount_that_stops_answering_is_named),
	  FAULT_TEST(a_mount_that_hangs_while_opening_is_named))
