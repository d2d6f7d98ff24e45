#pragma once

#include "base/util.h"

#define MAX_PARALLEL_THREADS 64

/* Independent jobs, taken in order by threads that last only as long as they do. */
struct parallel {
	size_t jobs;
	unsigned threads; /* with one, or one job, the caller does them itself */
	void *context;

	/* `thread` is below MAX_PARALLEL_THREADS. No job starts after one has failed. */
	int (*run)(void *context, size_t job, unsigned thread);

	/* Called ten times a second on the caller's thread, while others work. May be NULL. */
	void (*watch)(void *context);
};

/* Returns 0, or the failure of the earliest job that failed, with its message. */
int parallel_run(const struct parallel *parallel);
