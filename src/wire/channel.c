#include "wire/channel.h"

#include <sys/mman.h>
#include <sys/socket.h>

#include "base/cleanup.h"
#include "base/os/memfd.h"

#define SPILL_MAX (4 * GIB)

enum {
	HAS_FD = 1,
	FD_HOLDS_BODY = 2,
};

/* Precedes each message; the next starts at a multiple of 8. */
struct frame {
	uint16_t type;
	uint16_t flags;
	uint32_t size;
	int32_t fd; /* the sender's number for it, until it is sent */
	uint32_t unused;
};

union control {
	char bytes[CMSG_SPACE(sizeof(int))];
	struct cmsghdr alignment;
};

static size_t frame_extent(const struct frame *frame)
{
	return sizeof(*frame) + align_up(frame->size, 8);
}

void channel_init(struct channel *channel, int fd)
{
	*channel = (struct channel){ .fd = fd, .packet_fd = -1, .current.fd = -1 };
}

static void drop_current(struct channel *channel)
{
	close_fd(&channel->current.fd);
	if (channel->spill.data)
		munmap((void *)take(channel->spill.data), channel->spill.size);
}

static struct frame *queued_frame(const struct channel *channel, size_t at)
{
	return (struct frame *)(channel->outgoing.at + at);
}

void channel_close(struct channel *channel)
{
	for (size_t at = channel->outgoing_sent; at < channel->outgoing.count;
	     at += frame_extent(queued_frame(channel, at)))
		close_fd(&queued_frame(channel, at)->fd);
	drop_current(channel);
	close_fd(&channel->packet_fd);
	close_fd(&channel->fd);
	vec_free(&channel->outgoing);
	vec_free(&channel->packet);
	channel_init(channel, -1);
}

static int spill(const struct outgoing *message)
{
	scoped_fd int fd = memfd_make("ringfeed-message", message->size + message->tail_size);
	int err = fd < 0 ? fd : write_fully(fd, message->body, message->size);

	if (err == 0)
		err = write_fully(fd, message->tail, message->tail_size);
	if (err == 0)
		err = memfd_seal(fd, SEALS_FROZEN);
	return err < 0 ? err : take_fd(&fd);
}

void channel_queue(struct channel *channel, struct outgoing message)
{
	scoped_fd int fd = message.fd ? take_fd(message.fd) : -1;
	struct frame frame = { .type = (uint16_t)message.type, .flags = fd >= 0 ? HAS_FD : 0 };
	byte_vec *queue = &channel->outgoing;

	if (message.size + message.tail_size > PACKET_MAX - sizeof(frame)) {
		fd = fd < 0 ? spill(&message) : (close(fd), -EMSGSIZE);
		if (fd < 0) {
			channel->queue_error = fd;
			return;
		}
		frame.flags = HAS_FD | FD_HOLDS_BODY;
		message.size = message.tail_size = 0;
	}
	frame.size = (uint32_t)(message.size + message.tail_size);
	if (vec_reserve(queue, queue->count + frame_extent(&frame)) < 0) {
		channel->queue_error = -ENOMEM;
		return;
	}
	frame.fd = take_fd(&fd);
	bytes_append(queue, &frame, sizeof(frame));
	bytes_append(queue, message.body, message.size);
	bytes_append(queue, message.tail, message.tail_size);
	bytes_append(queue, &(uint64_t){ 0 }, align_up(frame.size, 8) - frame.size);
}

/* A packet takes as many messages as fit. Only the first has a descriptor, so none lies unread. */
static int send_packet(struct channel *channel)
{
	struct iovec part = { .iov_base = channel->outgoing.at + channel->outgoing_sent };
	struct msghdr header = { .msg_iov = &part, .msg_iovlen = 1 };
	union control control = { 0 };
	int *fd = NULL;

	do {
		struct frame *frame = queued_frame(channel, channel->outgoing_sent + part.iov_len);

		if (part.iov_len + frame_extent(frame) > PACKET_MAX ||
		    (part.iov_len && frame->fd >= 0))
			break;
		fd = frame->fd >= 0 ? &frame->fd : fd;
		part.iov_len += frame_extent(frame);
	} while (!channel->one_message_a_packet &&
		 channel->outgoing_sent + part.iov_len < channel->outgoing.count);

	if (fd) {
		header.msg_control = control.bytes;
		header.msg_controllen = sizeof(control.bytes);
		control.alignment = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(int)),
						      .cmsg_level = SOL_SOCKET,
						      .cmsg_type = SCM_RIGHTS };
		memcpy(control.bytes + CMSG_LEN(0), fd, sizeof(int));
	}
	if (sendmsg(channel->fd, &header, MSG_DONTWAIT | MSG_NOSIGNAL) < 0) {
		if (errno == EPIPE || errno == ECONNRESET)
			return -EPIPE;
		return errno == EAGAIN || errno == ETOOMANYREFS
			       ? -errno
			       : fail_errno("cannot send a message");
	}
	if (fd)
		close_fd(fd);
	channel->outgoing_sent += part.iov_len;
	return 0;
}

