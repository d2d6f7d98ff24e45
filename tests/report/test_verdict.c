/* Each bound is brought about for real, and overwhelmingly. */
#include "base/host.h"
#include "report/waits.h"
#include "support/flaky_mount.h"
#include "support/own_cgroup.h"
#include "support/sharing.h"

#define HEAVY_OPS "image=resize(256),rand_augment"

static struct records records = { .count = 400, .least = 100000 };

static struct rf_loader *open_on(const char *path, const char *settings)
{
	struct rf_options options = options_from(settings);
	struct rf_loader *loader;

	assert_ok(rf_open(path, &options, &loader));
	return loader;
}

static const char *write_pictures(void)
{
	static uint8_t pixels[64 * 32 * 32 * 3];

	fill_sample(pixels, sizeof(pixels), 0);
	return write_npy("a.npy",
			 "{'descr': '|u1', 'fortran_order': False, 'shape': (64, 32, 32, 3)}",
			 pixels, sizeof(pixels));
}

/* A busy machine may mislead it for a while, so it runs until it is right many times on end. */
static void assert_bound(struct rf_loader *loader, useconds_t step_us, const char *bound,
			 const char *needle)
{
	uint64_t deadline = now_ns() + PATIENCE;

	for (int streak = 0; streak < 10;) {
		const struct rf_stats *stats;
		struct rf_batch *batch;
		int result = rf_next(loader, &batch);

		assert_ok(result);
		if (step_us)
			usleep(step_us);
		rf_batch_release(result ? batch : NULL);
		stats = rf_loader_stats(loader);
		streak = same_text(stats->bound, bound) && strstr(stats->verdict, needle)
				 ? streak + 1
				 : 0;
		if (now_ns() > deadline)
			fail_test("it isn't bound by %s: %s", bound, stats->verdict);
	}
	rf_close(loader);
}

static void by_the_trainer(void **state)
{
	write_records(&records, "a");
	assert_bound(open_on(records.path, "batch_size=2"), 20000, "trainer",
		     "Bound by the trainer");
}

static void by_storage(void **state)
{
	write_records(&records, "a");
	in_child {
		struct flaky_mount *mount = flaky_mount_start(records.path);

		mount->longest_read = 4096;
		assert_bound(open_on(mount->path, "batch_size=8 shuffle"), 0, "storage",
			     "faster disk");
		flaky_mount_stop(mount);
	}
}

static void by_storage_when_reads_are_direct(void **state)
{
	need_engine("direct");
	write_records(&records, "a");
	assert_bound(open_on(records.path, "batch_size=32 engine=direct"), 0, "storage",
		     "reads take");
}

/* Where a quota is what holds the tests themselves, that is the true verdict. */
static void need_no_quota(void)
{
	struct host_quota quota;
	struct host host;

	host_init(&host, "/proc");
	host_find_quota(&host, &quota);
	if (quota.millicpus)
		skip_because("the tests run under a CPU quota");
}

static void by_decoding(void **state)
{
	need_no_quota();
	assert_bound(
		open_on(write_pictures(), text("batch_size=8 " HEAVY_OPS " %s", (char *)*state)), 0,
		"decoding", "do less for each sample");
}

static void by_the_memory_budget(void **state)
{
	write_records(&records, "a");
	assert_bound(open_on(records.path, "batch_size=32 workers=2 memory=4M"), 0, "memory",
		     "the 4 MiB budget cuts prefetch from");
}

static void by_memory_pressure(void **state)
{
	struct cgroup *cgroup = own_cgroup_make("memory");

	write_records(&records, "a");
	own_cgroup_limit_memory(cgroup, 160 * MIB);
	in_child {
		own_cgroup_enter(cgroup);
		assert_bound(open_on(records.path, "batch_size=300 workers=2 memory=1G prefetch=8"),
			     0, "memory", "of a 160 MiB limit is free");
	}
	own_cgroup_remove(cgroup);
}

static void by_the_speed_of_memory(void **state)
{
	need_no_quota();
	write_records(&records, "a");
	assert_bound(open_on(records.path, "batch_size=32"), 0, "memory", "copying cached records");
}

static void by_a_cpu_quota(void **state)
{
	const char *path = write_pictures();
	struct cgroup *cgroup;

	if (host_allowed_cpus() < 2)
		skip_because("one CPU cannot exceed a quota of one");
	cgroup = own_cgroup_make("cpu");
	own_cgroup_limit_cpus(cgroup, 1);
	in_child {
		own_cgroup_enter(cgroup);
		assert_bound(open_on(path, text("batch_size=8 " HEAVY_OPS " %s", (char *)*state)),
			     0, "cpu_quota", "the cgroup allows 1 of");
	}
	own_cgroup_remove(cgroup);
}

static void by_a_shared_server(void **state)
{
	struct rf_loader *loader;
	pid_t broker = share_start(&(struct records){ .path = write_pictures() },
				   "batch_size=8 " HEAVY_OPS);

	assert_ok(rf_connect(share_socket(), NULL, &loader));
	assert_bound(loader, 0, "server", "ringfeed top");
	share_stop(broker);
}

static void bench_ends_in_it(void **state)
{
	const char *out, *last;

	write_records(&records, "a");
	out = ringfeed("bench a.rec --steps 6 --step-time 0.2").out;
	last = strstr(out, "\nBound by the trainer");
	require(last);
	assert_int_equal(count_occurrences(last + 1, "\n"), 1);
	assert_contains(out, "99th percentile");
	assert_contains(ringfeed("bench a.rec --steps 3 --json").out, "\"wait_p99_s\": ");
}

static void there_is_none_before_the_second_batch(void **state)
{
	struct trainer *trainer;

	write_records(&records, "a");
	trainer = trainer_open(&records, "");
	assert_string_equal(trainer->stats->bound, "unknown");
	assert_int_equal(trainer->stats->wait_p99_ns, 0);
	trainer_run(trainer, 1);
	assert_contains(rf_loader_stats(trainer->loader)->verdict, "only one batch");
	assert_in_range(trainer->stats->wait_median_ns, trainer->stats->wait_ns * 93 / 100,
			trainer->stats->wait_ns * 107 / 100);
	rf_close(trainer->loader);
}

static void quantiles_are_within_seven_percent(void **state)
{
	for (uint64_t scale = 1; scale < 3600 * SECOND / 1000; scale = scale * 3 + 1) {
		struct waits waits = { 0 };

		for (uint64_t i = 1; i <= 1000; i++)
			waits_add(&waits, i * scale);
		assert_in_range(waits_quantile(&waits, 0.5), 465 * scale, 535 * scale);
		assert_in_range(waits_quantile(&waits, 0.99), 920 * scale, 1060 * scale);
		waits_add(&waits, UINT64_MAX);
		assert_true(waits_quantile(&waits, 1) > 3600 * SECOND);
	}
}

TEST_MAIN(TEST(by_the_trainer), TEST(by_storage), TEST(by_storage_when_reads_are_direct),
	  TEST_WITH(by_decoding, "in workers", ""), TEST_WITH(by_decoding, "inline", "workers=0"),
	  TEST(by_the_memory_budget), TEST(by_memory_pressure), TEST(by_the_speed_of_memory),
	  TEST_WITH(by_a_cpu_quota, "sized to it", ""),
	  TEST_WITH(by_a_cpu_quota, "throttled", "workers=4"), TEST(by_a_shared_server),
	  TEST(bench_ends_in_it), TEST(there_is_none_before_the_second_batch),
	  TEST(quantiles_are_within_seven_percent))
