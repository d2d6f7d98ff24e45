/* One packet, with perhaps a descriptor. Nothing here blocks, or sets a message. */
#pragma once

#include <sys/types.h>

#include "base/util.h"

/* `fd` may be -1. Returns 0, -EAGAIN, or -EPIPE if the peer has gone. */
int packet_send(int socket, const void *data, size_t size, int fd);

/* Returns its size, -EAGAIN, -EPIPE, or -EMFILE if its descriptor was lost. A NUL is appended. */
ssize_t packet_receive(int socket, void *to, size_t room, int *fd);
