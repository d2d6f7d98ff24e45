/* A link to a server of the trainer's own: starting it, replacing it and ending it. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/os/process.h"
#include "base/os/reaper.h"
#include "client/link.h"

#define SILENCE_WHEN_STOPPED SECOND

/* Importing a framework takes seconds, however quick a sample is. */
#define MIN_TIME_TO_IMPORT (120 * SECOND)

#define TIME_TO_ACKNOWLEDGE (50 * MILLISECOND)
#define TIME_TO_END (80 * MILLISECOND)

static void greet(struct link *link, void *zygote)
{
	scoped_fd int stats_page = fcntl(link->loader->reporter.stats_page_fd, F_DUPFD_CLOEXEC, 0);

	if (*(int *)zygote >= 0)
		channel_queue(&link->channel,
			      (struct outgoing){ .type = MESSAGE_ZYGOTE, .fd = zygote });
	channel_queue(&link->channel,
		      (struct outgoing){ MESSAGE_OPEN, &link->open, sizeof(link->open),
					 link->request.at, link->request.count });
	if (stats_page >= 0)
		channel_queue(&link->channel,
			      (struct outgoing){ .type = MESSAGE_STATS_PAGE, .fd = &stats_page });
}

static int start_server(struct link *link)
{
	const struct zygote_source *source = &link->loader->zygote;
	scoped_fd int zygote = source->connect ? source->connect(source->context) : -1;
	int socket = source->connect && zygote < 0
			     ? zygote
			     : server_spawn(link->path, SERVER_SUBCOMMAND, &link->process);

	if (socket < 0)
		return socket;
	link->loader->stats.server_pid = link->process.pid;
	return link_attach(link, socket, greet, &zygote);
}

static int replace_server(struct link *link, const char *story)
{
	struct rf_loader *loader = link->loader;
	struct phrase death;
	int status;

	process_signal(link->process.pidfd, SIGKILL);
	status = server_reap(&link->process, now_ns() + TIME_TO_ACKNOWLEDGE);
	death = status_phrase(status);
	story = story ? story : death.text;
	link_detach(link);

	if (link->session.phase == LINK_GREETING && status != STATUS_UNKNOWN && WIFEXITED(status))
		return fail(ECHILD, "the server, %s, %s before saying anything", link->path, story);
	if (++link->restarts_in_a_row > MAX_RESTARTS_IN_A_ROW)
		return fail(ECHILD,
			    "%d servers in a row were lost without delivering a batch; the last "
			    "(pid %d) %s",
			    MAX_RESTARTS_IN_A_ROW + 1, link->process.pid, story);
	log_line(&loader->log, RF_LOG_WARNING,
		 "the server (pid %d) %s; starting another at step %lu of epoch %lu",
		 link->process.pid, story, loader->next.step, loader->next.epoch);
	loader->stats.server_restarts++;
	link->open.server_number++;
	return start_server(link);
}

/* Another server would block on the same file. */
static int check_slow_opening(struct link *link, uint64_t silence)
{
	struct session *session = &link->session;
	const char *state = process_state_name(process_state(link->process.pidfd));
	const char *path = *session->opening ? session->opening : "the sources";
	uint64_t least = same_text(path, OPENING_ZYGOTE) ? MIN_TIME_TO_IMPORT : MIN_SILENCE;

	if (silence >= MAX(link->limits.give_up, least))
		return fail(ETIMEDOUT,
			    "%s: opening has made no progress for %.3g s (stall_timeout); the "
			    "server is %s",
			    path, to_seconds(silence), state);
	if (!session->warned && silence >= MAX(link->limits.warn, least / 2)) {
		log_line(
			&link->loader->log, RF_LOG_WARNING,
			"the server (pid %d) has made no progress for %.3g s opening %s, and is %s",
			link->process.pid, to_seconds(silence), path, state);
		session->warned = true;
	}
	return 0;
}

static bool has_unread(const struct link *link)
{
	return poll(&(struct pollfd){ .fd = link->channel.fd, .events = POLLIN }, 1, 0) != 0;
}

static int check_server(struct link *link, uint64_t silence)
{
	enum process_state state;
	struct phrase story;

	/*
	 * A forked child that holds the server's end of the socket hides its death. Its last words
	 * may have come since the socket was last read, and they say why it ended.
	 */
	if (process_await(link->process.pidfd, 0))
		return has_unread(link) ? 0 : replace_server(link, NULL);
	reaper_sweep();
	if (silence < MIN(link->limits.give_up, SILENCE_WHEN_STOPPED))
		return 0;
	state = process_state(link->process.pidfd);
	if (state != PROCESS_STOPPED && link->session.phase != LINK_SERVING)
		return check_slow_opening(link, silence);
	if (state != PROCESS_STOPPED &&
	    silence < CLAMP(link->limits.give_up, MIN_SILENCE, MAX_SILENCE))
		return 0;
	story = phrase_of("has been silent for %.3g s, and is %s", to_seconds(silence),
			  process_state_name(state));
	return replace_server(link, story.text);
}

/* The server closes its end once it has killed the workers. Reading frees the slots in flight. */
static bool await_acknowledgement(struct link *link, uint64_t deadline)
{
	struct pollfd socket = { .fd = link->channel.fd, .events = POLLIN };
	int result = 0;

	shutdown(link->channel.fd, SHUT_WR);
	while (result != -EPIPE && now_ns() < deadline) {
		result = channel_receive(&link->channel, false);
		if (result == 0)
			poll(&socket, 1, milliseconds_until(deadline));
	}
	return result == -EPIPE;
}

static void end_server(struct link *link)
{
	uint64_t began = now_ns();

	if (link->process.pidfd >= 0) {
		/* Killing the server would leave its workers for init to reap. */
		process_signal(link->process.pidfd, SIGCONT);
		if (link->session.phase != LINK_SERVING ||
		    !await_acknowledgement(link, began + TIME_TO_ACKNOWLEDGE))
			process_signal(link->process.pidfd, SIGKILL);
	}
	server_reap(&link->process, began + TIME_TO_END);
	reaper_sweep();
}

const struct server_kind private_server = { start_server, replace_server, check_server,
					    end_server };
