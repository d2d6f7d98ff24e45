#include "base/os/reaper.h"

#include <stdatomic.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/os/process.h"
#include "base/os/sysfile.h"

/* Each is 0, or the parent's PID above a pidfd: a forked child must leave its copies alone. */
static _Atomic uint64_t leftovers[256];

static bool keep_for_later(int pidfd)
{
	for (size_t i = 0; i < ARRAY_SIZE(leftovers); i++) {
		uint64_t empty = 0;

		if (atomic_compare_exchange_strong(&leftovers[i], &empty,
						   (uint64_t)getpid() << 32 | (uint32_t)pidfd))
			return true;
	}
	return false;
}

/* Takes `pidfd`. */
static int reap_by(int pidfd, uint64_t deadline)
{
	bool has_ended = process_await(pidfd, deadline) && !process_is_held(pidfd);
	int status = has_ended ? process_reap(pidfd) : STATUS_UNKNOWN;

	if (has_ended || !keep_for_later(pidfd))
		close(pidfd);
	return status;
}

/* A trainer that is PID 1, as in many containers, or a subreaper inherits orphaned workers. */
static void reap_adopted_workers(uint64_t deadline)
{
	char children[8192], name[64], command[32];
	int is_subreaper = 0;
	uint64_t pid;

	if (getpid() != 1 && (prctl(PR_GET_CHILD_SUBREAPER, &is_subreaper) < 0 || !is_subreaper))
		return;
	snprintf(name, sizeof(name), "task/%d/children", getpid());
	sysfile_read("/proc/self", name, children, sizeof(children));
	for (const char *at = children; text_take_number(&at, &pid); at += *at == ' ') {
		int pidfd;

		snprintf(name, sizeof(name), "%lu/comm", pid);
		if (sysfile_read("/proc", name, command, sizeof(command)) &&
		    (same_text(command, WORKER_NAME "\n") ||
		     same_text(command, FETCHER_NAME "\n")) &&
		    (pidfd = process_open((pid_t)pid)) >= 0)
			reap_by(pidfd, deadline);
	}
}

int reaper_take(int pidfd, uint64_t deadline)
{
	int status = reap_by(pidfd, deadline);

	if (status != 0)
		reap_adopted_workers(deadline);
	return status;
}

bool reaper_sweep(void)
{
	bool lost_a_server = false;
	bool any_left = false;

	for (size_t i = 0; i < ARRAY_SIZE(leftovers); i++) {
		uint64_t entry = leftovers[i] ? atomic_exchange(&leftovers[i], 0) : 0;

		if (entry && entry >> 32 == (uint64_t)getpid())
			lost_a_server |= reap_by((int)(uint32_t)entry, 0) > 0;
	}
	if (lost_a_server)
		reap_adopted_workers(0);
	for (size_t i = 0; i < ARRAY_SIZE(leftovers); i++)
		any_left |= leftovers[i] != 0;
	return any_left;
}
