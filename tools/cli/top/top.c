#include <limits.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "cli/command.h"
#include "cli/top/report.h"
#include "cli/top/terminal.h"

static uint64_t interval = SECOND;
static bool once, as_json, without_probes;

static int print_report(const struct watched_job *job, bool is_first)
{
	scoped(page_free) struct page page = { 0 };

	if (as_json) {
		report_as_json(job);
	} else {
		report_job(&page, job, EVERY_LOADER);
		printf("%s", is_first ? "" : "\n");
		page_print(&page);
	}
	return fflush(stdout) == 0 ? page.error : fail_errno("cannot write the output");
}

static int print_reports(struct watched_job *job)
{
	for (bool is_first = true;; is_first = false) {
		int err = job->has_ended ? 0 : job_wait(job, now_ns() + interval);

		if (err < 0 || (err = job_look(job)) < 0 ||
		    (err = print_report(job, is_first)) < 0 || once || job->has_ended)
			return err;
	}
}

static int draw(const struct terminal *terminal, const struct watched_job *job, size_t shown)
{
	scoped(page_free) struct page page = { terminal->columns };

	report_job(&page, job, shown);
	terminal_draw(terminal, &page);
	return page.error;
}

static int draw_until_quit(struct terminal *terminal, struct watched_job *job)
{
	/* Rates need two looks, so the first screen follows a short interval. */
	uint64_t deadline = now_ns() + MIN(interval, 250 * MILLISECOND);
	int err = job_wake_on(job, terminal->signals);

	if (err == 0 && terminal->keys >= 0)
		err = job_wake_on(job, terminal->keys);
	for (size_t shown = 0; err == 0;) {
		bool had_ended = job->has_ended;
		enum request request;

		err = job_wait(job, deadline);
		if (err == 0 && (now_ns() >= deadline || job->has_ended != had_ended)) {
			err = job_look(job);
			deadline = now_ns() + interval;
		}
		request = terminal_poll(terminal);
		if (err < 0 || request == REQUEST_QUIT)
			break;
		shown += request == REQUEST_NEXT;
		err = draw(terminal, job, shown);
	}
	return err;
}

static int show_live(struct watched_job *job)
{
	scoped(page_free) struct page page = { 0 };
	struct terminal terminal;
	int err = terminal_open(&terminal);

	if (err < 0)
		return err;
	err = draw_until_quit(&terminal, job);
	terminal_close(&terminal);
	/* The screen is gone, and what went wrong shouldn't go with it. */
	page.columns = terminal.columns;
	report_outcome(&page, job);
	page_print(&page);
	return err < 0 ? err : page.error;
}

static bool can_draw(void)
{
	const char *type = getenv("TERM");

	return isatty(STDOUT_FILENO) && !(type && same_text(type, "dumb"));
}

static int run_top(const struct invocation *invocation)
{
	const char *operand = invocation->operands.at[0];
	struct watched_job job;
	uint64_t pid;
	int err;

	if (invocation->operands.count > 1 || !text_take_number(&operand, &pid) || *operand ||
	    !pid || pid > INT_MAX)
		return report_misuse("top takes one PID, a whole number above 0");
	err = job_open(&job, (pid_t)pid, !without_probes);
	if (err == 0)
		err = once || as_json || !can_draw() ? print_reports(&job) : show_live(&job);
	job_close(&job);
	return err < 0 ? report_failure() : EXIT_SUCCESS;
}

const struct command command_top = {
	.name = "top",
	.operands = "PID",
	.summary = "Watch a running job's loaders, or any job's workers, /dev/shm and deaths",
	.flags =
		(const struct flag[]){
			{ "interval", FLAG_SECONDS, &interval,
			  "the time between looks (default: 1)" },
			{ "once", FLAG_SWITCH, &once, "print one report, after one interval" },
			{ "json", FLAG_SWITCH, &as_json, "print each report as one line of JSON" },
			{ "no_probes", FLAG_SWITCH, &without_probes,
			  "load no BPF, even if allowed" },
			{ 0 },
		},
	.run = run_top,
};
