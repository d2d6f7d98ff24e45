#include <fcntl.h>
#include <sys/socket.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/os/locate.h"
#include "client/fork_guard.h"
#include "client/loader.h"
#include "report/metrics.h"
#include "report/outlet.h"
#include "wire/opening.h"

static void flush_trace(struct reporter *reporter, uint64_t now)
{
	if (trace_flush(&reporter->trace, now) < 0)
		log_line(&reporter->log, RF_LOG_WARNING, "%s", rf_last_error());
}

static void log_and_trace(void *context, enum rf_log_level level, const char *line)
{
	struct reporter *reporter = context;

	if (reporter->trace.fd >= 0 && level <= RF_LOG_WARNING) {
		trace_note(&reporter->trace, line);
		flush_trace(reporter, NEVER);
	}
	log_line(&reporter->log, level, "%s", line);
}

int reporter_open(struct rf_loader *loader, const char *source)
{
	struct reporter *reporter = &loader->reporter;
	struct stats_page_trainer *trainer;
	char shown[sizeof(trainer->source)];
	scoped_free char *whole = strdup(source);

	if (whole)
		text_hide_secrets(whole);
	snprintf(shown, sizeof(shown), "%s", whole ?: "");
	*reporter = (struct reporter){ .trace.fd = -1, .exporter.pidfd = -1, .log = loader->log };
	channel_init(&reporter->to_exporter, -1);
	if (loader->options.trace)
		loader->log = (struct logger){ log_and_trace, reporter };
	reporter->stats_page_fd = stats_page_create(&reporter->stats_page);
	if (reporter->stats_page_fd < 0)
		return reporter->stats_page_fd;
	descriptor_keep_from_children(reporter->stats_page_fd);
	trainer = &reporter->stats_page->trainer;
	trainer->pid = getpid();
	snprintf(trainer->source, sizeof(trainer->source), "%s", shown);
	return 0;
}

static void publish_place(struct rf_loader *loader)
{
	struct stats_page_trainer *trainer = &loader->reporter.stats_page->trainer;
	const struct rf_stats *stats = &loader->stats;

	trainer->epoch = loader->next.epoch;
	trainer->step = loader->next.step;
	trainer->steps = loader->next_steps;
	trainer->workers = stats->workers;
	trainer->threads = stats->threads;
	trainer->worker_restarts = stats->worker_restarts;
	trainer->server_restarts = stats->server_restarts;
	strncpy(trainer->engine, stats->engine, sizeof(trainer->engine) - 1);
}

/* The trainer may be busy or stuck, and the server may not block, so a third writes it. */
static int start_exporter(struct reporter *reporter, const char *path)
{
	char executable[PATH_MAX];
	struct channel *channel = &reporter->to_exporter;
	int socket = locate_server(executable)
			     ?: server_spawn(executable, EXPORTER_SUBCOMMAND, &reporter->exporter);
	int stats_page, err;

	if (socket < 0)
		return socket;
	descriptor_keep_from_children(socket);
	channel_init(channel, socket);
	stats_page = fcntl(reporter->stats_page_fd, F_DUPFD_CLOEXEC, 0);
	if (stats_page < 0)
		return fail_errno("cannot keep %s current", path);
	channel_queue(channel, (struct outgoing){ MESSAGE_STATS_PAGE, path, strlen(path) + 1,
						  .fd = &stats_page });
	err = channel_flush(channel);
	return err < 0 ? fail(EIO, "cannot keep %s current: %s", path, strerror(-err)) : 0;
}

