#include "report/metrics.h"

#include <limits.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/utf8.h"
#include "report/verdict.h"

struct sheet {
	FILE *to;
	const struct stats_page *stats_page;
	const char *family;
};

static void print_label_value(FILE *to, const char *text)
{
	for (size_t left = strlen(text), size; left; text += size, left -= size) {
		size = utf8_sequence_size((const uint8_t *)text, left);
		if (*text == '"' || *text == '\\' || *text == '\n')
			fprintf(to, "\\%c", *text == '\n' ? 'n' : *text);
		else if (!utf8_printable_size((const uint8_t *)text, left))
			fputs("\xef\xbf\xbd", to);
		else
			fwrite(text, 1, size, to);
		size = MAX(size, 1);
	}
}

static void begin(struct sheet *sheet, const char *family, const char *type, const char *help)
{
	sheet->family = family;
	fprintf(sheet->to, "# HELP ringfeed_%s %s\n# TYPE ringfeed_%s %s\n", family, help, family,
		type);
}

/* Billionths are printed as integers, so that the trainer's locale cannot change the point. */
static void print_line(const struct sheet *sheet, const char *suffix, const char *label,
		       const char *choice, uint64_t value)
{
	bool is_seconds = strstr(sheet->family, "_seconds") && !same_text(suffix, "_count");

	fprintf(sheet->to, "ringfeed_%s%s{source=\"", sheet->family, suffix);
	print_label_value(sheet->to, sheet->stats_page->trainer.source);
	fprintf(sheet->to, "\",rank=\"%lu\"", sheet->stats_page->trainer.rank);
	/* A shared server's consumers have the same source and rank. */
	if (sheet->stats_page->trainer.role == ROLE_CONSUMER)
		fprintf(sheet->to, ",pid=\"%ld\"", sheet->stats_page->trainer.pid);
	if (label)
		fprintf(sheet->to, ",%s=\"%s\"", label, choice);
	if (is_seconds)
		fprintf(sheet->to, "} %lu.%09lu\n", value / SECOND, value % SECOND);
	else
		fprintf(sheet->to, "} %lu\n", value);
}

static void print_one(struct sheet *sheet, const char *family, const char *help, uint64_t value)
{
	begin(sheet, family, strstr(family, "_total") ? "counter" : "gauge", help);
	print_line(sheet, "", NULL, NULL, value);
}

static void print_times(struct sheet *sheet, const struct tally *tally)
{
	const struct waits *waits = &sheet->stats_page->trainer.waits;

	begin(sheet, "wait_seconds", "summary", "The trainer's waits for a batch.");
	print_line(sheet, "", "quantile", "0.5", waits_quantile(waits, 0.5));
	print_line(sheet, "", "quantile", "0.99", waits_quantile(waits, 0.99));
	print_line(sheet, "_sum", NULL, NULL, tally->wait_ns);
	print_line(sheet, "_count", NULL, NULL, tally->batches);
	begin(sheet, "stage_seconds_total", "counter", "The workers' time, by stage.");
	print_line(sheet, "", "stage", "plan", tally->plan_ns);
	print_line(sheet, "", "stage", "slot", tally->slot_ns);
	print_line(sheet, "", "stage", "read", tally->read_ns);
	print_line(sheet, "", "stage", "collate", tally->collate_ns);
	print_line(sheet, "", "stage", "decode", tally->decode_ns);
}

static void print_server(struct sheet *sheet, const struct stats_page_server *server)
{
	uint64_t stalled = 0;

	for (size_t i = 0; i < server->worker_count; i++)
		stalled += server->workers[i].activity == ACTIVITY_STALLED;
	print_one(sheet, "stalled_workers", "Workers that are making no progress.", stalled);
	print_one(sheet, "prefetch_batches", "Batches that may be made ahead.", server->prefetch);
	print_one(sheet, "memory_budget_bytes", "The budget for batches.", server->memory_budget);
	print_one(sheet, "memory_used_bytes", "What batches take.", server->memory_used);
	print_one(sheet, "memory_free_bytes", "In the cgroup or host.", server->memory_room);
	begin(sheet, "slots", "gauge", "Slots, by state.");
	print_line(sheet, "", "state", "idle", server->idle_slots);
	print_line(sheet, "", "state", "busy", server->busy_slots);
	print_line(sheet, "", "state", "leased", server->leased_slots);
	print_line(sheet, "", "state", "retired", server->retired_slots);
}

