#include "base/clock.h"
#include "cli/json.h"
#include "cli/run.h"

static uint64_t duration = 5 * SECOND, step_time;
static bool as_json;

struct measurement {
	double first_batch_s;
	double elapsed_s;
	struct rf_stats start; /* after the first batch, which rates leave out */
	const struct rf_stats *end;
};

struct stage {
	const char *name;
	double seconds;
};

#define GAINED(measurement, member) \
	((double)((measurement)->end->member - (measurement)->start.member))
#define RATE(measurement, member) (GAINED(measurement, member) / (measurement)->elapsed_s)
#define STAGE(measurement, name) { #name, GAINED(measurement, name##_ns) / (double)SECOND }
#define STAGES(m) \
	{ STAGE(m, plan),    STAGE(m, slot),   STAGE(m, read), \
	  STAGE(m, collate), STAGE(m, decode), STAGE(m, wait) }

static int drop_one_batch(struct rf_loader *loader)
{
	struct rf_batch *batch;
	int result;

	while ((result = rf_next(loader, &batch)) == 0)
		;
	if (result > 0 && step_time)
		nanosleep((struct timespec[]){ to_timespec(step_time) }, NULL);
	if (result > 0)
		rf_batch_release(batch);
	return result;
}

static int measure(struct rf_loader *loader, uint64_t opened_at, struct measurement *measurement)
{
	int result = drop_one_batch(loader);
	uint64_t began = now_ns();
	const struct rf_stats *stats = rf_loader_stats(loader);

	*measurement = (struct measurement){ to_seconds(began - opened_at), .start = *stats };
	while (result > 0 && measurement->elapsed_s < to_seconds(duration) &&
	       stats->batches < MAX(run_limits.steps, 2)) {
		result = drop_one_batch(loader);
		measurement->elapsed_s = to_seconds(now_ns() - began);
	}
	measurement->end = rf_loader_stats(loader);
	return result;
}

static void print_json(const struct measurement *measurement)
{
	const struct stage stages[] = STAGES(measurement);
	const struct rf_stats *stats = measurement->end;

	printf("{\"samples_per_s\": %.1f, \"bytes_per_s\": %.0f, \"batches_per_s\": %.1f, "
	       "\"seconds\": %.3f, \"first_batch_s\": %.4f",
	       RATE(measurement, samples), RATE(measurement, bytes), RATE(measurement, batches),
	       measurement->elapsed_s, measurement->first_batch_s);
	printf(", \"engine\": \"%s\", \"engine_reason\": ", stats->engine);
	json_string(stats->engine_reason);
	printf(", \"watch\": \"%s\", \"watch_reason\": ", stats->watch);
	json_string(stats->watch_reason);
	printf(", \"threads\": %lu", stats->threads);
	printf(", \"workers\": %lu, \"prefetch\": %lu, \"memory_budget\": %lu, \"memory_used\": "
	       "%lu",
	       stats->workers, stats->prefetch, stats->memory_budget, stats->memory_used);
	printf(", \"fetched_bytes\": %lu, \"requests\": %lu, \"retries\": %lu",
	       stats->fetched_bytes, stats->requests, stats->retries);
	printf(", \"skipped\": %lu, \"worker_restarts\": %lu, \"server_restarts\": %lu, "
	       "\"stage_seconds\": {",
	       stats->skipped, stats->worker_restarts, stats->server_restarts);
	for (size_t i = 0; i < ARRAY_SIZE(stages); i++)
		printf("%s\"%s\": %.6f", i ? ", " : "", stages[i].name, stages[i].seconds);
	printf("}, \"wait_median_s\": %.9f, \"wait_p99_s\": %.9f, \"bound\": \"%s\", \"verdict\": ",
	       to_seconds(stats->wait_median_ns), to_seconds(stats->wait_p99_ns), stats->bound);
	json_string(stats->verdict);
	printf("}\n");
}

static void print_plain(const struct measurement *measurement)
{
	const struct stage stages[] = STAGES(measurement);
	const struct rf_stats *stats = measurement->end;

	printf("rate     %.0f samples/s, %s/s, over %.1f s\n", RATE(measurement, samples),
	       size_phrase((uint64_t)RATE(measurement, bytes)).text, measurement->elapsed_s);
	printf("start    %.1f ms to the first batch\n", measurement->first_batch_s * 1e3);
	printf("engine   %s: %s\nwatch    %s: %s\n", stats->engine, stats->engine_reason,
	       stats->watch, stats->watch_reason);
	printf("workers  %lu, prefetching %lu batches in %s of a %s budget\n", stats->workers,
	       stats->prefetch, size_phrase(stats->memory_used).text,
	       size_phrase(stats->memory_budget).text);
	if (stats->requests)
		printf("network  %s in %lu requests, of which %lu were retries\n",
		       size_phrase(stats->fetched_bytes).text, stats->requests, stats->retries);
	printf("a batch ");
	for (size_t i = 0; i < ARRAY_SIZE(stages); i++)
		printf("%s %s %.1f us", i ? "," : "", stages[i].name,
		       stages[i].seconds * 1e6 / GAINED(measurement, batches));
	printf("\nwaits    median %.1f us, 99th percentile %.1f us\n%s\n",
	       (double)stats->wait_median_ns / 1e3, (double)stats->wait_p99_ns / 1e3,
	       stats->verdict);
}

static int run_bench(const struct invocation *invocation)
{
	struct measurement measurement;
	uint64_t began = now_ns();
	struct run run;
	int result = run_open(&run, invocation);

	if (result >= 0)
		result = measure(run.loader, began, &measurement);
	if (result > 0)
		(as_json ? print_json : print_plain)(&measurement);
	return run_close(&run, result);
}

const struct command command_bench = {
	.name = "bench",
	.operands = "SOURCE...",
	.summary = "Drain the loader and report its speed and where the time goes",
	.flags =
		(const struct flag[]){
			{ "seconds", FLAG_SECONDS, &duration, "how long to run (default: 5)" },
			{ "step_time", FLAG_SECONDS, &step_time,
			  "hold each batch this long, as a training step would" },
			{ "json", FLAG_SWITCH, &as_json, "print one JSON object" },
			RUN_FLAGS,
			{ 0 },
		},
	.takes_options = true,
	.run = run_bench,
};
