/* What to do about a worker that dies or stalls, and whether a sample is to blame. */
#pragma once

#include "server/server.h"

/* These fail only when workers cannot be kept running at all. */
int supervise_death(struct server *server, const struct watch_event *event);
int supervise_tick(struct server *server);

/* Whether anything is being waited for, so that ticks are needed. */
bool supervise_is_waiting(const struct server *server);

/* A worker's channel has failed with `error`. Its death follows, with the cause. */
void supervise_hang_up(struct server *server, struct worker *worker, int error);
