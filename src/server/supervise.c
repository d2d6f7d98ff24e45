#include "server/supervise.h"

#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "base/os/process.h"
#include "worker/crash.h"
#include "worker/zygote.h"

/* Bounds on redoing one step, for faults that never settle on one sample. */
#define MAX_CRASHES 8
#define MAX_STALLS 4
#define MAX_OOM_KILLS 5
#define MAX_DEATHS 1000
#define MAX_FALSE_STARTS 16

/* Each takes a whole stall_timeout, so two are enough. */
#define SLOW_FALSE_START (MAX_FALSE_STARTS / 2 + 1)

#define TIME_TO_DIE SECOND

/* For unpickling and imports, however quick a sample is. */
#define MIN_TIME_TO_START (8 * SECOND)

/* What a worker had in hand, copied so that it stops changing. */
struct scene {
	struct job *job;
	int64_t sample;
	char where[MESSAGE_MAX / 2];
};

/* Only a Python worker runs the user's code before its first ticket. */
static bool is_starting(const struct server *server, const struct worker *worker)
{
	return server->zygote.pid && !worker->has_answered;
}

static void survey(const struct server *server, const struct worker *worker, struct scene *scene)
{
	const struct dataset *dataset = &server->workload.dataset;

	scene->job = schedule_find(&server->schedule, worker->progress->ticket, worker);
	scene->sample = worker->progress->sample;
	if (!scene->job || scene->sample < 0 ||
	    (dataset->samples && (uint64_t)scene->sample >= dataset->samples))
		scene->sample = NO_SAMPLE;
	if (scene->sample >= UNNUMBERED)
		snprintf(scene->where, sizeof(scene->where), "item %ld of step %lu",
			 scene->sample - UNNUMBERED, scene->job->ticket.at.step);
	else if (scene->sample != NO_SAMPLE)
		dataset_describe(dataset, scene->sample, worker->progress->file, scene->where,
				 sizeof(scene->where));
	else if (scene->job)
		snprintf(scene->where, sizeof(scene->where), "step %lu",
			 scene->job->ticket.at.step);
	else
		snprintf(scene->where, sizeof(scene->where), "%s",
			 is_starting(server, worker) ? "its start-up" : "its next message");
}

/* Names the step that the worker had in hand, or else its oldest. */
static struct phrase redo_phrase(const struct server *server, const struct worker *worker)
{
	const struct job *named = NULL;
	struct phrase phrase = { "" };
	unsigned count = 0;

	vec_each (job, &server->schedule.jobs) {
		if (job->worker != worker || job_is_stale(&server->schedule, job))
			continue;
		if (!named || job->ticket.id == worker->progress->ticket)
			named = job;
		count++;
	}
	if (!named)
		return (struct phrase){ "replacing it" };
	text_append(phrase.text, sizeof(phrase.text), "redoing step %lu", named->ticket.at.step);
	if (count > 1)
		text_append(phrase.text, sizeof(phrase.text), " and %u more", count - 1);
	return phrase;
}

static int replace_worker(struct server *server, unsigned which)
{
	struct pool_entry *entry = &server->pool.entries.at[which];
	int err = pool_fill(server, which);

	/* The zygote is lost. Once this server has gone, the client starts both anew. */
	if (err == -EPIPE)
		return err;
	if (err < 0 && entry->false_starts++ == 0)
		log_line(&server->log, RF_LOG_WARNING, "%s; trying again", rf_last_error());
	return entry->false_starts > MAX_FALSE_STARTS ? err : 0;
}

/* `story` follows the worker's name in the log. The worker is already dismissed. */
static int replace(struct server *server, struct worker *worker, const char *story)
{
	log_line(&server->log, RF_LOG_WARNING, "worker %u (pid %d) %s; %s", worker->id, worker->pid,
		 story, redo_phrase(server, worker).text);
	schedule_recall(server, worker);
	if (server->pool.entries.at[worker->id].false_starts > MAX_FALSE_STARTS)
		return fail(ECHILD, "workers keep failing before they do any work; the last %s",
			    story);
	server->pool.restarts++;
	return replace_worker(server, worker->id);
}

/* The first crash may be any sample's doing, so only two more, run alone, convict one. */
static void judge_crash(struct server *server, const struct scene *scene, int status)
{
	struct job *job = scene->job;
	struct strikes *strikes = &job->strikes;
	bool was_alone = job->ticket.alone;

	job->ticket.alone = true;
	if (was_alone && scene->sample != NO_SAMPLE && scene->sample == strikes->crashed_on) {
		/* The next worker fails the job or finds a substitute, as on_error says. */
		if (vec_push(&strikes->blamed, (struct wire_blame){ scene->sample, status }) < 0)
			job_fail(server, job, -ENOMEM);
		strikes->crashes = 0;
		strikes->deaths = 0;
	} else if (++strikes->crashes > MAX_CRASHES) {
		job_fail(server, job,
			 fail(ECHILD,
			      "step %lu keeps crashing workers, though on no one sample; the last "
			      "%s on %s",
			      job->ticket.at.step, status_phrase(status).text, scene->where));
	} else if (was_alone) {
		strikes->crashed_on = scene->sample;
	}
}

