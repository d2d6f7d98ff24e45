#include "remote/packet.h"

#include <errno.h>
#include <sys/socket.h>

union control {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(sizeof(int))];
};

static int transient_or_final(void)
{
	return errno == EAGAIN || errno == EINTR || errno == ETOOMANYREFS || errno == ENOBUFS
		       ? -EAGAIN
		       : -EPIPE;
}

int packet_send(int socket, const void *data, size_t size, int fd)
{
	union control control = { { CMSG_LEN(sizeof(fd)), SOL_SOCKET, SCM_RIGHTS } };
	struct msghdr message = { .msg_iov = &(struct iovec){ (void *)data, size },
				  .msg_iovlen = 1,
				  .msg_control = fd < 0 ? NULL : &control,
				  .msg_controllen = fd < 0 ? 0 : CMSG_LEN(sizeof(fd)) };

	memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
	return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? transient_or_final()
									  : 0;
}

ssize_t packet_receive(int socket, void *to, size_t room, int *fd)
{
	union control control;
	struct msghdr message = { .msg_iov = &(struct iovec){ to, room - 1 },
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = CMSG_LEN(sizeof(*fd)) };
	ssize_t size = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

	*fd = -1;
	if (size <= 0)
		return size ? transient_or_final() : -EPIPE;
	if (message.msg_controllen >= CMSG_LEN(sizeof(*fd)))
		memcpy(fd, CMSG_DATA(&control.header), sizeof(*fd));
	((char *)to)[size] = '\0';
	return *fd < 0 && message.msg_flags & MSG_CTRUNC ? -EMFILE : size;
}
