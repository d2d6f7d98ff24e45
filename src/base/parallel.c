#include "base/parallel.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/error.h"
#include "ringfeed.h"

#define WATCH_INTERVAL (100 * MILLISECOND)

struct team {
	const struct parallel *parallel;
	_Atomic size_t next_job;
	_Atomic unsigned next_thread;
	pthread_mutex_t lock; /* guards all below */
	size_t failed_job;
	int error;
	char message[MESSAGE_MAX];
};

static void *work(void *argument)
{
	struct team *team = argument;
	const struct parallel *parallel = team->parallel;
	unsigned thread = team->next_thread++;
	size_t job;
	int err = 0;

	while (err == 0 && (job = team->next_job++) < parallel->jobs)
		err = parallel->run(parallel->context, job, thread);

	pthread_mutex_lock(&team->lock);
	if (err < 0 && job < team->failed_job) {
		team->next_job = parallel->jobs;
		team->failed_job = job;
		team->error = err;
		snprintf(team->message, sizeof(team->message), "%s", rf_last_error());
	}
	pthread_mutex_unlock(&team->lock);
	return NULL;
}

static void watch_and_join(const struct parallel *parallel, pthread_t thread)
{
	while (parallel->watch) {
		struct timespec until = to_timespec(now_ns() + WATCH_INTERVAL);

		if (pthread_clockjoin_np(thread, NULL, CLOCK_MONOTONIC, &until) == 0)
			return;
		parallel->watch(parallel->context);
	}
	pthread_join(thread, NULL);
}

int parallel_run(const struct parallel *parallel)
{
	struct team team = { parallel, .lock = PTHREAD_MUTEX_INITIALIZER, .failed_job = SIZE_MAX };
	size_t wanted = MIN(MIN(parallel->threads, parallel->jobs), MAX_PARALLEL_THREADS);
	pthread_t threads[MAX_PARALLEL_THREADS];
	unsigned started = 0;

	while (wanted > 1 && started < wanted &&
	       !pthread_create(&threads[started], NULL, work, &team))
		started++;
	if (!started)
		work(&team);
	while (started)
		watch_and_join(parallel, threads[--started]);
	return team.error ? fail(-team.error, "%s", team.message) : 0;
}
