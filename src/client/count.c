#include "client/count.h"

#include <poll.h>
#include <sys/socket.h>

#include "base/cleanup.h"
#include "base/os/process.h"

void count_ask(struct rf_loader *loader, const struct wire_count *question, int socket)
{
	pthread_mutex_t *lock = &loader->slot_map->lock;
	struct link *link = loader->feed_state;

	pthread_mutex_lock(lock);
	channel_queue(&link->channel, (struct outgoing){ MESSAGE_COUNT, question, sizeof(*question),
							 .fd = &socket });
	link_send(link);
	pthread_mutex_unlock(lock);
}

static int ask(struct link *link, const struct wire_count *question)
{
	struct inquiry *inquiry = &link->inquiry;
	int ends[2];

	close_fd(&inquiry->socket);
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
		return fail_errno("cannot ask the server to count");
	inquiry->socket = ends[0];
	inquiry->question = *question;
	patience_reset(&inquiry->silence, now_ns());
	count_ask(link->loader, question, ends[1]);
	return 0;
}

/* Starting where the loader already is finds out what is wrong with a server, and replaces it. */
static int recover(struct link *link)
{
	struct rf_loader *loader = link->loader;

	close_fd(&link->inquiry.socket);
	if (++link->inquiry.losses > MAX_RESTARTS_IN_A_ROW)
		return fail(ETIMEDOUT,
			    "the server has been asked %u times to count the epoch's steps, and "
			    "hasn't answered",
			    link->inquiry.losses);
	return loader->feed->start(loader, &(struct wire_start){ .at = loader->next });
}

static bool is_silent(struct link *link)
{
	uint64_t silence = patience_spend(&link->inquiry.silence, now_ns(), link->limits.tick);

	/* The question may still be queued. */
	link_report_progress(link);
	if (link->channel.fd < 0 ||
	    silence >= CLAMP(link->limits.give_up, MIN_SILENCE, MAX_SILENCE))
		return true;
	return link->kind == &private_server && silence >= MIN(link->limits.give_up, SECOND) &&
	       process_state(link->process.pidfd) == PROCESS_STOPPED;
}

/* Waits for at most a tick. Returns as feed.count does. */
static int await_answer(struct link *link, uint64_t deadline, uint64_t *steps)
{
	struct inquiry *inquiry = &link->inquiry;
	struct pollfd sockets[] = { { inquiry->socket, POLLIN }, { link->channel.fd } };
	struct wire_counted answer;
	ssize_t size;

	poll(sockets, ARRAY_SIZE(sockets),
	     milliseconds_until(MIN(deadline, now_ns() + link->limits.tick)));
	size = recv(inquiry->socket, &answer, sizeof(answer), 0);
	if (size != (ssize_t)sizeof(answer))
		return size >= 0 || sockets[1].revents || is_silent(link) ? recover(link) : 0;
	patience_reset(&inquiry->silence, now_ns());
	if (!answer.result)
		return 0;
	close_fd(&inquiry->socket);
	inquiry->losses = 0;
	if (answer.result < 0)
		return fail(EINVAL, "%.*s", (int)sizeof(answer.cause), answer.cause);
	*steps = answer.steps;
	return 1;
}

int count_remotely(struct rf_loader *loader, const struct wire_count *question, uint64_t deadline,
		   uint64_t *steps)
{
	struct link *link = loader->feed_state;
	int result = 0;

	do {
		if (link->inquiry.socket < 0 ||
		    memcmp(&link->inquiry.question, question, sizeof(*question)) != 0)
			result = ask(link, question);
		if (result == 0)
			result = await_answer(link, deadline, steps);
	} while (result == 0 && now_ns() < deadline);
	return result;
}
