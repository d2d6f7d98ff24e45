#include "cli/top/report.h"

#include "base/clock.h"
#include "cli/output.h"

#define MAX_INDENT 6

static struct phrase time_phrase(double seconds)
{
	if (seconds < 1e-3)
		return phrase_of("%.1f us", seconds * 1e6);
	return seconds < 1 ? phrase_of("%.1f ms", seconds * 1e3) : phrase_of("%.1f s", seconds);
}

static struct phrase number_or_dash(int64_t number)
{
	return phrase_of(number >= 0 ? "%ld" : "-", number);
}

static void report_end_and_cause(struct page *page, const struct watched_job *job)
{
	struct sentence cause = job_cause(job);

	if (job->has_ended && job->end.event.status == STATUS_UNKNOWN)
		page_line(page, LINE_BOLD, "The job has ended.");
	else if (job->has_ended)
		page_line(page, LINE_BOLD, "The job has ended: it %s.",
			  status_phrase(job->end.event.status).text);
	page_sentence(page, LINE_BOLD, cause.text);
}

static void report_deaths(struct page *page, const struct postmortem *postmortem)
{
	uint64_t now = now_ns();

	if (!postmortem->total)
		return;
	page_line(page, LINE_BOLD, "%8s  DEATHS (%zu)", "PID", postmortem->total);
	for (size_t i = postmortem->count; i-- > 0;) {
		const struct death *death = &postmortem->deaths[i];

		page_line(page, LINE_ROW, "%8d  %s %s, %lu s ago", death->event.pid,
			  death->event.name, death_fate(death).text, (now - death->at_ns) / SECOND);
	}
}

static void report_stages(struct page *page, const struct recent *recent)
{
	char stages[256] = "";

	for (size_t i = 0; recent->batches > 0 && i < STAGE_COUNT; i++)
		text_append(stages, sizeof(stages), "%s%s %.*f", i ? ", " : "", stage_names[i],
			    recent->stage_seconds[i] < recent->batches / 100 ? 2 : 0,
			    recent->stage_seconds[i] * 1e3 / recent->batches);
	page_line(page, LINE_PLAIN, "stages   %s%s", stages,
		  *stages ? " ms a batch" : "no batch has come");
}

static void report_backpressure(struct page *page, const struct recent *recent)
{
	char quantiles[128] = "";

	page_line(page, LINE_PLAIN, "rate     %.0f samples/s, %.1f batches/s, %s/s, over %s",
		  recent->samples_per_s, recent->batches_per_s,
		  size_phrase((uint64_t)MIN(recent->bytes_per_s, 1e18)).text,
		  time_phrase(recent->seconds).text);
	if (recent->batches > 0)
		text_append(quantiles, sizeof(quantiles), "; median %s, 99th percentile %s",
			    time_phrase(to_seconds(recent->wait_median_ns)).text,
			    time_phrase(to_seconds(recent->wait_p99_ns)).text);
	page_line(page, LINE_PLAIN, "waits    %.1f%% of the time%s", 100 * recent->wait_share,
		  quantiles);
	report_stages(page, recent);
}

static void report_memory(struct page *page, const struct stats_page_server *server)
{
	page_line(page, LINE_PLAIN,
		  "slots    %lu idle, %lu busy, %lu leased, %lu retired; prefetch %lu of %lu",
		  server->idle_slots, server->busy_slots, server->leased_slots,
		  server->retired_slots, server->prefetch, server->wanted_prefetch);
	page_line(page, server->is_under_pressure ? LINE_BOLD : LINE_PLAIN,
		  "memory   %s used, budget %s; %s, %s of %s free",
		  size_phrase(server->memory_used).text, size_phrase(server->memory_budget).text,
		  server->is_under_pressure ? "under pressure" : "no pressure",
		  size_phrase(server->memory_room).text, size_phrase(server->memory_limit).text);
}

static bool is_in_trouble(const struct stats_page_worker *worker, const struct member *process)
{
	return (worker->activity != ACTIVITY_IDLE && worker->activity != ACTIVITY_WORKING) ||
	       (process && process->state == PROCESS_STOPPED);
}

