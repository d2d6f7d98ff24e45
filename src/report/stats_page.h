/*
 * A loader's figures, in a memfd that its trainer and server write, and that `top` and the metrics
 * file are read from. Nothing is locked, so a reader works on a copy and trusts none of it.
 */
#pragma once

#include "remote/remote.h"
#include "report/waits.h"

#define STATS_PAGE_NAME "ringfeed-stats"
#define STATS_PAGE_VERSION 3
#define STATS_PAGE_WORKERS 128

/* Totals at one time. Each time is CLOCK_MONOTONIC's. */
struct tally {
	uint64_t at_ns;
	uint64_t batches, samples, bytes, skipped;
	uint64_t wait_ns;
	uint64_t plan_ns, slot_ns, read_ns, collate_ns, decode_ns;
	uint64_t copy_ns;    /* the part of read_ns that never left the page cache */
	uint64_t asleep_ns;  /* and the part that was spent in Python */
	uint64_t network_ns; /* or waiting for the fetcher */
	uint64_t fetched_bytes, retries;
	uint64_t starved_ns;
	uint64_t cpu_periods, throttled_periods;
};

enum stats_page_role {
	ROLE_PRIVATE,  /* it has a server of its own, or workers=0 */
	ROLE_SHARER,   /* `ringfeed serve` */
	ROLE_CONSUMER, /* of a shared server, so its stats page has no server's half */
};

struct stats_page_trainer {
	int64_t pid;
	uint64_t role, consumers;
	uint64_t rank, world_size;
	uint64_t epoch, step, steps;
	uint64_t workers, threads;
	uint64_t worker_restarts, server_restarts;
	uint64_t waiting_since;	    /* 0 unless it is in a call for a batch */
	uint64_t starved_ns;	    /* of a sharer's waits, those for memory */
	struct tally first, latest; /* as of those batches */
	struct waits waits;
	char engine[16];
	char source[256]; /* the first, as it was typed */
};

enum stats_page_activity {
	ACTIVITY_ABSENT, /* its id is being filled */
	ACTIVITY_IDLE,
	ACTIVITY_WORKING,
	ACTIVITY_AWAITING_MEMORY,
	ACTIVITY_STALLED, /* for long enough to have been warned of */
};

struct stats_page_worker {
	int64_t pid;
	uint64_t activity;
	uint64_t batches;     /* that it has in hand */
	int64_t step, sample; /* -1 for none */
	uint64_t quiet_ns;    /* since it last made progress */
};

struct stats_page_server {
	int64_t pid;
	uint64_t prefetch, wanted_prefetch;
	uint64_t memory_budget, memory_used;
	uint64_t memory_limit, memory_room; /* of the cgroup or host */
	uint64_t is_under_pressure;	    /* which, and not the budget, is what limits prefetch */
	uint64_t idle_slots, busy_slots, leased_slots, retired_slots;
	uint64_t cpus, quota_millicpus; /* 0 for no quota */
	uint64_t cpu_periods, throttled_periods;
	uint64_t worker_restarts; /* by every server so far; the trainer hears only with a batch */
	int64_t fetcher_pid;	  /* 0 if there are no URLs */
	struct remote_figures network; /* likewise by every fetcher */
	uint64_t worker_count;
	struct stats_page_worker workers[STATS_PAGE_WORKERS];
};

struct stats_page {
	uint64_t version;
	struct stats_page_trainer trainer;
	struct stats_page_server server;
};

/* Returns its descriptor. */
int stats_page_create(struct stats_page **stats_page);

/* Checks the seals and the version. The caller keeps `fd`. */
int stats_page_map(int fd, bool writable, struct stats_page **stats_page);
void stats_page_unmap(struct stats_page *stats_page);

/* `earlier` is what earlier servers posted. */
void stats_page_post_network(struct stats_page_server *to, const struct remote_figures *earlier,
			     const struct remote *remote);

/* A copy whose strings end and whose counts are in range. */
void stats_page_copy(struct stats_page *to, const struct stats_page *from);

/* The totals as of the latest batch or, during a wait, as of `now`. */
struct tally stats_page_tally(const struct stats_page *stats_page, uint64_t now);
