/* The rules are tried on given figures. Real loaders then show that the figures reach them. */
#include "base/os/host.h"
#include "client/loader.h"
#include "support/flaky_mount.h"
#include "support/own_cgroup.h"
#include "support/sharing.h"

/* The result is small, since on a busy machine making large slots can outweigh any op. */
#define HEAVY_OPS "image=resize(1024),rand_augment,resize(8)"
#define MS MILLISECOND

/* One second of a loader's life. Unless it says otherwise, half of that is spent waiting. */
struct scenario {
	const char *bound, *words;
	struct tally gained;
	struct stats_page_server server;
	enum stats_page_role role;
	uint64_t workers, threads; /* 2 and 1 by default, on 8 CPUs */
	bool is_inline, has_no_batch;
};

#define DECODING { .read_ns = 100 * MS, .decode_ns = 900 * MS }
#define READING { .read_ns = 900 * MS, .decode_ns = 100 * MS }
#define CUT_TO(depth) .prefetch = (depth), .wanted_prefetch = 8, .memory_budget = 4 * MIB

static const struct scenario scenarios[] = {
	{ "trainer", "the trainer: it waits for batches 9.9%", { .wait_ns = 99 * MS } },
	{ "decoding", "", { .wait_ns = 101 * MS, .decode_ns = SECOND } },
	{ "trainer", "the slowest trainer", { .wait_ns = MS }, .role = ROLE_SHARER },
	{ "trainer", "the trainer", { .wait_ns = MS }, .role = ROLE_CONSUMER },
	{ "trainer", "", { .wait_ns = MS }, { CUT_TO(1), .quota_millicpus = 1000 } },
	{ "server", "waits 50% of the time, so run ringfeed top", DECODING, .role = ROLE_CONSUMER },

	{ "storage", "reads take 90%", READING },
	{ "storage", "reads take 51%", { .read_ns = 510 * MS, .collate_ns = 490 * MS } },
	{ "storage", "reads take 60%", { .read_ns = SECOND, .copy_ns = 400 * MS } },
	{ "storage", "reads take 100%", { .read_ns = SECOND, .asleep_ns = 490 * MS } },
	{ "storage", "51% of their time waiting", { .read_ns = SECOND, .asleep_ns = 510 * MS } },

	{ "decoding", "take 90% of the workers' time, so raise workers", DECODING },
	{ "decoding", "take 51%", { .read_ns = 490 * MS, .collate_ns = 510 * MS } },
	{ "decoding", "more CPUs", DECODING, .workers = 8 },
	{ "decoding", "more CPUs", DECODING, .threads = 4 },
	{ "decoding", "raise workers", DECODING, .threads = 8, .is_inline = true },

	{ "memory", "cached records takes 60%", { .read_ns = SECOND, .copy_ns = 600 * MS } },
	{ "memory", "takes 60%", { .plan_ns = 3 * MS, .slot_ns = 3 * MS, .decode_ns = 4 * MS } },
	{ "memory", "the 4 MiB budget cuts prefetch from 8 to 2", DECODING, { CUT_TO(2) } },
	{ "decoding", "", DECODING, { CUT_TO(3) } },
	{ "decoding", "", DECODING, { .prefetch = 1, .wanted_prefetch = 1 } },
	{ "memory",
	  "only 9 MiB of a 160 MiB limit is free, which cuts prefetch from 8 to 1",
	  DECODING,
	  { CUT_TO(1), .is_under_pressure = true, .memory_room = 9 * MIB,
	    .memory_limit = 160 * MIB } },
	{ "memory", "trainers hold all", { .starved_ns = 251 * MS }, .role = ROLE_SHARER },
	{ "decoding", "", { .starved_ns = 249 * MS, .decode_ns = SECOND }, .role = ROLE_SHARER },

	{ "cpu_quota", "allows 1.5 of 8 CPUs", DECODING, { .quota_millicpus = 1500 } },
	{ "cpu_quota", "allows 4 of 8", DECODING, { .quota_millicpus = 4000 }, .threads = 2 },
	{ "decoding", "raise workers", DECODING, { .quota_millicpus = 4000 } },
	{ "decoding", "more CPUs", DECODING, { .quota_millicpus = 8000 }, .workers = 8 },
	{ "storage", "", READING, { .quota_millicpus = 1000 } },
	{ "cpu_quota",
	  "throttled in 11%",
	  { .read_ns = SECOND, .cpu_periods = 100, .throttled_periods = 11 },
	  { .quota_millicpus = 4000 } },
	{ "storage",
	  "",
	  { .read_ns = SECOND, .cpu_periods = 100, .throttled_periods = 9 },
	  { .quota_millicpus = 4000 } },

	{ "network",
	  "comes at 3 MiB/s with 2 retries",
	  { .read_ns = SECOND, .network_ns = 510 * MS, .fetched_bytes = 3 * MIB, .retries = 2 } },
	{ "storage", "", { .read_ns = SECOND, .network_ns = 490 * MS, .retries = 2 } },
	{ "decoding", "", { .read_ns = 4 * MS, .network_ns = 4 * MS, .decode_ns = 6 * MS } },
	{ "network", "with 1 retries", { .retries = 1 }, .has_no_batch = true },
	{ "unknown", "No batch has come lately", .has_no_batch = true },
};

static struct verdict judge(const struct scenario *scenario, uint64_t earlier)
{
	struct stats_page page = { .server = scenario->server };
	union {
		struct tally tally;
		uint64_t totals[sizeof(struct tally) / sizeof(uint64_t)];
	} since, until = { scenario->gained };