static void judge_outside_death(struct server *server, struct job *job, bool oom, const char *story)
{
	job->strikes.oom_kills += oom;
	if (job->strikes.oom_kills >= MAX_OOM_KILLS)
		job_fail(server, job,
			 fail(ENOMEM, "step %lu lost %d workers to memory; the last %s",
			      job->ticket.at.step, MAX_OOM_KILLS, story));
	else if (++job->strikes.deaths >= MAX_DEATHS)
		job_fail(server, job,
			 fail(ECHILD, "step %lu lost %d workers; the last %s", job->ticket.at.step,
			      MAX_DEATHS, story));
}

static bool brought_it_on_itself(const struct worker *worker, const struct watch_event *event)
{
	if (worker->offence || !WIFSIGNALED(event->status))
		return true;
	return signal_is_crash(WTERMSIG(event->status)) && event->killer != KILLER_PROCESS &&
	       !worker->progress->sent_from_outside;
}

static void tell_death(const struct server *server, const struct worker *worker,
		       const struct watch_event *event, char *story, size_t size)
{
	pid_t sender = event->sender ? event->sender : worker->progress->sender;

	if (worker->offence) {
		text_append(story, size, "was dropped (%s)", worker->offence);
	} else if (event->killer == KILLER_OOM) {
		uint64_t limit = server->throttle.memory.limit;

		text_append(story, size, "was killed by the OOM killer at %s of a %s limit",
			    size_phrase(limit - MIN(limit, server->throttle.least_room)).text,
			    size_phrase(limit).text);
	} else if (event->killer == KILLER_PROCESS && sender) {
		text_append(story, size, "%s from %s (pid %d)", status_phrase(event->status).text,
			    event->sender_name, sender);
	} else if (event->killer == KILLER_PROCESS) {
		text_append(story, size, "%s from %s, outside this PID namespace",
			    status_phrase(event->status).text, event->sender_name);
	} else if (sender) {
		text_append(story, size, "%s from pid %d", status_phrase(event->status).text,
			    sender);
	} else {
		text_append(story, size, "%s", status_phrase(event->status).text);
	}
}

static int recover(struct server *server, struct worker *worker, const struct watch_event *event)
{
	struct pool_entry *entry = &server->pool.entries.at[worker->id];
	char story[MESSAGE_MAX] = "";
	struct scene scene;

	pool_dismiss(server, worker);
	survey(server, worker, &scene);
	entry->after_oom_kill = event->killer == KILLER_OOM;
	if (entry->after_oom_kill)
		throttle_after_oom_kill(server);
	tell_death(server, worker, event, story, sizeof(story));

	if (!brought_it_on_itself(worker, event)) {
		if (scene.job)
			judge_outside_death(server, scene.job, entry->after_oom_kill, story);
	} else if (scene.job) {
		text_append(story, sizeof(story), " on %s", scene.where);
		judge_crash(server, &scene, event->status);
	} else {
		entry->false_starts++;
	}
	return replace(server, worker, story);
}

int supervise_death(struct server *server, const struct watch_event *event)
{
	struct worker *worker = pool_find(&server->pool, event->pid);
	int err = worker && worker->state == WORKER_LIVE ? recover(server, worker, event) : 0;

	if (worker && event->kind == WATCH_GONE)
		pool_forget(server, worker);
	return err;
}

void supervise_hang_up(struct server *server, struct worker *worker, int error)
{
	peer_close(&worker->peer, server->epoll);
	/* Otherwise it is dying already; if not, it will be found to have stalled. */
	if (error != -EPIPE) {
		worker->offence = strdup(rf_last_error());
		process_signal(worker->pidfd, SIGKILL);
	}
}

/* A stall depends on timing, so it is an error whatever on_error says. */
static void judge_stall(struct server *server, const struct scene *scene, enum process_state state)
{
	struct job *job = scene->job;
	struct strikes *strikes = &job->strikes;

	if ((strikes->stalls && scene->sample == strikes->stalled_on) ||
	    strikes->stalls + 1 >= MAX_STALLS) {
		job_fail(server, job,
			 fail(ETIMEDOUT,
			      "%s stalled another worker for %g s (stall_timeout); it was %s",
			      scene->where, to_seconds(server->limits.give_up),
			      process_state_name(state)));
		return;
	}
	strikes->stalls++;
	strikes->stalled_on = scene->sample;
	job->ticket.alone = true;
}

