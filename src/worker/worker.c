#include "worker/worker.h"

#include <poll.h>
#include <sys/prctl.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/os/memfd.h"
#include "batch/slot.h"
#include "worker/crash.h"

#define SPARE_JOBS 4
#define SCRATCH_AHEAD (4 * MIB)
#define LONGEST_SILENCE MILLISECOND
#define WAIT_FOR_A_GRANT (5 * MILLISECOND)
#define HEARTBEAT_INTERVAL_MS 25

enum job_state {
	JOB_FREE,
	JOB_ASKING, /* for a slot */
	JOB_READY,
	JOB_READING,
};

struct job {
	enum job_state state;
	struct task task;
	struct external_task external;
};

struct worker {
	const struct workload *workload;
	struct progress *progress;
	struct channel channel;
	const struct external *external;
	bool has_started;
	int error;
	char cause[MESSAGE_MAX];
	VEC(struct job *) jobs; /* an engine points into those that it is reading */
	VEC(struct slot) slots;
	VEC(struct wire_ticket) backlog; /* later than every job, and not yet planned */
};

static struct slot *find_slot(const struct worker *worker, uint64_t id)
{
	vec_each (slot, &worker->slots)
		if (slot->id == id)
			return slot;
	return NULL;
}

static void drop_slot(struct worker *worker, struct slot *slot)
{
	slot_destroy(slot);
	vec_remove(&worker->slots, slot);
}

/* Says which ticket a crash or a stall from here on belongs to. */
static void turn_to(struct worker *worker, const struct job *job)
{
	atomic_store_explicit(&worker->progress->ticket, job ? job->task.ticket.id : 0,
			      memory_order_relaxed);
	progress_at(worker->progress, NO_SAMPLE, NO_FILE);
}

static void end_job(struct job *job)
{
	external_drop(&job->external);
	builder_end(&job->task.builder);
	job->state = JOB_FREE;
}

static void send_receipt(struct worker *worker, struct job *job, int error, int *fd)
{
	const struct task *task = &job->task;
	struct wire_receipt receipt = { task->ticket.id, task->ticket.generation, error,
					task_work(task) };
	const char *cause = rf_last_error();

	channel_queue(&worker->channel,
		      (struct outgoing){ MESSAGE_RECEIPT, &receipt, sizeof(receipt), cause,
					 error ? strlen(cause) + 1 : 0, fd });
	end_job(job);
}

static void find_room(struct worker *worker, struct job *job)
{
	const struct slot *slot = find_slot(worker, job->task.ticket.slot);
	struct wire_grant need = { .ticket = job->task.ticket.id };

	if (!worker->external)
		need.bytes = builder_needs(&job->task.builder);
	else if (job->external.result.handle)
		need.bytes = external_size(&job->external);
	job->state = need.bytes <= (slot ? slot->size : 0) ? JOB_READY : JOB_ASKING;
	if (job->state == JOB_ASKING)
		channel_queue_value(&worker->channel, MESSAGE_NEED, need);
}

static struct job *free_job(struct worker *worker)
{
	scoped_free struct job *made = NULL;

	vec_each (job, &worker->jobs)
		if ((*job)->state == JOB_FREE)
			return *job;
	made = calloc(1, sizeof(*made));
	return made && vec_push(&worker->jobs, made) == 0 ? take(made) : NULL;
}

static int plan_job(struct worker *worker, const struct wire_ticket *ticket, struct unread body)
{
	const struct workload *workload = worker->workload;
	struct job *job = free_job(worker);
	int err = 0;

	if (!job)
		return -ENOMEM;
	job->task.ticket = *ticket;
	turn_to(worker, job);
	/* Opened here so that a failure has a ticket to be reported against. */
	if (worker->error)
		err = fail(-worker->error, "%s", worker->cause);
	else if (!worker->has_started && workload->pipeline)
		err = worker->error = pipeline_start(workload->pipeline, &workload->read_plan,
						     worker->progress);
	if (err < 0 && !worker->has_started)
		snprintf(worker->cause, sizeof(worker->cause), "%s", rf_last_error());
	worker->has_started = true;
	job->external.external = worker->external;
	if (err == 0)
		err = worker->external ? external_plan(&job->external, &job->task, workload, body)
				       : task_plan(&job->task, workload, body);
	if (err < 0)
		send_receipt(worker, job, err, NULL);
	else
		find_room(worker, job);
	return 0;
}

