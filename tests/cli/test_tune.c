/* The command runs for real, bounded by steps. Its judgement is tested on rates that are known. */
#include <signal.h>
#include <sys/wait.h>

#include "support/json_value.h"
#include "support/trainer.h"

#include "cli/tune/search.c" /* NOLINT(bugprone-suspicious-include) */

#define BY_STEPS "--seconds 100000 --steps 2"

static const char *tune(const char *arguments)
{
	struct outcome outcome = ringfeed("tune %s", arguments);

	if (outcome.status)
		fail_test("tune ended with %d: %s", outcome.status, outcome.err);
	return outcome.out;
}

static void write_small_dataset(uint64_t count)
{
	write_records(&(struct records){ .count = count, .least = 100 }, "a");
}

static void engines_are_tried_on_one_sample_and_fixed_options_kept(void **state)
{
	const char *report;

	write_small_dataset(1);
	report = tune("a.rec --record-header image --workers 1 --queue-depth 7 --json " BY_STEPS);
	assert_string_equal(value_at(report, "/rounds"), "6");
	assert_string_equal(value_at(report, "/warmed_whole_epoch"), "true");
	assert_contains(value_at(report, "/flags"), "--workers 1 --queue-depth 7");
	assert_string_equal(value_at(report, "/candidates/3/ran/engine"), "pread");
	assert_string_equal(value_at(report, "/candidates/4/ran/engine"), "mmap");
	assert_int_equal(count_occurrences(report, "\"trials\""), 5);
	assert_int_equal(count_occurrences(report, "\"workers\": 1, \"threads\": \"auto\", "
						   "\"queue_depth\": 7"),
			 6);
}

static void refused_engines_are_skipped_with_the_reason(void **state)
{
	struct outcome outcome;

	write_small_dataset(20);
	in_child {
		block_io_uring();
		outcome = ringfeed("tune a.rec --workers 0 " BY_STEPS);
		assert_int_equal(outcome.status, 0);
		assert_contains(outcome.err, "trying engines");
		assert_contains(outcome.out, "Skipped --engine uring --workers 0: engine=uring");
		assert_contains(outcome.out, "Skipped --engine direct");
		assert_int_equal(count_occurrences(outcome.out, " skipped\n"), 2);
		assert_contains(outcome.out, "\nUse --");
		outcome = ringfeed("tune a.rec --engine uring " BY_STEPS);
		assert_int_equal(outcome.status, 1);
		assert_contains(outcome.err, "io_uring is blocked");
	}
}

static void threads_are_tried_on_images(void **state)
{
	static const char image[] = "P6 2 2 255 abcdefghijkl";
	const char *report;

	write_text("images/cat/1.ppm", image);
	report = tune("images --image resize(4) --workers 0 --engine pread --queue-depth 1 "
		      "--json " BY_STEPS);
	assert_string_equal(value_at(report, "/candidates/1/ran/threads"), "2");
}

static void fixing_everything_leaves_nothing_to_vary(void **state)
{
	write_small_dataset(20);
	assert_contains(tune("a.rec --workers 1 --engine mmap " BY_STEPS),
			"nothing else to try.\nUse --engine mmap --workers 1\n");
}

static void without_time_the_defaults_stand(void **state)
{
	const char *report;

	write_small_dataset(20);
	report = tune("a.rec --seconds 1e-12 --json");
	assert_string_equal(value_at(report, "/outcome"), "unfinished");
	assert_string_equal(value_at(report, "/flags"), "");
	assert_string_equal(value_at(report, "/candidates/1/samples_per_s"), "null");
	assert_contains(tune("a.rec --seconds 1e-12"), "raise --seconds.\nUse the defaults.\n");
}

static void bad_sources_and_options_fail_in_one_line(void **state)
{
	struct outcome outcome = ringfeed("tune absent.rec");

	assert_int_equal(outcome.status, 1);
	assert_contains(outcome.err, "absent.rec: No such file");
	assert_int_equal(count_occurrences(outcome.err, "\n"), 1);
	assert_int_equal(ringfeed("tune").status, 2);
	assert_int_equal(ringfeed("tune absent.rec --trace t.json").status, 2);
}

/* Each trial takes three batches, so only one that reads on from the others gets this far. */
static void each_trial_reads_on_from_the_last(void **state)
{
	struct records records = { .count = 100, .least = 12 };
	struct outcome outcome;

	write_records(&records, "a");
	overwrite(records.path, records.offsets[20], "XXXX", 4);
	outcome = ringfeed("tune a.rec --workers 0 " BY_STEPS);
	assert_contains(outcome.err, "trying engines");
	assert_contains(outcome.err, "record 20");
	assert_string_equal(outcome.out, "");
	assert_int_equal(outcome.status, 1);
}

