#include "server/peer.h"

#include <sys/epoll.h>

static int subscribe(struct peer *peer, int epoll, int operation)
{
	struct epoll_event event = { .events = EPOLLIN | (peer->awaits_space ? EPOLLOUT : 0),
				     .data.ptr = peer };

	return epoll_ctl(epoll, operation, peer->channel.fd, &event) < 0
		       ? fail_errno("cannot poll a socket")
		       : 0;
}

int peer_join(struct peer *peer, int epoll)
{
	return subscribe(peer, epoll, EPOLL_CTL_ADD);
}

void peer_close(struct peer *peer, int epoll)
{
	/* Closing isn't enough while a worker just forked still has its copy. */
	if (peer->channel.fd >= 0)
		epoll_ctl(epoll, EPOLL_CTL_DEL, peer->channel.fd, NULL);
	channel_close(&peer->channel);
}

static int handle_packet(struct server *server, struct peer *peer)
{
	struct message *message;
	int result;

	while ((result = channel_next(&peer->channel, &message)) > 0) {
		result = peer->on_message(server, peer, message);
		if (result < 0)
			break;
	}
	return result;
}

int peer_receive(struct server *server, struct peer *peer)
{
	int result = handle_packet(server, peer);

	if (result == 0)
		result = channel_receive(&peer->channel, false);
	return result > 0 ? handle_packet(server, peer) : result;
}

int peer_flush(struct peer *peer, int epoll)
{
	int err = channel_flush(&peer->channel);

	if (err < 0 && err != -EAGAIN && err != -ETOOMANYREFS)
		return err;
	if (peer->awaits_space == (err == -EAGAIN))
		return 0;
	peer->awaits_space = err == -EAGAIN;
	return subscribe(peer, epoll, EPOLL_CTL_MOD);
}