/* With no reads to start early, a plan that is made just in time stays in the CPU's cache. */
static bool only_copies(const struct worker *worker)
{
	const struct pipeline *pipeline = worker->workload->pipeline;

	return worker->has_started && !worker->error && !worker->external && pipeline &&
	       !pipeline->has_sample_steps &&
	       reader_engine(pipeline->storage.reader) == RF_ENGINE_MMAP;
}

static int plan_backlog(struct worker *worker, size_t most)
{
	int err = 0;

	for (; err == 0 && most && worker->backlog.count; most--) {
		err = plan_job(worker, worker->backlog.at, (struct unread){ 0 });
		vec_remove(&worker->backlog, worker->backlog.at);
	}
	return err;
}

static int on_ticket(struct worker *worker, struct unread body)
{
	struct wire_ticket ticket;
	int err = unread_value(&body, &ticket);

	if (err < 0)
		return err;
	if (ticket.slot && !body.size && only_copies(worker))
		return vec_push(&worker->backlog, ticket);
	return plan_backlog(worker, SIZE_MAX) ?: plan_job(worker, &ticket, body);
}

static int make_slot(struct worker *worker, const struct wire_grant *grant)
{
	int err = vec_reserve(&worker->slots, worker->slots.count + 1);

	if (err == 0)
		err = slot_create(&worker->slots.at[worker->slots.count], grant->slot, grant->bytes,
				  worker->workload->options.seal, worker->progress);
	worker->slots.count += err == 0;
	return err;
}

static int on_grant(struct worker *worker, struct unread body)
{
	uint64_t began = now_ns();
	struct job *job = NULL;
	struct wire_grant grant;
	int err = unread_value(&body, &grant);

	if (err < 0)
		return err;
	vec_each (each, &worker->jobs)
		if ((*each)->state == JOB_ASKING && (*each)->task.ticket.id == grant.ticket)
			job = *each;
	if (!job)
		return fail_protocol("a grant that wasn't asked for");
	turn_to(worker, job);
	job->task.ticket.slot = grant.slot;
	job->state = JOB_READY;
	if (!grant.slot)
		end_job(job);
	if (grant.slot && !find_slot(worker, grant.slot))
		err = make_slot(worker, &grant);
	job->task.work.slot_ns += now_ns() - began;
	if (err < 0)
		send_receipt(worker, job, err, NULL);
	return 0;
}

static int on_retire(struct worker *worker, struct unread body)
{
	struct slot *slot;
	uint64_t id;
	int err = unread_value(&body, &id);

	if (err < 0)
		return err;
	slot = find_slot(worker, id);
	if (slot)
		drop_slot(worker, slot);
	channel_queue_value(&worker->channel, MESSAGE_UNMAPPED, id);
	return 0;
}

static int on_message(struct worker *worker, const struct message *message)
{
	switch (message->type) {
	case MESSAGE_TICKET:
		return on_ticket(worker, message->body);
	case MESSAGE_GRANT:
		return on_grant(worker, message->body);
	case MESSAGE_RETIRE:
		return on_retire(worker, message->body);
	default:
		return fail_protocol("a message that isn't for a worker");
	}
}

static int handle_packet(struct worker *worker)
{
	struct message *message;
	int result;

	while ((result = channel_next(&worker->channel, &message)) > 0) {
		result = on_message(worker, message);
		turn_to(worker, NULL);
		if (result < 0)
			break;
	}
	return result;
}

