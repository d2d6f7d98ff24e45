#include <fcntl.h>

#include "base/cleanup.h"
#include "server/budget.h"
#include "server/server.h"

/* A worker with a slot to hand is worth this many more jobs than one that has none. */
#define SLOT_PREFERENCE 1

static void job_free(struct job *job)
{
	vec_free(&job->payload);
	vec_free(&job->strikes.blamed);
	free(job->cause);
}

void schedule_free(struct schedule *schedule)
{
	vec_each (job, &schedule->jobs)
		job_free(job);
	vec_free(&schedule->jobs);
}

static void leave_worker(struct job *job, enum job_state state)
{
	if (job->worker)
		take(job->worker)->load--;
	job->state = state;
}

static void remove_job(struct server *server, struct job *job)
{
	leave_worker(job, JOB_DONE);
	if (job->slot)
		slot_table_put_back(server, job->slot);
	job_free(job);
	vec_remove(&server->schedule.jobs, job);
}

static int add_job(struct schedule *schedule, enum ticket_kind kind, struct position at,
		   int worker_id)
{
	struct job job = {
		.ticket = { ++schedule->last_id, schedule->generation, kind, at, worker_id },
		.worker_id = worker_id,
		.strikes = { .crashed_on = NO_SAMPLE, .stalled_on = NO_SAMPLE },
	};

	job.ticket.threads = schedule->first_threads;
	schedule->first_threads = 0;
	return vec_push(&schedule->jobs, job);
}

void job_fail(struct server *server, struct job *job, int error)
{
	job->error = error;
	job->cause = strdup(rf_last_error());
	leave_worker(job, JOB_FAILED);
	/* Reads may yet land in it, or it may never have been made. */
	if (job->slot)
		slot_table_retire(server, take(job->slot));
	server->schedule.halted |= !job_is_stale(&server->schedule, job);
}

void job_revoke(struct server *server, struct job *job)
{
	leave_worker(job, JOB_QUEUED);
	if (job->slot)
		slot_table_retire(server, take(job->slot));
}

static struct job *first_current(const struct schedule *schedule)
{
	vec_each (job, &schedule->jobs)
		if (!job_is_stale(schedule, job))
			return job;
	return NULL;
}

bool job_is_urgent(const struct server *server, const struct job *job)
{
	return server->consumer.sent == server->consumer.taken &&
	       job == first_current(&server->schedule);
}

struct job *schedule_find(const struct schedule *schedule, uint64_t ticket,
			  const struct worker *worker)
{
	vec_each (job, &schedule->jobs)
		if (job->ticket.id == ticket && job->worker == worker)
			return job;
	return NULL;
}

/* An earlier generation's job is kept only while its worker may be writing the slot. */
static void drop_stale_jobs(struct server *server)
{
	struct schedule *schedule = &server->schedule;

	for (size_t i = 0;
	     i < schedule->jobs.count && job_is_stale(schedule, &schedule->jobs.at[i]);) {
		struct job *job = &schedule->jobs.at[i];

		if (job->state == JOB_ASKING)
			budget_refuse(job);
		if (job->state == JOB_SENT)
			i++;
		else
			remove_job(server, job);
	}
}

int schedule_start(struct server *server, const struct wire_start *start)
{
	struct schedule *schedule = &server->schedule;
	struct wire_started started;
	const char *cause;
	int err;

	if (start->generation <= schedule->generation)
		return fail_protocol("a generation that isn't new");
	err = workload_enter(&server->workload, start, &started);
	cause = err < 0 ? rf_last_error() : "";
	started.error = err;
	schedule->generation = start->generation;
	schedule->submitted = start->submitted;
	schedule->any_order = start->submitted && start->any_order;
	schedule->halted = err < 0;
	schedule->next = started.at;
	if (err < 0)
		prefetcher_stop(&server->prefetcher);
	else
		prefetcher_start(&server->prefetcher, &server->workload, &started.at);
	schedule->first_threads = server->zygote.pid ? 0 : server->workload.first_threads;
	channel_queue_value_and_text(&server->consumer.peer.channel, MESSAGE_STARTED, started,
				     cause);
	return 0;
}

int schedule_submit(struct server *server, const struct wire_ticket *ticket, struct unread payload)
{
	struct schedule *schedule = &server->schedule;
	struct position at = ticket->at;
	int err;

	/* Workers trust a position, so it has to be one of the order's. */
	if ((ticket->kind == TICKET_POSITION && order_enter(&server->workload.order, &at) < 0) ||
	    !schedule->submitted || ticket->generation != schedule->generation ||
	    ticket->kind > TICKET_OPAQUE || ticket->worker < ANY_WORKER ||
	    ticket->worker >= server->workload.options.workers)
		return fail_protocol("a ticket that cannot be submitted");
	err = add_job(schedule, (enum ticket_kind)ticket->kind, at, ticket->worker);
	return err < 0 ? err
		       : bytes_append(&schedule->jobs.at[schedule->jobs.count - 1].payload,
				      payload.data, payload.size);
}

