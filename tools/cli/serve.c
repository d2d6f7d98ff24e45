#include <signal.h>
#include <sys/signalfd.h>

#include "base/cleanup.h"
#include "cli/command.h"
#include "share/broker.h"

#define MAX_LAG 64

static const char *socket_path, *group;
static struct broker_policy policy = {
	.consumers = 1,
	.lag = 4,
	.patience = 600 * SECOND,
	.max_delay = NEVER,
};

static int open_stop_signals(void)
{
	sigset_t signals;
	int fd;

	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGINT);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	/* A log that nobody reads any more is no reason to stop serving. */
	signal(SIGPIPE, SIG_IGN);
	fd = signalfd(-1, &signals, SFD_CLOEXEC);
	return fd < 0 ? fail_errno("cannot wait for signals") : fd;
}

static int run_serve(const struct invocation *invocation)
{
	scoped_fd int stop = -1;
	struct listener listener;
	int err;

	if (!socket_path)
		return report_misuse("serve needs --socket PATH");
	if (policy.consumers < 1 || policy.consumers > BROKER_MAX_CLIENTS)
		return report_misuse("--consumers must be from 1 to 256");
	if (policy.lag < 1 || policy.lag > MAX_LAG)
		return report_misuse("--lag must be from 1 to 64");
	err = stop = open_stop_signals();
	if (err >= 0 && (err = listener_open(&listener, socket_path, group)) == 0)
		err = broker_run(invocation->operands.at, invocation->operands.count,
				 &invocation->options, &listener, &policy, stop);
	return err < 0 ? report_failure() : EXIT_SUCCESS;
}

const struct command command_serve = {
	.name = "serve",
	.operands = "SOURCE... --socket PATH",
	.summary = "Read and decode once for several trainers",
	.flags =
		(const struct flag[]){
			{ "socket", FLAG_PATH, (void *)&socket_path, "where trainers connect" },
			{ "group", FLAG_TEXT, (void *)&group, "a group that may connect too" },
			{ "consumers", FLAG_NUMBER, &policy.consumers,
			  "trainers to wait for before starting (default: 1)" },
			{ "lag", FLAG_NUMBER, &policy.lag,
			  "batches that the others may get ahead of a trainer (default: 4)" },
			{ "patience", FLAG_SECONDS, &policy.patience,
			  "drop a trainer that the others wait this long for (default: 600)" },
			{ "max_delay", FLAG_SECONDS, &policy.max_delay,
			  "or this long over one epoch (default: no limit)" },
			{ 0 },
		},
	.takes_options = true,
	.run = run_serve,
};