static void an_interrupt_prints_what_is_known(void **state)
{
	const char *report;
	int status;
	pid_t pid;

	write_small_dataset(20);
	write_text("progress", "");
	pid = child_fork();
	if (pid == 0) {
		signal(SIGINT, SIG_DFL);
		require(freopen(scratch("report"), "w", stdout) &&
			freopen(scratch("progress"), "w", stderr));
		execl(built("ringfeed"), "ringfeed", "tune", scratch("a.rec"), "--seconds=100000",
		      "--json", NULL);
		_exit(127);
	}
	await(strstr(read_text(scratch("progress")), "trying engines"));
	require(kill(pid, SIGINT) == 0 && waitpid(pid, &status, 0) == pid);
	assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGINT);
	report = read_text(scratch("report"));
	assert_string_equal(value_at(report, "/interrupted"), "true");
	assert_string_equal(value_at(report, "/outcome"), "unfinished");
	assert_string_equal(value_at(report, "/flags"), "");
}

/* The search's trials, on a machine whose rate is a function of the setting and the trial. */
static double (*model)(const struct setting *ran, unsigned trial);
static unsigned trials_run;

void tune_announce(const struct tuning *tuning, const char *stage)
{
}

int tune_measure(struct tuning *tuning, struct candidate *candidate, uint64_t length)
{
	struct setting *ran = &candidate->ran;

	*ran = candidate->setting;
	ran->engine = ran->engine == RF_ENGINE_AUTO ? RF_ENGINE_URING : ran->engine;
	ran->workers = ran->workers == RF_AUTO ? 8 : ran->workers;
	ran->threads = 1;
	candidate->rate = model(ran, trials_run++);
	candidate->trials++;
	return candidate->rate < 0 ? (int)candidate->rate : 0;
}

int tune_warm_up(struct tuning *tuning, struct candidate *defaults, uint64_t length)
{
	tuning->began = now_ns();
	return tune_measure(tuning, defaults, length);
}

static const struct tuning *search(double (*rate)(const struct setting *ran, unsigned trial))
{
	static struct invocation invocation;
	static struct tuning tuning;

	rf_options_init(&invocation.options);
	tuning = (struct tuning){ &invocation, .cpus = 8, .budget = 100000 * SECOND };
	model = rate;
	trials_run = 0;
	assert_ok(tune_search(&tuning));
	return &tuning;
}

/* Within 20% of 1, and unrelated from one trial to the next. */
static double noise(unsigned trial)
{
	uint64_t bits = (trial + 1) * 0x9e3779b97f4a7c15;

	bits = (bits ^ bits >> 31) * 0x9e3779b97f4a7c15;
	return 0.8 + 0.4 * (double)(bits >> 54) / 1024;
}

static double three_options_matter(const struct setting *ran, unsigned trial)
{
	return noise(trial) * (ran->engine == RF_ENGINE_DIRECT ? 2 : 1) *
	       (ran->workers == 16 ? 2 : 1) * (ran->queue_depth == 256 ? 3 : 1);
}

static void real_gains_are_combined_despite_noise(void **state)
{
	const struct tuning *tuning = search(three_options_matter);

	assert_int_equal(tuning->outcome, TUNE_FOUND_FASTER);
	assert_true(is_same_setting(&tuning->advised->setting,
				    &(struct setting){ RF_ENGINE_DIRECT, 16, RF_AUTO, 256 }));
}

static double only_noise(const struct setting *ran, unsigned trial)
{
	return noise(trial);
}

static double cache_warms(const struct setting *ran, unsigned trial)
{
	return trial ? 1.1 * cache_warms(ran, trial - 1) : 1;
}

static double one_trial_is_lucky(const struct setting *ran, unsigned trial)
{
	return trial == 3 ? 10 : 1;
}

static double gain_is_slight(const struct setting *ran, unsigned trial)
{
	return ran->workers == 4 ? 1.03 : 1;
}

static void apparent_gains_leave_the_defaults(void **state)
{
	double (*const models[])(const struct setting *, unsigned) = { only_noise, cache_warms,
								       one_trial_is_lucky,
								       gain_is_slight };

	for (size_t i = 0; i < ARRAY_SIZE(models); i++) {
		const struct tuning *tuning = search(models[i]);

		assert_int_equal(tuning->outcome, TUNE_NONE_FASTER);
		assert_ptr_equal(tuning->advised, tuning->candidates);
	}
}

static double winner_fails_later(const struct setting *ran, unsigned trial)
{
	if (ran->engine == RF_ENGINE_DIRECT && trial > 30) {
		error_set("no room");
		return -ENOMEM;
	}
	return ran->engine == RF_ENGINE_DIRECT ? 2 : 1;
}

static void a_finalist_that_fails_is_not_advised(void **state)
{
	const struct tuning *tuning = search(winner_fails_later);

	assert_string_equal(tuning->candidates[2].failure, "no room");
	assert_ptr_equal(tuning->advised, tuning->candidates);
}

TEST_MAIN(TEST(engines_are_tried_on_one_sample_and_fixed_options_kept),
	  TEST(refused_engines_are_skipped_with_the_reason), TEST(threads_are_tried_on_images),
	  TEST(fixing_everything_leaves_nothing_to_vary), TEST(without_time_the_defaults_stand),
	  TEST(bad_sources_and_options_fail_in_one_line), TEST(each_trial_reads_on_from_the_last),
	  TEST(an_interrupt_prints_what_is_known), TEST(real_gains_are_combined_despite_noise),
	  TEST(apparent_gains_leave_the_defaults), TEST(a_finalist_that_fails_is_not_advised))
