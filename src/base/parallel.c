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
	pthread_mutex_t lock; /* guards all below */
	pthread_cond_t member_left;
	unsigned joined, left;
	size_t failed_job;
	int error;
	char message[MESSAGE_MAX];
};

static void *work(void *argument)
{
	struct team *team = argument;
	const struct parallel *parallel = team->parallel;
	unsigned thread;
	size_t job;
	int err = 0;

	pthread_mutex_lock(&team->lock);
	thread = team->joined++;
	pthread_mutex_unlock(&team->lock);
	while (err == 0 && (job = team->next_job++) < parallel->jobs)
		err = parallel->run(parallel->context, job, thread);

	pthread_mutex_lock(&team->lock);
	if (err < 0 && job < team->failed_job) {
		team->next_job = parallel->jobs;
		team->failed_job = job;
		team->error = err;
		snprintf(team->message, sizeof(team->message), "%s", rf_last_error());
	}
	team->left++;
	pthread_cond_signal(&team->member_left);
	pthread_mutex_unlock(&team->lock);
	return NULL;
}

static void watch_until_done(struct team *team, unsigned members)
{
	pthread_mutex_lock(&team->lock);
	while (team->left < members) {
		struct timespec until = to_timespec(now_ns() + WATCH_INTERVAL);

		if (!pthread_cond_clockwait(&team->member_left, &team->lock, CLOCK_MONOTONIC,
					    &until))
			continue;
		pthread_mutex_unlock(&team->lock);
		team->parallel->watch(team->parallel->context);
		pthread_mutex_lock(&team->lock);
	}
	pthread_mutex_unlock(&team->lock);
}

int parallel_run(const struct parallel *parallel)
{
	struct team team = { parallel, .lock = PTHREAD_MUTEX_INITIALIZER,
			     .member_left = PTHREAD_COND_INITIALIZER, .failed_job = SIZE_MAX };
	size_t wanted = MIN(MIN(parallel->threads, parallel->jobs), MAX_PARALLEL_THREADS);
	pthread_t threads[MAX_PARALLEL_THREADS];
	unsigned started = 0;

	while (wanted > 1 && started < wanted &&
	       !pthread_create(&threads[started], NULL, work, &team))
		started++;
	if (!started)
		work(&team);
	else if (parallel->watch)
		watch_until_done(&team, started);
	while (started)
		pthread_join(threads[--started], NULL);
	return team.error ? fail(-team.error, "%s", team.message) : 0;
}
