/* The trainer's side of a loader's figures: its stats page, its trace and its metrics file. */
#pragma once

#include "base/log.h"
#include "base/os/spawn.h"
#include "report/trace.h"
#include "report/verdict.h"
#include "wire/channel.h"

struct rf_loader;

struct reporter {
	struct stats_page *stats_page;
	int stats_page_fd;
	uint64_t unfinished_wait; /* in calls that ended without the batch */
	struct verdict verdict;
	struct trace trace;
	struct server_process exporter; /* which keeps the metrics file current */
	struct channel to_exporter;
	struct logger log; /* the caller's */
};

/* It needs closing even on failure. Afterwards the loader's log also goes to its trace. */
int reporter_open(struct rf_loader *loader, const char *source);

/* Once the loader is open, so that a bad source leaves no file. */
int reporter_open_files(struct rf_loader *loader);

void reporter_begin_wait(struct reporter *reporter, uint64_t now);
void reporter_end_wait(struct rf_loader *loader, uint64_t now);
void reporter_count_batch(struct rf_loader *loader, const struct wire_ready *ready, uint64_t now);

/* Brings the members of rf_stats that take working out up to date. */
void reporter_conclude(struct rf_loader *loader);

/* In two steps, so that the last metrics are written while the server ends. */
void reporter_finish(struct reporter *reporter);
void reporter_close(struct reporter *reporter, uint64_t deadline);
