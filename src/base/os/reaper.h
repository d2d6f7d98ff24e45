/* Reaps servers, and the workers that they orphan, with no thread and no SIGCHLD handler. */
#pragma once

#include "base/util.h"

/* What ps shows, and how a trainer knows the processes that it has inherited. */
#define WORKER_NAME "ringfeed-worker"
#define FETCHER_NAME "ringfeed-fetch"

/*
 * Takes the pidfd of a server that is ending, and returns its wait status. If that takes past
 * `deadline`, the status is unknown and a later reaper_sweep() finishes the job.
 */
int reaper_take(int pidfd, uint64_t deadline);

/* Never waits. Returns whether any is still ending. */
bool reaper_sweep(void);
