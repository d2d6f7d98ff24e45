/* A channel in the server's epoll set. */
#pragma once

#include "wire/channel.h"

struct server;

struct peer {
	struct channel channel;
	bool awaits_space;
	int (*on_message)(struct server *server, struct peer *peer, struct message *message);
};

int peer_join(struct peer *peer, int epoll);
void peer_close(struct peer *peer, int epoll);

/* Handles the messages of one packet, after any left of the one before. */
int peer_receive(struct server *server, struct peer *peer);

/* Sends what the socket takes, and arranges to be woken for the rest. */
int peer_flush(struct peer *peer, int epoll);