int channel_flush(struct channel *channel)
{
	byte_vec *queue = &channel->outgoing;
	int err = 0;

	if (channel->queue_error)
		return fail(-channel->queue_error, "cannot queue a message: %s",
			    strerror(-channel->queue_error));
	while (err == 0 && channel->outgoing_sent < queue->count)
		err = send_packet(channel);
	if (channel->outgoing_sent && channel->outgoing_sent >= queue->count / 2) {
		queue->count -= channel->outgoing_sent;
		memmove(queue->at, queue->at + channel->outgoing_sent, queue->count);
		channel->outgoing_sent = 0;
	}
	return err;
}

/* Alignment leaves the control buffer room for a second descriptor, which no honest peer sends. */
static bool take_descriptors(struct channel *channel, const struct msghdr *header)
{
	const struct cmsghdr *rights = CMSG_FIRSTHDR(header);
	size_t count;

	if (!rights || rights->cmsg_level != SOL_SOCKET || rights->cmsg_type != SCM_RIGHTS)
		return true;
	count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
	for (size_t i = 0; i < count; i++) {
		close_fd(&channel->packet_fd);
		memcpy(&channel->packet_fd, CMSG_DATA(rights) + i * sizeof(int), sizeof(int));
	}
	return count <= 1;
}

int channel_receive(struct channel *channel, bool wait)
{
	union control control;
	struct iovec part = { .iov_len = PACKET_MAX };
	struct msghdr header = {
		.msg_iov = &part,
		.msg_iovlen = 1,
		.msg_control = control.bytes,
		.msg_controllen = sizeof(control.bytes),
	};
	ssize_t size;

	drop_current(channel);
	close_fd(&channel->packet_fd);
	channel->packet.count = channel->packet_read = 0;
	if (vec_reserve(&channel->packet, PACKET_MAX) < 0)
		return -ENOMEM;
	part.iov_base = channel->packet.at;
	/* A peer that left with messages unread gives one ECONNRESET, ahead of its last words. */
	do
		size = recvmsg(channel->fd, &header, MSG_CMSG_CLOEXEC | (wait ? 0 : MSG_DONTWAIT));
	while (size < 0 && (errno == EINTR || errno == ECONNRESET));
	if (size < 0)
		return errno == EAGAIN ? 0 : fail_errno("cannot receive a message");
	if (!take_descriptors(channel, &header) || (header.msg_flags & MSG_TRUNC))
		return fail_protocol("an oversized packet");
	if (header.msg_flags & MSG_CTRUNC)
		return fail(EMFILE,
			    "cannot receive shared memory: too many open files (ulimit -n)");
	channel->packet.count = (size_t)size;
	return size ? 1 : -EPIPE;
}

static int map_spill(struct channel *channel)
{
	scoped_fd int fd = take_fd(&channel->current.fd);
	uint64_t size;
	void *data;
	int err = memfd_check(fd, SEALS_FROZEN, &size);

	if (err < 0)
		return err;
	if (!size || size > SPILL_MAX)
		return fail_protocol("a message of an impossible size");
	data = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
	if (data == MAP_FAILED)
		return fail_errno("cannot map a message");
	channel->current.body = channel->spill = (struct unread){ data, size };
	return 1;
}

int channel_next(struct channel *channel, struct message **message)
{
	size_t left = channel->packet.count - channel->packet_read;
	const struct frame *frame;

	drop_current(channel);
	if (!left)
		return 0;
	frame = (const struct frame *)(channel->packet.at + channel->packet_read);
	if (left < sizeof(*frame) || left < frame_extent(frame))
		return fail_protocol("a message runs past its packet");
	if (frame->flags && channel->packet_fd < 0)
		return fail_protocol("a message lacks its descriptor");
	channel->packet_read += frame_extent(frame);
	channel->current = (struct message){
		.type = (enum message_type)frame->type,
		.body = { (const uint8_t *)(frame + 1), frame->size },
		.fd = frame->flags ? take_fd(&channel->packet_fd) : -1,
	};
	*message = &channel->current;
	return frame->flags & FD_HOLDS_BODY ? map_spill(channel) : 1;
}

int unread_copy(struct unread *unread, void *to, size_t size)
{
	if (size > unread->size)
		return fail_protocol("a message is too short");
	memcpy(to, unread->data, size);
	unread->data += size;
	unread->size -= size;
	return 0;
}

int unread_text(struct unread *unread, const char **text)
{
	size_t length = strnlen((const char *)unread->data, unread->size);

	if (length == unread->size)
		return fail_protocol("a message's text has no end");
	*text = (const char *)unread->data;
	unread->data += length + 1;
	unread->size -= length + 1;
	return 0;
}