static struct job *find_sent(struct server *server, struct worker *worker, uint64_t ticket)
{
	struct job *job = schedule_find(&server->schedule, ticket, worker);

	return job && job->state == JOB_SENT ? job : NULL;
}

int schedule_on_need(struct server *server, struct worker *worker, struct message *message)
{
	struct wire_grant need;
	struct job *job = unread_value(&message->body, &need) < 0
				  ? NULL
				  : find_sent(server, worker, need.ticket);

	if (!job || !need.bytes || need.bytes > INT64_MAX)
		return fail_protocol("a worker asked for memory that no ticket of its needs");
	job->state = JOB_ASKING;
	job->needed_bytes = need.bytes;
	if (job->slot)
		slot_table_put_back(server, take(job->slot));
	return 0;
}

int schedule_on_receipt(struct server *server, struct worker *worker, struct message *message)
{
	struct wire_receipt receipt;
	struct job *job = unread_value(&message->body, &receipt) < 0
				  ? NULL
				  : find_sent(server, worker, receipt.ticket);
	const char *cause;

	if (!job || receipt.generation != job->ticket.generation)
		return fail_protocol("a receipt for a ticket that the worker doesn't have");
	if (receipt.error < 0) {
		if (unread_text(&message->body, &cause) < 0)
			return -EPROTO;
		error_set("%s", cause);
		job_fail(server, job, receipt.error);
		return 0;
	}
	if (!job->slot || job->slot->filled == (message->fd >= 0))
		return fail_protocol("a receipt with no slot, or with a second descriptor");
	if (!job->slot->filled)
		job->slot->fd = take_fd(&message->fd);
	job->slot->filled = true;
	if (server->workload.options.seal == RF_SEAL_STRICT)
		job->slot->owner = NULL;
	workload_note_batch(&server->workload, job->needed_bytes);
	job->work = receipt.work;
	job->work.worker_id = worker->id;
	leave_worker(job, JOB_DONE);
	return 0;
}

void schedule_recall(struct server *server, const struct worker *worker)
{
	vec_each (job, &server->schedule.jobs) {
		if (job->worker == worker) {
			/* Any other worker may be stuck too, and it would wait in line. */
			job->worker_id = (int)worker->id;
			job_revoke(server, job);
		}
	}
}

/* When memory is tight the server keeps the descriptor, so that the trainer can unmap. */
static int descriptor_to_send(const struct server *server, struct account *slot)
{
	bool is_strict = server->workload.options.seal == RF_SEAL_STRICT;
	int copy = slot->fd >= 0 && !is_strict && throttle_is_tight(server)
			   ? fcntl(slot->fd, F_DUPFD_CLOEXEC, 0)
			   : -1;

	slot->transient = is_strict || copy >= 0;
	return copy >= 0 ? copy : take_fd(&slot->fd);
}

static void deliver(struct server *server, struct job *job)
{
	struct consumer *consumer = &server->consumer;
	int fd = descriptor_to_send(server, job->slot);
	struct wire_ready ready = {
		.generation = job->ticket.generation,
		.transient = job->slot->transient,
		.slot = job->slot->id,
		.at = job->ticket.at,
		.next = job->next,
		.steps = job->steps,
		.work = job->work,
		.status = server_status(server),
	};

	channel_queue(&consumer->peer.channel,
		      (struct outgoing){ MESSAGE_READY, &ready, sizeof(ready), .fd = &fd });
	slot_table_lease(&server->slot_table, take(job->slot));
}

static bool may_deliver(const struct server *server)
{
	const struct rf_options *options = &server->workload.options;

	/* What waits in the trainer's socket can't be revoked. */
	if (throttle_is_tight(server) && server->consumer.sent > server->consumer.taken)
		return false;
	/* A consumer within its quota never meets this, so always has a slot to come. */
	return server->slot_table.leases < (uint64_t)(options->max_held + options->prefetch);
}

static bool is_first_of_its_worker(const struct job *first, const struct job *job)
{
	while (first->ticket.worker != job->ticket.worker)
		first++;
	return first == job || job->ticket.worker == ANY_WORKER;
}

/* A failure is final, so it never overtakes. */
static struct job *next_to_deliver(const struct schedule *schedule)
{
	struct job *first = first_current(schedule);

	if (!first || first->state >= JOB_DONE)
		return first;
	for (struct job *job = first;
	     schedule->any_order && job < schedule->jobs.at + schedule->jobs.count; job++)
		if (job->state == JOB_DONE && is_first_of_its_worker(first, job))
			return job;
	return NULL;
}

