/*
 * Runs ahead through a rank's order, and has the fetcher hold each range from before its first step
 * until after its last. Nothing here blocks.
 */
#pragma once

#include <sys/queue.h>

#include "remote/connection.h"
#include "worker/workload.h"

struct held_range {
	const void *key; /* its file_range, or its sample file's name */
	TAILQ_ENTRY(held_range) link;
	uint64_t last_step, bytes;
	uint32_t id;
};

/* A zeroed one is off. It mustn't be moved. Steps count from its start. */
struct prefetcher {
	const struct workload *workload;
	struct order order; /* a borrowed copy with its own memo */
	struct connection connection;
	uint64_t restarts;

	struct position oldest, next; /* of steps `made` and `planned` */
	uint64_t made, planned;
	uint64_t epoch_end; /* the latest that it has planned up to */
	struct batch_indices indices;
	size_t extents_planned; /* of step `planned` */
	bool has_indices;

	void *by_key;
	TAILQ_HEAD(, held_range) by_step;
	uint64_t bytes;
	size_t count, most;
	VEC(uint32_t) free_ids;
};

/* It stays off for a workload that has no URLs. */
void prefetcher_start(struct prefetcher *it, const struct workload *workload,
		      const struct position *at);
void prefetcher_stop(struct prefetcher *it);

/* The oldest step has been made, and `next` follows it. */
void prefetcher_pass(struct prefetcher *it, const struct position *next);

/*
 * Works for about a millisecond. `unconsumed` of the steps that have been made are yet to reach the
 * trainer. Returns when to call it again, unless a step passes first.
 */
uint64_t prefetcher_advance(struct prefetcher *it, uint64_t unconsumed);

/* Whether it holds the ranges of the step that many after the oldest. */
static inline bool prefetcher_covers(const struct prefetcher *prefetcher, uint64_t ahead)
{
	return !prefetcher->workload || prefetcher->made + ahead < prefetcher->planned;
}