static int take_messages(struct worker *worker, bool wait)
{
	int result;

	for (; (result = channel_receive(&worker->channel, wait)) > 0; wait = false)
		if ((result = handle_packet(worker)) < 0)
			break;
	return result;
}

static struct job *oldest(const struct worker *worker, enum job_state state)
{
	struct job *found = NULL;

	vec_each (job, &worker->jobs)
		if ((*job)->state == state &&
		    (!found || (*job)->task.ticket.id < found->task.ticket.id))
			found = *job;
	return found;
}

static void hand_over(struct worker *worker, struct job *job)
{
	struct slot *slot = find_slot(worker, job->task.ticket.slot);
	uint64_t began;
	int fd;

	if (slot->fd < 0) {
		send_receipt(worker, job, 0, NULL);
		return;
	}
	began = now_ns();
	fd = slot_share(slot, worker->workload->options.seal);
	if (!slot->memory)
		drop_slot(worker, slot);
	job->task.work.slot_ns += now_ns() - began;
	send_receipt(worker, job, MIN(fd, 0), fd < 0 ? NULL : &fd);
}

static void write_external_batch(struct worker *worker, struct job *job)
{
	int err = external_write(&job->external, &job->task,
				 find_slot(worker, job->task.ticket.slot)->memory);

	if (err < 0)
		send_receipt(worker, job, err, NULL);
	else
		hand_over(worker, job);
}

static struct slice memory_for(const struct worker *worker, const struct job *job)
{
	const struct slot *slot = find_slot(worker, job->task.ticket.slot);

	return slot ? (struct slice){ slot->memory, slot->size } : (struct slice){ 0 };
}

/* Scratch isn't in the budget, so only so much is read ahead of the batch that is next. */
static bool has_read_enough_ahead(const struct worker *worker)
{
	const struct job *next = oldest(worker, JOB_READING);
	uint64_t bytes = 0;

	vec_each (job, &worker->jobs)
		if ((*job)->state == JOB_READING && *job != next)
			bytes += (*job)->task.builder.scratch_size;
	return bytes >= SCRATCH_AHEAD;
}

static void start_reads(struct worker *worker)
{
	struct job *job;

	while ((job = oldest(worker, JOB_READY))) {
		const struct job *reading = oldest(worker, JOB_READING);
		int err;

		if (job->external.result.handle) {
			turn_to(worker, job);
			write_external_batch(worker, job);
			continue;
		}
		if (reading && (reading->task.ticket.alone || job->task.ticket.alone ||
				has_read_enough_ahead(worker)))
			return;
		turn_to(worker, job);
		job->state = JOB_READING;
		err = worker->external ? external_start(&job->task)
				       : task_start(&job->task, memory_for(worker, job));
		if (err < 0)
			send_receipt(worker, job, err, NULL);
	}
}

static void finish(struct worker *worker, struct job *job)
{
	int result;

	turn_to(worker, job);
	result = worker->external ? external_finish(&job->external, &job->task)
				  : builder_finish(&job->task.builder, memory_for(worker, job));
	if (result < 0)
		send_receipt(worker, job, result, NULL);
	else if (result == NEEDS_MEMORY || worker->external)
		find_room(worker, job);
	else
		hand_over(worker, job);
	turn_to(worker, NULL);
}

static int send_queued(struct channel *channel)
{
	int err;

	while ((err = channel_flush(channel)) == -EAGAIN || err == -ETOOMANYREFS)
		poll(&(struct pollfd){ .fd = channel->fd, .events = err == -EAGAIN ? POLLOUT : 0 },
		     1, 10);
	return err;
}

static bool has_job_to_do(const struct worker *worker)
{
	return oldest(worker, JOB_READING) || oldest(worker, JOB_READY);
}

