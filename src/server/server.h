/*
 * The server's state. One thread, one loop: each event updates this state, then schedule_advance()
 * does whatever has become possible.
 */
#pragma once

#include "server/consumer.h"
#include "server/counter.h"
#include "server/schedule.h"
#include "server/slot_table.h"
#include "server/stats_publisher.h"
#include "server/throttle.h"
#include "server/worker_pool.h"
#include "server/zygote_link.h"
#include "watch/watch.h"
#include "worker/prefetcher.h"

struct server {
	struct workload workload;
	struct remote *remote;
	struct prefetcher prefetcher;
	uint64_t prefetch_again_at;
	struct logger log; /* goes to the consumer */
	struct stall_limits limits;
	int epoll;

	struct stats_publisher publisher;
	struct consumer consumer;
	struct counter counter;
	struct worker_pool pool;
	struct zygote_link zygote;
	struct slot_table slot_table;
	struct schedule schedule;
	struct throttle throttle;
	struct watch watch;
};

/* Serves until the consumer goes, and returns 0; or fails. */
int server_loop(struct server *server, int trainer_pidfd);