int reporter_open_files(struct rf_loader *loader)
{
	const struct rf_options *options = &loader->options;
	struct reporter *reporter = &loader->reporter;
	struct stats_page_trainer *trainer = &reporter->stats_page->trainer;
	char path[PATH_MAX];
	int err = 0;

	trainer->rank = loader->stats.rank;
	trainer->world_size = loader->stats.world_size;
	publish_place(loader);
	if (options->trace) {
		err = outlet_choose(path, options->trace, trainer->rank, trainer->world_size,
				    TRACE_SIGNATURE);
		if (err < 0 ||
		    (err = trace_open(&reporter->trace, path, trainer->source, trainer->rank)) < 0)
			return fail_within(err, "trace");
	}
	if (options->metrics) {
		err = outlet_choose(path, options->metrics, trainer->rank, trainer->world_size,
				    METRICS_SIGNATURE);
		if (err < 0 || (err = metrics_write(path, reporter->stats_page, true)) < 0 ||
		    (err = start_exporter(reporter, path)) < 0)
			return fail_within(err, "metrics");
	}
	return 0;
}

void reporter_begin_wait(struct reporter *reporter, uint64_t now)
{
	reporter->stats_page->trainer.waiting_since = now;
}

void reporter_end_wait(struct rf_loader *loader, uint64_t now)
{
	struct reporter *reporter = &loader->reporter;
	struct stats_page_trainer *trainer = &reporter->stats_page->trainer;
	uint64_t began = trainer->waiting_since;

	trainer->waiting_since = 0;
	loader->stats.wait_ns += now - began;
	reporter->unfinished_wait += now - began;
	trainer->latest.wait_ns = loader->stats.wait_ns;
	trainer->latest.at_ns = now;
	if (reporter->trace.fd >= 0) {
		trace_wait(&reporter->trace, began, now);
		flush_trace(reporter, now);
	}
}

void reporter_count_batch(struct rf_loader *loader, const struct wire_ready *ready, uint64_t now)
{
	struct reporter *reporter = &loader->reporter;
	struct stats_page_trainer *trainer = &reporter->stats_page->trainer;
	const struct rf_stats *stats = &loader->stats;
	bool was_cached = ready->work.engine == RF_ENGINE_MMAP &&
			  loader->options.engine == RF_ENGINE_AUTO;

	trainer->latest = (struct tally){
		now,
		stats->batches,
		stats->samples,
		stats->bytes,
		stats->skipped,
		stats->wait_ns,
		stats->plan_ns,
		stats->slot_ns,
		stats->read_ns,
		stats->collate_ns,
		stats->decode_ns,
		trainer->latest.copy_ns +
			(was_cached ? ready->work.read_ns - ready->work.asleep_ns : 0),
		trainer->latest.asleep_ns + ready->work.asleep_ns,
		stats->network_ns,
	};
	if (stats->batches == 1)
		trainer->first = stats_page_tally(reporter->stats_page, now);
	waits_add(&trainer->waits, reporter->unfinished_wait);
	reporter->unfinished_wait = 0;
	publish_place(loader);
	if (reporter->trace.fd >= 0)
		trace_batch(&reporter->trace, ready);
}

void reporter_conclude(struct rf_loader *loader)
{
	struct reporter *reporter = &loader->reporter;
	const struct remote_figures *network = &reporter->stats_page->server.network;
	struct rf_stats *stats = &loader->stats;

	stats->fetched_bytes = network->bytes;
	stats->requests = network->requests;
	stats->retries = network->retries;
	stats->cache_hits = network->hits;
	stats->cache_misses = network->misses;
	reporter->verdict = verdict_so_far(reporter->stats_page);
	stats->wait_median_ns = waits_quantile(&reporter->stats_page->trainer.waits, 0.5);
	stats->wait_p99_ns = waits_quantile(&reporter->stats_page->trainer.waits, 0.99);
	stats->bound = bound_name(reporter->verdict.bound);
	stats->verdict = reporter->verdict.sentence;
}

void reporter_finish(struct reporter *reporter)
{
	if (reporter->to_exporter.fd >= 0)
		shutdown(reporter->to_exporter.fd, SHUT_WR);
	trace_close(&reporter->trace);
}

void reporter_close(struct reporter *reporter, uint64_t deadline)
{
	server_reap(&reporter->exporter, deadline);
	descriptor_close(&reporter->to_exporter.fd);
	channel_close(&reporter->to_exporter);
	descriptor_close(&reporter->stats_page_fd);
	stats_page_unmap(take(reporter->stats_page));
}
