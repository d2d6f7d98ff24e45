#include "server/budget.h"

#include "batch/slot.h"
#include "server/server.h"

static uint64_t whole_budget(const struct server *server)
{
	return workload_budget(&server->workload);
}

static uint64_t prefetch_budget(const struct server *server)
{
	return MIN(whole_budget(server), server->throttle.allowance);
}

static uint64_t left_of(uint64_t budget, uint64_t used)
{
	return budget - MIN(budget, used);
}

bool budget_has_room(const struct server *server, uint64_t slots)
{
	return slots * server->slot_table.typical <=
	       left_of(prefetch_budget(server), slot_table_charged(&server->slot_table));
}

static bool is_ample(const struct server *server)
{
	uint64_t slots = (uint64_t)server->workload.options.prefetch + server->schedule.most_held;

	return !throttle_is_tight(server) &&
	       2 * slots * server->slot_table.typical <= whole_budget(server);
}

static bool grants_late(const struct server *server)
{
	return server->zygote.pid && server->slot_table.typical >= LARGE_BATCH && is_ample(server);
}

/* A Python dataset may change as it is read, so its batches aren't to be made twice. */
static bool avoids_revoking(const struct server *server)
{
	return !server->workload.dataset.samples;
}

bool budget_sets_slots_aside(const struct server *server)
{
	return !grants_late(server) && (is_ample(server) || !avoids_revoking(server));
}

static void answer(struct job *job, const struct account *slot)
{
	struct wire_grant grant = { job->ticket.id, slot ? slot->id : 0, slot ? slot->size : 0 };

	channel_queue_value(&job->worker->peer.channel, MESSAGE_GRANT, grant);
}

void budget_refuse(struct job *job)
{
	answer(job, NULL);
}

/* Revokes the latest finished batch after `job`, which is the one whose loss costs least. */
static bool revoke_after(struct server *server, const struct job *job)
{
	struct schedule *schedule = &server->schedule;

	for (struct job *later = schedule->jobs.at + schedule->jobs.count - 1; later > job;
	     later--) {
		if (later->state == JOB_DONE) {
			job_revoke(server, later);
			return true;
		}
	}
	return false;
}

static uint64_t charged_after_freeing(const struct slot_table *slot_table)
{
	return slot_table_charged(slot_table) - slot_table_totals(slot_table).freeing;
}

static void make_room(struct server *server, const struct job *job, uint64_t budget,
		      bool may_revoke)
{
	uint64_t size = slot_size_for(job->needed_bytes);

	while (size > left_of(budget, charged_after_freeing(&server->slot_table)))
		if (!slot_table_retire_idle(server, NULL) &&
		    !(may_revoke && revoke_after(server, job)))
			return;
}

/* The urgent job doesn't fit. Unless more memory is on its way back, someone has to be told. */
static int report_shortage(struct server *server, struct job *job)
{
	struct slot_table_totals totals = slot_table_totals(&server->slot_table);
	uint64_t size = slot_size_for(job->needed_bytes);
	struct wire_starved starved = { server->consumer.releases, totals.leased, size };
	struct schedule *schedule = &server->schedule;

	if (size > left_of(whole_budget(server), totals.abandoned))
		return fail(ENOMEM,
			    "a batch needs %s, but workers that cannot be killed hold %s of the %s "
			    "memory budget",
			    size_phrase(size).text, size_phrase(totals.abandoned).text,
			    size_phrase(whole_budget(server)).text);
	if (size <= left_of(whole_budget(server), totals.abandoned + totals.leased) ||
	    (schedule->starved.ticket == job->ticket.id &&
	     schedule->starved.releases == starved.releases))
		return 0;
	schedule->starved.ticket = job->ticket.id;
	schedule->starved.releases = starved.releases;
	channel_queue_value(&server->consumer.peer.channel, MESSAGE_STARVED, starved);
	return 0;
}

static uint64_t size_that_fits(struct server *server, const struct job *job, uint64_t budget)
{
	return workload_slot_size(&server->workload, job->needed_bytes,
				  left_of(budget, slot_table_charged(&server->slot_table)));
}

