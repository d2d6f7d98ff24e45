/* ringfeed's turns: a shuffling loader on its defaults, but for a few settings. */
#include <err.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "bench.h"

int must(int result)
{
	if (result < 0)
		errx(1, "%s", rf_last_error());
	return result;
}

struct rf_options options_with(const char *const *settings)
{
	struct rf_options options;

	rf_options_init(&options);
	options.shuffle = true;
	for (; *settings; settings++) {
		const char *equals = strchr(*settings, '=');
		char name[32];

		snprintf(name, sizeof(name), "%.*s", (int)(equals - *settings), *settings);
		must(rf_options_set(&options, name, equals + 1));
	}
	return options;
}

double time_first_batch(const char *source, struct rf_options options, struct rf_loader **loader)
{
	struct rf_batch *batch = NULL;
	uint64_t began, spent;

	/* The kernel makes new probes wait while it takes the last loader's away. */
	usleep(500 * 1000);
	began = now_ns();
	must(rf_open(source, &options, loader));
	must(rf_next(*loader, &batch));
	spent = now_ns() - began;
	rf_batch_release(batch);
	return 1000 * to_seconds(spent);
}

static struct rf_loader *open_loader(const struct records *records, const char *setting)
{
	struct rf_options options = OPTIONS(setting);
	struct rf_loader *loader;

	options.batch_size = records->batch_size;
	options.seed = now_ns();
	options.workers = bench_cpus();
	if (rf_open(records->path.text, &options, &loader) < 0) {
		warnx("%s: %s", setting, rf_last_error());
		return NULL;
	}
	return loader;
}

/* Takes batches until it has `samples` or `seconds` have passed. Returns the rate. */
static double drain(struct rf_loader *loader, uint64_t samples, double seconds)
{
	uint64_t began = now_ns();
	uint64_t taken = 0;

	while (taken < samples && to_seconds(now_ns() - began) < seconds) {
		struct rf_batch *batch;

		if (must(rf_next(loader, &batch))) {
			taken += rf_batch_size(batch);
			rf_batch_release(batch);
		}
	}
	return (double)taken / to_seconds(now_ns() - began);
}

/* One epoch from a cold cache, the making of slots included. */
double run_uncached(const struct records *records, const struct contender *contender)
{
	struct rf_loader *loader = open_loader(records, contender->setting);
	double rate;

	if (!loader)
		return 0;
	rate = drain(loader, records->count, 60);
	rf_close(loader);
	return rate;
}

/* Like the baseline, it is timed with the file mapped in, which takes a worker a few epochs. */
double run_cached(const struct records *records, const struct contender *contender)
{
	struct rf_loader *loader = open_loader(records, contender->setting);
	double rate;

	if (!loader)
		return 0;
	drain(loader, 3 * records->count, 1.5);
	rate = drain(loader, UINT64_MAX, CACHED_SECONDS);
	rf_close(loader);
	return rate;
}
