#include "server/zygote_link.h"

#include <poll.h>

#include "base/clock.h"
#include "base/os/process.h"
#include "wire/opening.h"

/*
 * A zygote does nothing but fork and reap, so the server waits for its answers. One that takes this
 * long is given up, and the client starts both anew.
 */
#define TIME_TO_ANSWER (4 * SECOND)
#define TICK (100 * MILLISECOND)

static int await_message(struct zygote_link *zygote, uint64_t most, struct message **message)
{
	struct pollfd socket = { .fd = zygote->channel.fd, .events = POLLIN };
	struct patience patience;
	int result = socket.fd < 0 ? -EPIPE : channel_flush(&zygote->channel);

	patience_reset(&patience, now_ns());
	while (result >= 0 && (result = channel_next(&zygote->channel, message)) == 0) {
		poll(&socket, 1, TICK / MILLISECOND);
		result = patience_spend(&patience, now_ns(), TICK) > most
				 ? -EPIPE
				 : channel_receive(&zygote->channel, false);
	}
	if (result > 0)
		return 0;
	channel_close(&zygote->channel);
	return fail(EPIPE, "the process that forks the Python workers is lost");
}

static int await_answer(struct zygote_link *zygote, int64_t *answer)
{
	struct message *message;
	int err = await_message(zygote, TIME_TO_ANSWER, &message);

	return err < 0 ? err : unread_value(&message->body, answer);
}

/* The client is timing the opening, so this wait needs no limit of its own. */
int zygote_link_open(struct zygote_link *zygote, int socket)
{
	struct message *message;
	int64_t pid;
	int err;

	channel_init(&zygote->channel, socket);
	err = await_message(zygote, NEVER, &message);
	if (err < 0 || (err = hello_check(message)) < 0 || (err = await_answer(zygote, &pid)) < 0)
		return err;
	zygote->pid = (pid_t)pid;
	return 0;
}

void zygote_link_close(struct zygote_link *zygote)
{
	if (zygote->pid)
		channel_close(&zygote->channel);
	vec_free(&zygote->opening);
	handoff_free(&zygote->handoff);
}

int zygote_link_fork(struct zygote_link *zygote, int socket)
{
	int64_t pid;
	int err;

	channel_queue(&zygote->channel, (struct outgoing){ .type = MESSAGE_FORK, .fd = &socket });
	err = await_answer(zygote, &pid);
	if (err < 0)
		return err;
	return pid > 0 ? (int)pid : fail(ENOMEM, "cannot fork a worker: %s", strerror((int)-pid));
}

int zygote_link_reap(void *context, pid_t pid)
{
	struct zygote_link *zygote = context;
	int64_t number = pid;

	channel_queue_value(&zygote->channel, MESSAGE_REAP, number);
	return await_answer(zygote, &number) < 0 ? STATUS_UNKNOWN : (int)number;
}