static void report_worker(struct page *page, const struct stats_page_worker *worker,
			  const struct member *process)
{
	page_line(page, LINE_ROW, "%8s  %-15s  %-9s %4.0f%% %7lu %8s %10s %9s",
		  number_or_dash(process ? process->pid : -1).text, activity_name(worker->activity),
		  process ? state_word(process->state) : "-", process ? 100 * process->cpus : 0,
		  worker->batches, number_or_dash(worker->step).text,
		  number_or_dash(worker->sample).text,
		  worker->quiet_ns ? time_phrase(to_seconds(worker->quiet_ns)).text : "-");
}

static void report_workers(struct page *page, const struct tree *tree,
			   const struct watched_loader *loader)
{
	const struct stats_page_server *server = &loader->latest.stats_page.server;

	page_line(page, LINE_BOLD, "%8s  %-15s  %-9s %5s %7s %8s %10s %9s", "WORKER", "ACTIVITY",
		  "STATE", "CPU", "BATCHES", "STEP", "SAMPLE", "QUIET");
	/* Those in trouble come first, to stay on a screen that is too short for all. */
	for (int troubled = 1; troubled >= 0; troubled--) {
		for (size_t i = 0; i < server->worker_count; i++) {
			const struct stats_page_worker *worker = &server->workers[i];
			const struct member *process = tree_find_beside(tree, &loader->trainer,
									worker->pid);

			if (is_in_trouble(worker, process) == troubled)
				report_worker(page, worker, process);
		}
	}
}

static void report_network(struct page *page, const struct watched_loader *loader)
{
	const struct stats_page_server *server = &loader->latest.stats_page.server;
	const struct remote_figures *it = &server->network;

	if (server->fetcher_pid)
		page_line(page, LINE_PLAIN,
			  "network  %s/s, %s in all; %lu retries, %lu hedges; %.0f%% cache hits",
			  size_phrase((uint64_t)MIN(loader->recent.fetched_per_s, 1e18)).text,
			  size_phrase(it->bytes).text, it->retries, it->hedges,
			  100 * (double)it->hits / MAX((double)it->hits + (double)it->misses, 1));
}

static void report_loader(struct page *page, const struct watched_job *job,
			  const struct watched_loader *loader)
{
	const struct stats_page_trainer *trainer = &loader->latest.stats_page.trainer;
	char role[64] = "", steps[32] = "";

	if (trainer->steps)
		text_append(steps, sizeof(steps), " of %lu", trainer->steps);
	if (trainer->role == ROLE_SHARER)
		text_append(role, sizeof(role), ", serving %lu", trainer->consumers);
	else if (trainer->role == ROLE_CONSUMER)
		text_append(role, sizeof(role), ", from a shared server");
	page_line(page, LINE_PLAIN, "source   %s", trainer->source);
	page_line(page, LINE_PLAIN, "loader   pid %d, rank %lu of %lu, epoch %lu, step %lu%s%s",
		  loader->trainer.pid, trainer->rank, trainer->world_size, trainer->epoch,
		  trainer->step, steps, role);
	report_backpressure(page, &loader->recent);
	if (loader_has_server(loader))
		report_memory(page, &loader->latest.stats_page.server);
	page_line(page, LINE_PLAIN,
		  "workers  %lu, on %s; restarts: %lu of workers, %lu of the server",
		  trainer->workers, *trainer->engine ? trainer->engine : "no engine",
		  trainer->worker_restarts, trainer->server_restarts);
	report_network(page, loader);
	page_sentence(page, LINE_BOLD, loader->recent.verdict.sentence);
	if (loader_has_server(loader) && !job->has_ended)
		report_workers(page, &job->tree, loader);
}