static void deliver_finished(struct server *server)
{
	struct job *job;

	while ((job = next_to_deliver(&server->schedule)) && may_deliver(server)) {
		if (job->state == JOB_DONE)
			deliver(server, job);
		else
			consumer_send_failure(&server->consumer, job->ticket.generation, job->error,
					      job->cause ? job->cause : "out of memory");
		server->consumer.sent++;
		prefetcher_pass(&server->prefetcher, &job->next);
		remove_job(server, job);
	}
}

static struct worker *choose_worker(const struct server *server, const struct job *job,
				    bool may_grow)
{
	const struct worker_pool *pool = &server->pool;
	struct worker *lightest = NULL;
	struct worker *with_slot = NULL;

	for (size_t worker_id = 0; worker_id < pool->entries.count; worker_id++) {
		struct worker *worker = pool->entries.at[worker_id].worker;

		if (!worker ||
		    (job->worker_id != ANY_WORKER && (size_t)job->worker_id != worker_id))
			continue;
		if (!lightest || worker->load < lightest->load)
			lightest = worker;
		if (worker->idle_slots && (!with_slot || worker->load < with_slot->load))
			with_slot = worker;
	}
	if (with_slot && (!may_grow || with_slot->load <= lightest->load + SLOT_PREFERENCE))
		return with_slot;
	return may_grow || job_is_urgent(server, job) ? lightest : NULL;
}

static int send_ticket(struct server *server, struct job *job, struct worker *worker)
{
	scoped(bytes_free) byte_vec tail = { 0 };

	if (bytes_append(&tail, job->strikes.blamed.at,
			 job->strikes.blamed.count * sizeof(struct wire_blame)) < 0 ||
	    bytes_append(&tail, job->payload.at, job->payload.count) < 0)
		return -ENOMEM;
	job->state = JOB_SENT;
	job->worker = worker;
	job->slot = budget_sets_slots_aside(server)
			    ? slot_table_claim_idle(&server->slot_table, worker, 0)
			    : NULL;
	job->ticket.slot = job->slot ? job->slot->id : 0;
	job->ticket.blamed = job->strikes.blamed.count;
	worker->load++;
	channel_queue(&worker->peer.channel,
		      (struct outgoing){ MESSAGE_TICKET, &job->ticket, sizeof(job->ticket), tail.at,
					 tail.count });
	return 0;
}

static int add_next_step(struct server *server)
{
	struct schedule *schedule = &server->schedule;
	const struct order *order = &server->workload.order;
	int err = add_job(schedule, TICKET_POSITION, schedule->next, ANY_WORKER);

	if (err < 0 || (err = order_next(order, &schedule->next)) < 0)
		return err;
	schedule->jobs.at[schedule->jobs.count - 1].next = schedule->next;
	schedule->jobs.at[schedule->jobs.count - 1].steps = order_steps(order, &schedule->next);
	return 0;
}

/* Hands out jobs in order, as far ahead of the consumer as prefetch and memory allow. */
static int dispatch(struct server *server)
{
	struct schedule *schedule = &server->schedule;
	uint64_t ahead = server->consumer.sent - server->consumer.taken;
	uint64_t slots_promised = 0, unconsumed = ahead;

	/* The trainer may yet move elsewhere, as it does when it loads a state. */
	if (server->prefetcher.workload && !server->consumer.has_wanted)
		return 0;
	server->prefetch_again_at = prefetcher_advance(&server->prefetcher, unconsumed);
	for (size_t i = 0; ahead < (uint64_t)server->workload.options.prefetch; i++) {
		struct worker *worker;
		struct job *job;
		int err;

		if (i == schedule->jobs.count) {
			if (!schedule->generation || schedule->submitted || schedule->halted ||
			    (ahead > unconsumed &&
			     !prefetcher_covers(&server->prefetcher, ahead - unconsumed)))
				return 0;
			if ((err = add_next_step(server)) < 0)
				return err;
		}
		job = &schedule->jobs.at[i];
		if (job->state == JOB_QUEUED) {
			worker = choose_worker(server, job,
					       budget_has_room(server, slots_promised + 1));
			if (!worker)
				return 0;
			if (send_ticket(server, job, worker) < 0)
				return -ENOMEM;
		}
		/* It has the other workers' cores. */
		if (job->ticket.threads && job->worker && !job_is_stale(schedule, job))
			return 0;
		slots_promised += job->worker && !job->slot;
		ahead += !job_is_stale(schedule, job);
	}
	return 0;
}

int schedule_advance(struct server *server)
{
	int err;

	drop_stale_jobs(server);
	deliver_finished(server);
	budget_trim(server);
	/* Delivery makes the next job the oldest, which may take what it couldn't before. */
	while ((err = budget_grant(server)) > 0)
		deliver_finished(server);
	return err < 0 ? err : dispatch(server);
}
