/* Requests to the fetcher, which are sent again if it is replaced. One thread at a time. */
#pragma once

#include "remote/remote.h"

struct unanswered {
	uint64_t id;
	bool is_sent;
	byte_vec packet;
};

/* A zeroed one with its `remote` is ready for use. */
struct connection {
	struct remote *remote;
	pid_t pid; /* that has `fd` open, or 0 */
	int fd;
	uint64_t last_id;
	VEC(struct unanswered) unanswered;
};

/* It may then be used again. */
void connection_close(struct connection *connection);

/* Returns the request's id, which it fills in, or an error. `token` may be NULL. */
int64_t connection_ask(struct connection *connection, struct remote_request request,
		       const char *url, const char *token);

struct answer {
	struct remote_reply reply;
	char text[REMOTE_PACKET_MAX / 4];
	int fd; /* the caller's to close, or -1 */
};

/* Waits for any answer, which may itself be an error. The thread's scope is told as it waits. */
int connection_await(struct connection *connection, struct answer *answer);

/* An answer's error, with its message. */
int answer_check(const struct answer *answer);

/* For what has no answer. Returns 0, -EAGAIN, or -EPIPE if all that was sent has been lost. */
int connection_tell(struct connection *connection, const struct remote_request *request,
		    const char *url);
