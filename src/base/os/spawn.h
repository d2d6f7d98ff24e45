/* A process that runs a hidden subcommand, such as a private server, as its parent sees it. */
#pragma once

#include <sys/types.h>

#include "base/util.h"

/* Where it finds its socket. */
#define SERVER_SOCKET_FD 3

struct server_process {
	pid_t pid;
	int pidfd;
};

/* Returns the client's end of the server's socket. */
int server_spawn(const char *executable, const char *subcommand, struct server_process *process);

/* As reaper_take(). It does nothing for a process that was never spawned, or is reaped. */
int server_reap(struct server_process *process, uint64_t deadline);
