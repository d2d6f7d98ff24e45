#pragma once

#include <time.h>

#include "base/util.h"

#define MICROSECOND ((uint64_t)1000)
#define MILLISECOND ((uint64_t)1000000)
#define SECOND ((uint64_t)1000000000)
#define NEVER UINT64_MAX

static inline uint64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

static inline struct timespec to_timespec(uint64_t ns)
{
	return (struct timespec){ .tv_sec = (time_t)(ns / SECOND), .tv_nsec = (long)(ns % SECOND) };
}

static inline uint64_t from_timespec(struct timespec time)
{
	return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

static inline uint64_t wall_clock_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return from_timespec(now);
}

static inline double to_seconds(uint64_t ns)
{
	return (double)ns / (double)SECOND;
}

/* A timeout for poll() that ends no earlier than `deadline`. */
static inline int milliseconds_until(uint64_t deadline)
{
	uint64_t now = now_ns();

	if (deadline == NEVER)
		return -1;
	return deadline <= now ? 0 : (int)MIN(divide_up(deadline - now, MILLISECOND), INT32_MAX);
}

/*
 * Time spent waiting on another process, by one that looks about once a `tick`. A much longer
 * gap means that the waiter was suspended too, or busy, so it counts as two ticks.
 */
struct patience {
	uint64_t waited;
	uint64_t looked_at;
};

static inline void patience_reset(struct patience *patience, uint64_t now)
{
	*patience = (struct patience){ .looked_at = now };
}

static inline uint64_t patience_spend(struct patience *patience, uint64_t now, uint64_t tick)
{
	patience->waited += MIN(now - patience->looked_at, 2 * tick);
	patience->looked_at = now;
	return patience->waited;
}

/* The times that follow from the stall_timeout option. */
struct stall_limits {
	uint64_t tick;
	uint64_t warn;
	uint64_t give_up;
};

static inline struct stall_limits stall_limits_from(double stall_timeout)
{
	uint64_t give_up = (uint64_t)(stall_timeout * (double)SECOND);

	return (struct stall_limits){
		.tick = CLAMP(give_up / 8, MILLISECOND, 250 * MILLISECOND),
		.warn = give_up > 30 * SECOND ? 30 * SECOND : give_up / 2,
		.give_up = give_up,
	};
}