	page.server.cpus = 8;
	page.trainer.role = scenario->role;
	page.trainer.workers = scenario->is_inline ? 0 : scenario->workers ?: 2;
	page.trainer.threads = scenario->threads ?: 1;
	until.tally.at_ns = SECOND;
	until.tally.wait_ns = until.tally.wait_ns ?: SECOND / 2;
	until.tally.batches = !scenario->has_no_batch;
	for (size_t i = 0; i < ARRAY_SIZE(since.totals); i++) {
		since.totals[i] = earlier;
		until.totals[i] += earlier;
	}
	return verdict_between(&page, &since.tally, &until.tally);
}

static void figures_decide_it_whatever_came_before_them(void **state)
{
	for (size_t i = 0; i < 2 * ARRAY_SIZE(scenarios); i++) {
		const struct scenario *scenario = &scenarios[i / 2];
		struct verdict verdict = judge(scenario, i % 2 ? 1000 * SECOND : 2);

		if (!same_text(bound_name(verdict.bound), scenario->bound) ||
		    !strstr(verdict.sentence, scenario->words))
			fail_test("scenario %zu should give %s and \"%s\", not: %s", i / 2,
				  scenario->bound, scenario->words, verdict.sentence);
	}
}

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

static void take_batches(struct rf_loader *loader, uint64_t count)
{
	while (rf_loader_stats(loader)->batches < count) {
		struct rf_batch *batch;
		int result = rf_next(loader, &batch);

		assert_ok(result);
		rf_batch_release(result ? batch : NULL);
	}
}

/* The trainer does nothing but wait, for many more batches than are made ahead. */
static void assert_bound(struct rf_loader *loader, const char *bound, const char *words)
{
	const struct rf_stats *stats;

	take_batches(loader, 50);
	stats = rf_loader_stats(loader);
	assert_contains(stats->verdict, words);
	assert_string_equal(stats->bound, bound);
	rf_close(loader);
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

static void by_storage(void **state)
{
	struct records small = { .count = 100, .least = 100 };

	need_no_quota();
	write_records(&small, "a");
	in_child {
		struct flaky_mount *mount = flaky_mount_start(small.path);
		struct rf_loader *loader = open_on(mount->path, "workers=1 prefetch=1");

		mount->read_delay_ms = 20;
		assert_bound(loader, "storage", "faster disk");
		flaky_mount_stop(mount);
	}
}

/* Which of the two is quicker than the rest of the work depends on the machine. */
static void only_cached_reads_count_as_copying(void **state)
{
	bool is_cached = same_text(*state, "auto");
	const struct tally *tally;
	struct rf_loader *loader;

	if (!is_cached)
		need_engine(*state);
	write_records(&records, "a");
	loader = open_on(records.path, text("batch_size=32 engine=%s", (char *)*state));
	take_batches(loader, 5);
	tally = &loader->reporter.stats_page->trainer.latest;
	assert_true(tally->read_ns > 0);
	assert_int_equal(tally->copy_ns, is_cached ? tally->read_ns : 0);
	rf_close(loader);
}

static void by_decoding(void **state)
{
	need_no_quota();
	assert_bound(
		open_on(write_pictures(), text("batch_size=4 " HEAVY_OPS " %s", (char *)*state)),
		"decoding", "do less for each sample");
}

/* It holds one batch, so none is made ahead. */
static void by_the_memory_budget(void **state)
{
	write_records(&records, "a");
	assert_bound(open_on(records.path, "batch_size=40 workers=2 memory=4M"), "memory",
		     "the 4 MiB budget cuts prefetch from");
}

/* Half of the limit holds two batches, or three if the room is read while one is being filled. */
static void by_memory_pressure(void **state)
{
	struct cgroup *cgroup = own_cgroup_make("memory");

	write_records(&records, "a");
	own_cgroup_limit_memory(cgroup, 160 * MIB);
	in_child {
		own_cgroup_enter(cgroup);
		assert_bound(open_on(records.path, "batch_size=300 workers=3 memory=1G prefetch=8"),
			     "memory", "of a 160 MiB limit is free");
	}
	own_cgroup_remove(cgroup);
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
		assert_bound(open_on(path, text("batch_size=4 " HEAVY_OPS " %s", (char *)*state)),
			     "cpu_quota", "the cgroup allows 1 of");
	}
	own_cgroup_remove(cgroup);
}

static void by_a_shared_server(void **state)
{
	struct rf_loader *loader;
	pid_t broker = share_start(&(struct records){ .path = write_pictures() },
				   "batch_size=4 workers=1 " HEAVY_OPS);

	assert_ok(rf_connect(share_socket(), NULL, &loader));
	assert_bound(loader, "server", "ringfeed top");
	share_stop(broker);
}

/* Each step is ten thousand times what a batch takes. */
static void by_the_trainer_at_the_end_of_bench(void **state)
{
	const char *out, *last;

	write_records(&(struct records){ .count = 10, .least = 100 }, "a");
	out = ringfeed("bench a.rec --steps 3 --step-time 0.7").out;
	assert_contains(out, "\nBound by the trainer");
	last = strstr(out, "\nBound by the trainer");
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

TEST_MAIN(TEST(figures_decide_it_whatever_came_before_them), TEST(by_storage),
	  TEST_WITH(only_cached_reads_count_as_copying, "cached", "auto"),
	  TEST_WITH(only_cached_reads_count_as_copying, "direct", "direct"),
	  TEST_WITH(by_decoding, "in workers", "workers=2"),
	  TEST_WITH(by_decoding, "inline", "workers=0"), TEST(by_the_memory_budget),
	  TEST(by_memory_pressure), TEST_WITH(by_a_cpu_quota, "sized to it", ""),
	  TEST_WITH(by_a_cpu_quota, "throttled", "workers=4"), TEST(by_a_shared_server),
	  TEST(by_the_trainer_at_the_end_of_bench), TEST(there_is_none_before_the_second_batch),
	  TEST(quantiles_are_within_seven_percent))
