/* A shared server's socket, and who may come in by it. */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "base/util.h"

struct listener {
	int fd;
	bool has_group;
	gid_t group;
	char path[PATH_MAX];
	struct stat identity;
};

/* `group` is a name, a number or NULL. It replaces a stale socket, and nothing else. */
int listener_open(struct listener *listener, const char *path, const char *group);

/* Removes the socket, unless another has taken its place. It may be called again. */
void listener_close(struct listener *listener);

/* Fails, saying why, unless the peer is the owner or in the group. */
int listener_check(const struct listener *listener, int socket);