/* The table starts at the one that is shown, which is therefore never cut off. */
static void report_loader_table(struct page *page, const struct loaders *loaders, size_t first)
{
	page_line(page, LINE_BOLD, "%8s %5s %10s %6s  %-9s  %s", "TRAINER", "RANK", "SAMPLES/S",
		  "WAITS", "BOUND BY", "SOURCE");
	for (size_t i = 0; i < loaders->all.count; i++) {
		const struct watched_loader *loader =
			&loaders->all.at[(first + i) % loaders->all.count];

		page_line(page, LINE_ROW, "%8d %5lu %10.0f %5.0f%%  %-9s  %s", loader->trainer.pid,
			  loader->latest.stats_page.trainer.rank, loader->recent.samples_per_s,
			  100 * loader->recent.wait_share, bound_name(loader->recent.verdict.bound),
			  loader->latest.stats_page.trainer.source);
	}
}

static void report_loaders(struct page *page, const struct watched_job *job, size_t shown)
{
	size_t count = job->loaders.all.count;

	if (count > 1)
		report_loader_table(page, &job->loaders, shown == EVERY_LOADER ? 0 : shown % count);
	for (size_t i = 0; i < count; i++) {
		if (shown == EVERY_LOADER && count > 1)
			page_line(page, LINE_PLAIN, "%s", "");
		if (shown == EVERY_LOADER || shown % count == i)
			report_loader(page, job, &job->loaders.all.at[i]);
	}
}

static void report_shm(struct page *page, const struct shm *shm)
{
	if (!shm->is_known)
		page_line(page, LINE_PLAIN, "/dev/shm is no tmpfs, or cannot be reached");
	else if (!shm->size)
		page_line(page, LINE_PLAIN, "/dev/shm has no limit");
	else
		page_line(page, LINE_PLAIN, "/dev/shm %s of %s used (%.0f%%); the most seen is %s",
			  size_phrase(shm->used).text, size_phrase(shm->size).text,
			  100 * (double)shm->used / (double)shm->size,
			  size_phrase(shm->most_used).text);
}

static void report_processes(struct page *page, const struct tree *tree)
{
	if (tree->members.count)
		page_line(page, LINE_BOLD, "%8s  %-9s %5s %10s %10s  %s", "PID", "STATE", "CPU",
			  "RESIDENT", "SHARED", "NAME");
	vec_each (member, &tree->members)
		page_line(page, LINE_ROW, "%8d  %-9s %4.0f%% %10s %10s  %*s%s%s", member->pid,
			  state_word(member->state), 100 * member->cpus,
			  size_phrase(member->resident_bytes).text,
			  size_phrase(member->shared_bytes).text,
			  2 * (int)MIN(member->depth, MAX_INDENT), "", member->name,
			  member->is_readable ? "" : " (no permission)");
}

static void report_blind_spots(struct page *page, const struct watched_job *job)
{
	struct sentence note = { "" };

	if (job->loaders.unreadable)
		page_sentence(
			page, LINE_PLAIN,
			"A loader here cannot be read: it is of another version of ringfeed.");
	if (job->probes || (job->loaders.all.count && !job->postmortem.total))
		return;
	text_append(note.text, sizeof(note.text),
		    "No probes (%s), so who sent a signal is unknown, and a death may go unseen or "
		    "unexplained.",
		    job->why_no_probes);
	page_sentence(page, LINE_PLAIN, note.text);
}

void report_job(struct page *page, const struct watched_job *job, size_t shown)
{
	size_t processes = job->tree.members.count, loaders = job->loaders.all.count;

	page_line(page, LINE_PLAIN, "job      %s (pid %d): %zu process%s, %s loader%s%s",
		  job->root.name, job->root.pid, processes, processes == 1 ? "" : "es",
		  loaders ? number_or_dash((int64_t)loaders).text : "no ringfeed",
		  loaders > 1 ? "s" : "",
		  shown == EVERY_LOADER ? ""
		  : loaders > 1		? "   (n: next, q: quit)"
					: "   (q: quit)");
	report_end_and_cause(page, job);
	if (loaders) {
		report_loaders(page, job, shown);
	} else {
		report_shm(page, &job->shm);
		report_processes(page, &job->tree);
	}
	report_deaths(page, &job->postmortem);
	report_blind_spots(page, job);
}

void report_outcome(struct page *page, const struct watched_job *job)
{
	report_end_and_cause(page, job);
	/* No screen has to hold these, so they needn't be cut. */
	page->columns = 0;
	report_deaths(page, &job->postmortem);
}
