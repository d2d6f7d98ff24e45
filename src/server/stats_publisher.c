#include "server/server.h"

#define INTERVAL (50 * MILLISECOND)

int publisher_open(struct server *server, int fd)
{
	struct stats_publisher *publisher = &server->publisher;
	int err = publisher->stats_page ? fail_protocol("a second board")
					: stats_page_map(fd, true, &publisher->stats_page);

	if (err < 0)
		return err;
	host_find_quota(&server->workload.host, &publisher->quota);
	publisher->earlier_restarts = publisher->stats_page->server.worker_restarts;
	publisher->earlier_network = publisher->stats_page->server.network;
	publisher->stats_page->server.pid = getpid();
	publisher->stats_page->server.cpus = host_allowed_cpus();
	publisher->stats_page->server.quota_millicpus = publisher->quota.millicpus;
	return 0;
}

static struct stats_page_worker describe(const struct server *server, const struct worker *worker)
{
	struct stats_page_worker entry = { worker->pid, ACTIVITY_IDLE, worker->load, -1,
					   NO_SAMPLE };

	vec_each (job, &server->schedule.jobs) {
		if (job->worker != worker)
			continue;
		if (job->state == JOB_SENT)
			entry.activity = worker->warned ? ACTIVITY_STALLED : ACTIVITY_WORKING;
		else if (entry.activity == ACTIVITY_IDLE)
			entry.activity = ACTIVITY_AWAITING_MEMORY;
		if (entry.step < 0 || job->ticket.id == worker->progress->ticket)
			entry.step = (int64_t)job->ticket.at.step;
	}
	if (worker->load) {
		int64_t sample = worker->progress->sample;

		entry.sample = sample < UNNUMBERED ? sample : NO_SAMPLE;
		entry.quiet_ns = worker->patience.waited;
	}
	return entry;
}

static void post_memory(const struct server *server, struct stats_page_server *to)
{
	uint64_t slots[SLOT_RETIRED + 1] = { 0 };

	vec_each (account, &server->slot_table.accounts)
		slots[(*account)->state]++;
	to->idle_slots = slots[SLOT_IDLE];
	to->busy_slots = slots[SLOT_BUSY];
	to->leased_slots = slots[SLOT_LEASED];
	to->retired_slots = slots[SLOT_RETIRED];
	to->prefetch = throttle_prefetch(server);
	to->wanted_prefetch = (uint64_t)server->workload.options.prefetch;
	to->memory_budget = (uint64_t)server->workload.options.memory;
	to->memory_used = slot_table_charged(&server->slot_table);
	to->memory_limit = server->throttle.memory.limit;
	to->memory_room = server->throttle.memory.room;
	to->is_under_pressure = throttle_is_cut(server);
}

void publisher_publish(struct server *server, uint64_t now, bool is_going_idle)
{
	struct stats_publisher *publisher = &server->publisher;
	size_t count = MIN(server->pool.entries.count, STATS_PAGE_WORKERS);
	struct stats_page_server *to;

	if (!publisher->stats_page || (!is_going_idle && now - publisher->published_at < INTERVAL))
		return;
	publisher->published_at = now;
	to = &publisher->stats_page->server;
	post_memory(server, to);
	for (size_t id = 0; id < count; id++) {
		const struct worker *worker = server->pool.entries.at[id].worker;

		to->workers[id] = worker ? describe(server, worker)
					 : (struct stats_page_worker){ .step = -1,
								       .sample = NO_SAMPLE };
	}
	to->worker_count = count;
	stats_page_post_network(to, &publisher->earlier_network, server->remote);
	to->worker_restarts = publisher->earlier_restarts + server->pool.restarts;
	if (publisher->quota.millicpus && now - publisher->quota_read_at >= INTERVAL) {
		publisher->quota_read_at = now;
		host_count_throttling(&publisher->quota, &to->cpu_periods, &to->throttled_periods);
	}
}
