#pragma once

#include "base/progress.h"
#include "worker/workload.h"

/* Serves tickets from `socket`, in a process just forked from the server, until that goes away. */
_Noreturn void worker_run(const struct workload *workload, int socket, struct progress *progress);