static int exchange_messages(struct worker *worker)
{
	bool idle = !has_job_to_do(worker) && !worker->backlog.count;
	int err = send_queued(&worker->channel);

	if (err == 0)
		err = take_messages(worker, idle);
	return err < 0 ? err : send_queued(&worker->channel);
}

/*
 * Each exchange wakes the server and then the trainer, which costs a tenth of a quick batch. So a
 * worker that is copying, and has work to spare, sends several receipts at once.
 */
static bool may_put_off_exchange(const struct worker *worker, uint64_t last_exchange)
{
	return worker->backlog.count >= SPARE_JOBS && now_ns() - last_exchange < LONGEST_SILENCE;
}

/*
 * To go on would take a copy of the batch. But the grant may depend on an older ticket, or on
 * taking back the slot of a later one.
 */
static bool must_await_grant(const struct worker *worker)
{
	const struct job *asking = oldest(worker, JOB_ASKING);

	vec_each (other, &worker->jobs)
		if ((*other)->state == JOB_READING &&
		    ((*other)->task.ticket.slot ||
		     (*other)->task.ticket.id < asking->task.ticket.id))
			return false;
	return oldest(worker, JOB_READING) && external_size(&asking->external) >= LARGE_BATCH;
}

/* An external source may be a long time over the next batch, so the last one is sent off first. */
static int deliver_external_batches(struct worker *worker)
{
	uint64_t deadline = now_ns() + WAIT_FOR_A_GRANT;
	int err = 0;

	start_reads(worker);
	while (err == 0 && oldest(worker, JOB_ASKING) &&
	       (now_ns() < deadline || must_await_grant(worker)) &&
	       (err = send_queued(&worker->channel)) == 0) {
		poll(&(struct pollfd){ .fd = worker->channel.fd, .events = POLLIN }, 1,
		     now_ns() < deadline ? milliseconds_until(deadline) : HEARTBEAT_INTERVAL_MS);
		progress_heartbeat(worker->progress);
		err = take_messages(worker, false);
		start_reads(worker);
	}
	return err < 0 ? err : send_queued(&worker->channel);
}

static int serve(struct worker *worker)
{
	int err = handle_packet(worker);

	for (uint64_t last_exchange = 0; err == 0;) {
		struct job *job;

		if (worker->external || !may_put_off_exchange(worker, last_exchange)) {
			err = exchange_messages(worker);
			if (err < 0)
				break;
			last_exchange = now_ns();
		}
		err = plan_backlog(worker, only_copies(worker) ? !has_job_to_do(worker) : SIZE_MAX);
		start_reads(worker);
		if (worker->external)
			err = send_queued(&worker->channel);
		job = oldest(worker, JOB_READING);
		if (job)
			finish(worker, job);
		if (job && worker->external && err == 0)
			err = deliver_external_batches(worker);
	}
	return err;
}

/* Losing a worker costs milliseconds; losing the trainer costs the job. */
static void volunteer_for_oom_kill(void)
{
	scoped_fd int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);

	if (fd >= 0)
		write_fully(fd, "1000", 4);
}

void worker_begin(pid_t parent, bool after_oom_kill)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != parent)
		_exit(EXIT_FAILURE);
	prctl(PR_SET_NAME, WORKER_NAME);
	/* If one kill freed too little, the kernel has to be able to reach the real culprit. */
	if (!after_oom_kill)
		volunteer_for_oom_kill();
}

void worker_run(const struct workload *workload, const struct channel *channel,
		struct progress *progress, const struct external *external, int error)
{
	struct worker worker = { workload, progress, *channel, .external = external,
				 .error = error };

	snprintf(worker.cause, sizeof(worker.cause), "%s", rf_last_error());
	crash_handlers_install(progress);
	/* Nothing is torn down: reads may be in flight, and the kernel frees it all. */
	_exit(serve(&worker) == -EPIPE ? EXIT_SUCCESS : EXIT_FAILURE);
}
