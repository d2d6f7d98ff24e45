/*
 * One end of a socket. Sends are queued, and leave together in as few packets as possible; a
 * message too large for a packet travels in a sealed memfd.
 */
#pragma once

#include "base/vec.h"
#include "wire/protocol.h"

#define PACKET_MAX (16 * KIB)

/* What remains to be read of a message. */
struct unread {
	const uint8_t *data;
	size_t size;
};

/* Valid until the channel's next receive, which closes `fd` unless it has been taken. */
struct message {
	enum message_type type;
	struct unread body;
	int fd;
};

struct channel {
	int fd;
	/* Lets the socket's queue show whether the peer has read every message. */
	bool one_message_a_packet;

	byte_vec outgoing;
	size_t outgoing_sent;
	int queue_error;

	byte_vec packet;
	size_t packet_read;
	int packet_fd;
	struct message current;
	struct unread spill;
};

void channel_init(struct channel *channel, int fd);
void channel_close(struct channel *channel);

struct outgoing {
	enum message_type type;
	const void *body;
	size_t size;
	const void *tail; /* follows the body */
	size_t tail_size;
	int *fd; /* a descriptor to take and pass on, or NULL */
};

/* Running out of memory here is reported by the next flush. */
void channel_queue(struct channel *channel, struct outgoing message);

#define channel_queue_value(channel, message_type, value) \
	channel_queue(channel, (struct outgoing){ message_type, &(value), sizeof(value) })

#define channel_queue_value_and_text(channel, message_type, value, text) \
	channel_queue(channel, (struct outgoing){ message_type, &(value), sizeof(value), text, \
						  strlen(text) + 1 })

static inline bool channel_has_queued(const struct channel *channel)
{
	return channel->outgoing.count || channel->queue_error;
}

/*
 * Never blocks. Returns 0 once all is sent, -EAGAIN when the socket is full, -ETOOMANYREFS when the
 * user has too many descriptors in flight (which polling won't show the end of), -EPIPE when the
 * peer has gone, or another error with a message.
 */
int channel_flush(struct channel *channel);

/* Reads one packet: 1, 0 if there is none and `wait` is off, -EPIPE at the end, or an error. */
int channel_receive(struct channel *channel, bool wait);

static inline bool channel_has_unread(const struct channel *channel)
{
	return channel->packet_read < channel->packet.count;
}

/* The packet's next message: 1, 0 if it has no more, or an error. */
int channel_next(struct channel *channel, struct message **message);

/* These consume the front of a message, and fail with -EPROTO if it is too short. */
int unread_copy(struct unread *unread, void *to, size_t size);
int unread_text(struct unread *unread, const char **text);

#define unread_value(unread, value) unread_copy(unread, value, sizeof(*(value)))

#define fail_protocol(what) fail(EPROTO, "protocol error: %s", what)
