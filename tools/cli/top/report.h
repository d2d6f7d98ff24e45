/* A job, in words and in JSON. */
#pragma once

#include "cli/top/job.h"
#include "cli/top/page.h"

#define EVERY_LOADER SIZE_MAX

/* `shown` is the loader to give in detail, and wraps around. */
void report_job(struct page *page, const struct watched_job *job, size_t shown);

/* Only how the job ended, what went wrong, and who died. */
void report_outcome(struct page *page, const struct watched_job *job);

void report_as_json(const struct watched_job *job);

static inline const char *state_word(enum process_state state)
{
	static const char *const words[] = {
		[PROCESS_UNKNOWN] = "unknown",	   [PROCESS_SLEEPING] = "sleeping",
		[PROCESS_DISK_WAIT] = "disk wait", [PROCESS_RUNNING] = "running",
		[PROCESS_STOPPED] = "stopped",
	};

	return words[state];
}