static void print_network(struct sheet *sheet, const struct remote_figures *figures,
			  const struct tally *tally)
{
	print_one(sheet, "fetched_bytes_total", "Bytes that came from URLs.", figures->bytes);
	print_one(sheet, "requests_total", "Requests sent.", figures->requests);
	print_one(sheet, "retries_total", "Of those, the ones after a failure.", figures->retries);
	print_one(sheet, "hedges_total", "And those beside a slow one.", figures->hedges);
	print_one(sheet, "cache_hits_total", "Ranges found in the cache.", figures->hits);
	print_one(sheet, "cache_misses_total", "Ranges fetched.", figures->misses);
	print_one(sheet, "uncached_ranges_total", "Of those, the ones that it had no room for.",
		  figures->uncached);
	print_one(sheet, "fetcher_restarts_total", "Fetchers replaced.", figures->restarts);
	print_one(sheet, "network_wait_seconds_total", "The workers' waits for the fetcher.",
		  tally->network_ns);
}

static void print_all(struct sheet *sheet, bool is_up)
{
	const struct stats_page_trainer *trainer = &sheet->stats_page->trainer;
	struct tally tally = stats_page_tally(sheet->stats_page, now_ns());
	enum bound bound = verdict_so_far(sheet->stats_page).bound;

	print_one(sheet, "up", "1 until the loader ends.", is_up);
	print_one(sheet, "batches_total", "Batches delivered.", tally.batches);
	print_one(sheet, "samples_total", "Samples delivered.", tally.samples);
	print_one(sheet, "read_bytes_total", "Bytes of records delivered.", tally.bytes);
	print_one(sheet, "skipped_samples_total", "Damaged samples replaced.", tally.skipped);
	print_one(sheet, "epoch", "The epoch of the next batch.", trainer->epoch);
	print_one(sheet, "step", "The step of the next batch.", trainer->step);
	print_times(sheet, &tally);
	print_one(sheet, "workers", "Worker processes.", trainer->workers);
	print_one(sheet, "worker_restarts_total", "Workers replaced.", trainer->worker_restarts);
	print_one(sheet, "server_restarts_total", "Servers replaced.", trainer->server_restarts);
	if (trainer->role == ROLE_SHARER)
		print_one(sheet, "consumers", "Trainers that are connected.", trainer->consumers);
	if (sheet->stats_page->server.pid)
		print_server(sheet, &sheet->stats_page->server);
	if (sheet->stats_page->server.fetcher_pid)
		print_network(sheet, &sheet->stats_page->server.network, &tally);
	begin(sheet, "bound", "gauge", "1 for what the loader is bound by.");
	for (enum bound each = 0; each < BOUND_COUNT; each++)
		print_line(sheet, "", "by", bound_name(each), each == bound);
}

int metrics_write(const char *path, const struct stats_page *stats_page, bool is_up)
{
	scoped_free struct stats_page *copy = malloc(sizeof(*copy));
	struct sheet sheet = { .stats_page = copy };
	char temporary[PATH_MAX + 64];
	bool is_whole;
	int err;

	if (!copy)
		return fail_no_memory();
	stats_page_copy(copy, stats_page);
	snprintf(temporary, sizeof(temporary), "%s.%d-%lx.tmp", path, getpid(), now_ns());
	sheet.to = fopen(temporary, "wxe");
	if (!sheet.to)
		return fail_errno("cannot write %s", path);
	print_all(&sheet, is_up);
	is_whole = !ferror(sheet.to);
	if (fclose(sheet.to) == 0 && is_whole && rename(temporary, path) == 0)
		return 0;
	err = fail_errno("cannot write %s", path);
	unlink(temporary);
	return err;
}
