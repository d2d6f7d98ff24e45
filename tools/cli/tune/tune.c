#include "cli/tune/tune.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/os/host.h"

static struct tuning tuning = { .budget = 60 * SECOND, .most_steps = UINT64_MAX };
static bool as_json;

static void die_of(int number)
{
	sigaction(number, &(struct sigaction){ .sa_handler = SIG_DFL }, NULL);
	raise(number);
}

/* timeout(1) signals both us and our group, so only a later signal means impatience. */
static void note_signal(int number)
{
	static uint64_t first_at;

	if (!tune_stop_signal)
		first_at = now_ns();
	else if (now_ns() - first_at > SECOND)
		die_of(number);
	tune_stop_signal = number;
}

/* One that a shell had us ignore stays ignored. */
static void stop_on(int signal)
{
	struct sigaction action = { .sa_handler = note_signal, .sa_flags = SA_RESTART };
	struct sigaction inherited;

	if (sigaction(signal, NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN)
		sigaction(signal, &action, NULL);
}

static int run_tune(const struct invocation *invocation)
{
	const struct rf_options *options = &invocation->options;
	struct host host;
	int err;

	if (options->submit || options->trace || options->metrics)
		return report_misuse("tune opens many loaders, and takes no --submit, --trace or "
				     "--metrics");
	host_init(&host, "/proc");
	tuning.invocation = invocation;
	tuning.cpus = MAX(host_cpus(&host) / host_local_ranks(), 1);
	stop_on(SIGINT);
	stop_on(SIGTERM);
	err = tune_search(&tuning);
	if (err == 0 && !tune_stop_signal)
		progress_bar_update(&tuning.bar, tuning.bar.total);
	progress_bar_end(&tuning.bar);
	free(take(tuning.place));
	if (err < 0)
		return report_failure();
	(as_json ? tune_print_json : tune_print_plain)(&tuning);
	/* Dying of the signal tells a calling script to stop too. */
	if (tune_stop_signal) {
		fflush(stdout);
		die_of(tune_stop_signal);
	}
	return EXIT_SUCCESS;
}

const struct command command_tune = {
	.name = "tune",
	.operands = "SOURCE...",
	.summary = "Try engines, workers, threads and queue depths, and say which to use",
	.flags =
		(const struct flag[]){
			{ "seconds", FLAG_SECONDS, &tuning.budget,
			  "the time for all trials (default: 60)" },
			{ "steps", FLAG_NUMBER, &tuning.most_steps,
			  "end each trial after about this many batches" },
			{ "json", FLAG_SWITCH, &as_json, "print one JSON object" },
			{ 0 },
		},
	.takes_options = true,
	.run = run_tune,
};
