#include "cli/scanning.h"

#include "base/clock.h"

/* Most scans are over before a bar would be worth drawing. */
#define QUIET_TIME (300 * MILLISECOND)

static void show_progress(void *context, const char *path, uint64_t done, uint64_t total)
{
	struct scanning *scanning = context;

	if (total < MIB || now_ns() - scanning->began < QUIET_TIME)
		return;
	if (!scanning->bar.total) {
		scanning->bar = progress_bar_start("MiB", total / MIB);
		scanning->bar.began = scanning->began;
	}
	progress_bar_update(&scanning->bar, done / MIB);
}

static void log_below_bar(void *context, enum rf_log_level level, const char *message)
{
	struct scanning *scanning = context;

	if (level <= RF_LOG_WARNING)
		scanning_end(scanning);
	scanning->opener.options->log(NULL, level, message);
}

void scanning_start(struct scanning *scanning, const struct rf_options *options)
{
	*scanning = (struct scanning){
		{ options, { log_below_bar, scanning }, show_progress, scanning, true },
		.began = now_ns(),
	};
}

void scanning_end(struct scanning *scanning)
{
	progress_bar_end(&scanning->bar);
	scanning->bar.total = 0;
}