static char *stack_text(const struct worker *worker)
{
	return (char *)worker->progress + WORKER_STACK_AT;
}

/* Until it says that it can answer, the signal would kill it. */
static void ask_for_stack(const struct server *server, struct worker *worker)
{
	worker->owes_stack = server->zygote.pid && worker->progress->tells_stack;
	if (worker->owes_stack)
		process_signal(worker->pidfd, STACK_SIGNAL);
}

/* A worker appends each stack to the last, and so runs out of room after some dozens. */
static void log_stack(struct server *server, struct worker *worker)
{
	const size_t room = WORKER_PAGE_SIZE - WORKER_STACK_AT;
	char *text = stack_text(worker);
	char copy[WORKER_PAGE_SIZE];
	size_t start = 0;

	while (start < room && !text[start])
		start++;
	snprintf(copy, sizeof(copy), "%.*s", (int)(room - start), text + start);
	memset(text + start, 0, strlen(copy));
	for (char *rest = copy, *line; (line = strsep(&rest, "\n"));)
		if (*line)
			log_line(&server->log, RF_LOG_WARNING, "worker %u: %s", worker->id, line);
	worker->owes_stack = !*copy;
}

static int check_stall(struct server *server, struct worker *worker, uint64_t waited)
{
	uint64_t least = is_starting(server, worker) && !worker->progress->ticket
				 ? MIN_TIME_TO_START
				 : 0;
	bool gives_up = waited >= MAX(server->limits.give_up, least);
	char story[MESSAGE_MAX] = "";
	enum process_state state;
	struct scene scene;

	if (!gives_up && (worker->warned || waited < MAX(server->limits.warn, least / 2)))
		return 0;
	state = process_state(worker->pidfd);
	survey(server, worker, &scene);
	text_append(story, sizeof(story), "has made no progress for %.3g s on %s, and is %s",
		    to_seconds(waited), scene.where, process_state_name(state));
	if (!gives_up) {
		log_line(&server->log, RF_LOG_WARNING, "worker %u (pid %d) %s", worker->id,
			 worker->pid, story);
		worker->warned = true;
		ask_for_stack(server, worker);
		return 0;
	}
	pool_dismiss(server, worker);
	/* Somebody stopped it, which is no fault of the sample's. */
	if (state != PROCESS_STOPPED && scene.job)
		judge_stall(server, &scene, state);
	else if (state != PROCESS_STOPPED)
		server->pool.entries.at[worker->id].false_starts += is_starting(server, worker)
									    ? SLOW_FALSE_START
									    : 1;
	return replace(server, worker, story);
}

/* A worker that only waits for a grant owes nothing. */
static bool owes_work(const struct server *server, const struct worker *worker)
{
	vec_each (job, &server->schedule.jobs)
		if (job->worker == worker && job->state == JOB_SENT)
			return true;
	return worker->unmaps_owed;
}

static int check_worker(struct server *server, struct worker *worker, uint64_t now)
{
	uint64_t waited = patience_spend(&worker->patience, now, server->limits.tick);
	uint64_t heartbeats = worker->progress->heartbeats;

	if (worker->state == WORKER_DYING && waited >= TIME_TO_DIE &&
	    process_state(worker->pidfd) != PROCESS_RUNNING) {
		worker->state = WORKER_ABANDONED;
		log_line(&server->log, RF_LOG_WARNING,
			 "worker %u (pid %d) cannot be killed, and is %s; abandoning it with its "
			 "slots",
			 worker->id, worker->pid, process_state_name(process_state(worker->pidfd)));
	}
	if (worker->state != WORKER_LIVE)
		return 0;
	if (worker->owes_stack)
		log_stack(server, worker);
	if (heartbeats == worker->heartbeats_seen && owes_work(server, worker))
		return check_stall(server, worker, waited);
	worker->heartbeats_seen = heartbeats;
	worker->warned = false;
	patience_reset(&worker->patience, now);
	return 0;
}

int supervise_tick(struct server *server)
{
	struct worker_pool *pool = &server->pool;
	uint64_t now = now_ns();
	int err = 0;

	/* Replacements are appended, and need no check yet. */
	for (size_t i = 0, count = pool->workers.count; err == 0 && i < count; i++)
		err = check_worker(server, pool->workers.at[i], now);
	for (unsigned id = 0; err == 0 && id < pool->entries.count; id++)
		if (!pool->entries.at[id].worker)
			err = replace_worker(server, id);
	return err;
}

bool supervise_is_waiting(const struct server *server)
{
	vec_each (entry, &server->pool.entries)
		if (!entry->worker || entry->worker->load || entry->worker->unmaps_owed)
			return true;
	vec_each (worker, &server->pool.workers)
		if ((*worker)->state == WORKER_DYING)
			return true;
	return false;
}
