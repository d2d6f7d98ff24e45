/* Memory that one process's decoders share. A thread waits until its part is free. */
#pragma once

#include <pthread.h>

#include "base/util.h"

/* A zeroed one has no limit. */
struct quota {
	pthread_mutex_t lock;
	pthread_cond_t is_freed;
	uint64_t limit, used;
};

struct quota_claim {
	struct quota *quota;
	uint64_t bytes;
};

/* A thread holds one claim at a time. -ENOMEM if it could never fit. */
int quota_take(struct quota_claim *claim, struct quota *quota, uint64_t bytes);
void quota_release(struct quota_claim *claim);
