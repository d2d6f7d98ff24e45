#include "remote/connection.h"

#include <poll.h>

#include "base/cleanup.h"
#include "remote/packet.h"

#define LONGEST_POLL_MS 50

/* Its owner has replaced a silent fetcher well before this. */
#define MIN_SILENCE (10 * SECOND)
#define MAX_LOSSES 3

static void hang_up(struct connection *connection)
{
	if (connection->pid == getpid())
		close(connection->fd);
	connection->pid = 0;
	vec_each (request, &connection->unanswered)
		request->is_sent = false;
}

void connection_close(struct connection *connection)
{
	hang_up(connection);
	vec_each (request, &connection->unanswered)
		vec_free(&request->packet);
	vec_free(&connection->unanswered);
}

static int reach(struct connection *connection)
{
	if (connection->pid == getpid())
		return 0;
	hang_up(connection);
	connection->fd = remote_connect(connection->remote);
	connection->pid = connection->fd < 0 ? 0 : getpid();
	return MIN(connection->fd, 0);
}

static int encode(struct connection *connection, const struct remote_request *request,
		  const char *url, const char *token, byte_vec *packet)
{
	const char *secret = remote_secret(connection->remote, url);

	if (strlen(url) >= PATH_MAX)
		return fail(ENAMETOOLONG, "%.80s...: the URL is too long", url);
	return bytes_append(packet, request, sizeof(*request))
		       ?: bytes_append(packet, url, strlen(url) + 1)
		       ?: bytes_append(packet, secret, strlen(secret) + 1)
		       ?: bytes_append(packet, token, strlen(token) + 1);
}

int connection_tell(struct connection *connection, const struct remote_request *request,
		    const char *url)
{
	scoped(bytes_free) byte_vec packet = { 0 };
	int err = reach(connection)
			  ?: encode(connection, request, url, "", &packet)
			  ?: packet_send(connection->fd, packet.at, packet.count, -1);

	if (err == -EPIPE)
		hang_up(connection);
	return err;
}

/* A broken socket shows when it is read. */
static int send_unsent(struct connection *connection)
{
	int err = reach(connection);

	vec_each (request, &connection->unanswered) {
		if (err == 0 && !request->is_sent)
			err = packet_send(connection->fd, request->packet.at, request->packet.count,
					  -1);
		request->is_sent |= err == 0;
	}
	return err == -EPIPE ? 0 : err;
}

int64_t connection_ask(struct connection *connection, struct remote_request request,
		       const char *url, const char *token)
{
	struct unanswered added = { ++connection->last_id };
	int err;

	request.id = added.id;
	err = encode(connection, &request, url, token ?: "", &added.packet)
		      ?: vec_push(&connection->unanswered, added);
	if (err < 0) {
		vec_free(&added.packet);
		return err;
	}
	if (connection->unanswered.count == 1 ||
	    connection->unanswered.at[connection->unanswered.count - 2].is_sent)
		connection->unanswered.at[connection->unanswered.count - 1].is_sent =
			reach(connection) == 0 &&
			packet_send(connection->fd, added.packet.at, added.packet.count, -1) == 0;
	return (int64_t)added.id;
}

static bool settle(struct connection *connection, uint64_t id)
{
	vec_each (request, &connection->unanswered) {
		if (request->id != id)
			continue;
		vec_free(&request->packet);
		vec_remove(&connection->unanswered, request);
		return true;
	}
	return false;
}

static int fail_unanswered(const struct connection *connection, const char *why)
{
	return fail(ETIMEDOUT, "%s: the fetcher %s",
		    connection->unanswered.at->packet.at + sizeof(struct remote_request), why);
}

int connection_await(struct connection *connection, struct answer *answer)
{
	const struct stall_limits *limits = &connection->remote->limits;
	const struct remote_scope *scope = remote_scope();
	struct patience silence = { .looked_at = now_ns() }, wait = silence;

	for (unsigned losses = 0;;) {
		int err = send_unsent(connection);
		struct pollfd socket = { connection->pid ? connection->fd : -1,
					 POLLIN | (err == -EAGAIN ? POLLOUT : 0) };
		ssize_t size = socket.fd < 0
				       ? -EAGAIN
				       : packet_receive(socket.fd, answer,
							offsetof(struct answer, fd), &answer->fd);

		if (err < 0 && err != -EAGAIN)
			return err;
		if (size == -EMFILE)
			return fail(EMFILE, "too many files are open to take one from the fetcher");
		if (size > 0 && settle(connection, answer->reply.id))
			return 0;
		if (size > 0) {
			close_fd(&answer->fd);
			patience_reset(&silence, now_ns());
		} else if (size == -EPIPE) {
			hang_up(connection);
			losses++;
		} else if (poll(&socket, 1, (int)MIN(limits->tick / MILLISECOND, LONGEST_POLL_MS)) >
			   0) {
			continue;
		}
		remote_tend(connection->remote);
		if (scope->on_wait && (err = scope->on_wait(scope->context)) < 0)
			return err;
		if (patience_spend(&silence, now_ns(), limits->tick) >
		    limits->give_up + MIN_SILENCE)
			return fail_unanswered(connection, "doesn't answer");
		if (patience_spend(&wait, now_ns(), limits->tick) > limits->give_up + MIN_SILENCE &&
		    losses > MAX_LOSSES)
			return fail_unanswered(connection, "keeps dying before it has this");
	}
}

int answer_check(const struct answer *answer)
{
	return answer->reply.error < 0 ? fail((int)-answer->reply.error, "%s", answer->text) : 0;
}