/*
 * Slots can't move between workers, so each would come to have enough for the trainer's batches
 * too. A batch that is made and waits in its worker is as good as prefetched.
 */
static bool has_its_share(const struct server *server, const struct worker *worker)
{
	const struct rf_options *options = &server->workload.options;
	uint64_t wanted = (uint64_t)options->prefetch - 1 + left_of(server->schedule.most_held, 2);
	uint64_t owned = 0;

	vec_each (account, &server->slot_table.accounts)
		owned += (*account)->owner == worker && (*account)->state != SLOT_RETIRED;
	return owned >= 2 && owned * (uint64_t)options->workers >= wanted;
}

/* Leaves the job asking if it has to wait. An error is the job's, not the server's. */
static int find_slot(struct server *server, struct job *job)
{
	bool urgent = job_is_urgent(server, job);
	uint64_t size;
	int err = workload_check_budget(&server->workload, job->needed_bytes);

	if (err < 0)
		return err;
	job->slot = slot_table_claim_idle(&server->slot_table, job->worker, job->needed_bytes);
	if (job->slot)
		return 0;
	/* Slots cannot grow, so a larger one takes the place of one that is too small. */
	slot_table_retire_idle(server, job->worker);
	if (!urgent && grants_late(server) && !server->schedule.any_order &&
	    has_its_share(server, job->worker))
		return 0;
	throttle_before_growth(server);
	make_room(server, job, prefetch_budget(server), urgent && !avoids_revoking(server));
	if (urgent && avoids_revoking(server))
		make_room(server, job, whole_budget(server), true);
	size = size_that_fits(server, job, urgent ? whole_budget(server) : prefetch_budget(server));
	if (!size)
		return urgent ? report_shortage(server, job) : 0;
	/* An epoch's last batch may be any part of a whole one. */
	if (job->next.epoch <= job->ticket.at.epoch || size > server->slot_table.typical)
		server->slot_table.typical = size;
	job->slot = slot_table_add(&server->slot_table, job->worker, size);
	return job->slot ? 0 : fail_no_memory();
}

int budget_grant(struct server *server)
{
	vec_each (job, &server->schedule.jobs) {
		int err;

		if (job->slot || job->state == JOB_FAILED || job_is_stale(&server->schedule, job))
			continue;
		if (job->state != JOB_ASKING && (server->schedule.any_order || grants_late(server)))
			continue;
		/* An older step that has yet to ask goes first. */
		if (job->state != JOB_ASKING)
			break;
		err = find_slot(server, job);
		if (err < 0) {
			budget_refuse(job);
			job_fail(server, job, err);
			return 1;
		}
		if (!job->slot && grants_late(server))
			continue;
		if (!job->slot)
			break;
		job->state = JOB_SENT;
		answer(job, job->slot);
	}
	return 0;
}

void budget_trim(struct server *server)
{
	const struct consumer *consumer = &server->consumer;
	const struct slot_table *slot_table = &server->slot_table;
	struct schedule *schedule = &server->schedule;
	uint64_t held = left_of(slot_table->leases, consumer->sent - consumer->taken);
	uint64_t prefetch = (uint64_t)server->workload.options.prefetch;
	uint64_t most_slots;

	/* Slots can't move between workers, so a few spares save remaking them as load shifts. */
	schedule->most_held = MAX(schedule->most_held, held);
	most_slots = schedule->most_held + prefetch + prefetch / 2 + 1;
	if (slot_table->accounts.count <= most_slots &&
	    slot_table_charged(slot_table) <= prefetch_budget(server))
		return;
	for (;;) {
		struct slot_table_totals totals = slot_table_totals(slot_table);
		bool over_budget = slot_table_charged(slot_table) - totals.freeing >
					   prefetch_budget(server) &&
				   totals.usable_slots > held + 1;

		if (!over_budget && totals.usable_slots <= most_slots)
			return;
		if (!slot_table_retire_idle(server, NULL) &&
		    !(over_budget && schedule->jobs.count && !avoids_revoking(server) &&
		      revoke_after(server, schedule->jobs.at)))
			return;
	}
}
