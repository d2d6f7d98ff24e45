/* The server's side of a zygote: see worker/zygote.h. -EPIPE means that the zygote is lost. */
#pragma once

#include "base/progress.h"
#include "dataset/index/handoff.h"
#include "wire/channel.h"

struct zygote_link {
	struct channel channel;
	pid_t pid;	  /* 0 if the server forks its own workers */
	byte_vec opening; /* the options and sources, for each worker to open */
	struct handoff handoff;
};

/* Takes `socket`, and waits for the zygote to speak. */
int zygote_link_open(struct zygote_link *zygote, int socket);
void zygote_link_close(struct zygote_link *zygote);

/* Returns the PID of a new worker, which gets `socket`. Takes that. */
int zygote_link_fork(struct zygote_link *zygote, int socket);

/* The wait status of a worker that has ended, or STATUS_UNKNOWN. `context` is the link. */
int zygote_link_reap(void *context, pid_t pid);
