#include <stdio.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "cli/json.h"
#include "cli/top/report.h"

static void print_worker(const struct stats_page_worker *worker, const struct member *process)
{
	printf("{\"activity\": \"%s\"", activity_name(worker->activity));
	json_optional_number("pid", process, process ? process->pid : 0);
	json_optional_string("state", process ? state_word(process->state) : NULL);
	json_optional_number("step", worker->step >= 0, worker->step);
	json_optional_number("sample", worker->sample >= 0, worker->sample);
	printf(", \"batches\": %lu, \"quiet_s\": %.3f}", worker->batches,
	       to_seconds(worker->quiet_ns));
}

static void print_server(const struct tree *tree, const struct watched_loader *loader)
{
	const struct stats_page_server *server = &loader->latest.stats_page.server;
	const struct member *process = tree_find_beside(tree, &loader->trainer, server->pid);

	json_optional_number("server_pid", process, process ? process->pid : 0);
	if (!loader_has_server(loader)) {
		printf(", \"slots\": null, \"memory\": null, \"workers\": []");
		return;
	}
	printf(", \"slots\": {\"idle\": %lu, \"busy\": %lu, \"leased\": %lu, \"retired\": %lu, "
	       "\"prefetch\": %lu, \"wanted_prefetch\": %lu}",
	       server->idle_slots, server->busy_slots, server->leased_slots, server->retired_slots,
	       server->prefetch, server->wanted_prefetch);
	printf(", \"memory\": {\"used\": %lu, \"budget\": %lu, \"free\": %lu, \"limit\": %lu, "
	       "\"pressure\": %s}, \"workers\": [",
	       server->memory_used, server->memory_budget, server->memory_room,
	       server->memory_limit, json_bool(server->is_under_pressure));
	for (size_t i = 0; i < server->worker_count; i++) {
		printf("%s", i ? ", " : "");
		print_worker(&server->workers[i],
			     tree_find_beside(tree, &loader->trainer, server->workers[i].pid));
	}
	printf("]");
}

static void print_network(const struct watched_loader *loader)
{
	const struct stats_page_server *server = &loader->latest.stats_page.server;
	const struct remote_figures *it = &server->network;

	if (!server->fetcher_pid) {
		printf(", \"network\": null");
		return;
	}
	printf(", \"network\": {\"bytes_per_s\": %.0f, \"bytes\": %lu, \"requests\": %lu, "
	       "\"retries\": %lu, \"hedges\": %lu, \"cache_hits\": %lu, \"cache_misses\": %lu, "
	       "\"fetcher_restarts\": %lu}",
	       loader->recent.fetched_per_s, it->bytes, it->requests, it->retries, it->hedges,
	       it->hits, it->misses, it->restarts);
}

static void print_recent(const struct recent *recent)
{
	printf(", \"seconds\": %.6f, \"samples_per_s\": %.1f, \"bytes_per_s\": %.0f, "
	       "\"batches_per_s\": %.1f, \"wait_share\": %.4f, \"wait_median_s\": %.9f, "
	       "\"wait_p99_s\": %.9f, \"stage_seconds\": {",
	       recent->seconds, recent->samples_per_s, recent->bytes_per_s, recent->batches_per_s,
	       recent->wait_share, to_seconds(recent->wait_median_ns),
	       to_seconds(recent->wait_p99_ns));
	for (size_t i = 0; i < STAGE_COUNT; i++)
		printf("%s\"%s\": %.6f", i ? ", " : "", stage_names[i], recent->stage_seconds[i]);
	printf("}");
	json_optional_string("bound", bound_name(recent->verdict.bound));
	json_optional_string("verdict", recent->verdict.sentence);
}

static void print_loader(const struct tree *tree, const struct watched_loader *loader)
{
	static const char *const roles[] = {
		[ROLE_PRIVATE] = "private", [ROLE_SHARER] = "server", [ROLE_CONSUMER] = "consumer"
	};
	const struct stats_page_trainer *trainer = &loader->latest.stats_page.trainer;

	printf("{\"pid\": %d, \"role\": \"%s\"", loader->trainer.pid, roles[trainer->role]);
	json_optional_number("consumers", trainer->role == ROLE_SHARER,
			     (int64_t)trainer->consumers);
	json_optional_string("source", trainer->source);
	json_optional_string("engine", trainer->engine);
	printf(", \"rank\": %lu, \"world_size\": %lu, \"epoch\": %lu, \"step\": %lu, \"steps\": "
	       "%lu",
	       trainer->rank, trainer->world_size, trainer->epoch, trainer->step, trainer->steps);
	printf(", \"batches\": %lu, \"samples\": %lu, \"worker_restarts\": %lu, "
	       "\"server_restarts\": %lu",
	       trainer->latest.batches, trainer->latest.samples, trainer->worker_restarts,
	       trainer->server_restarts);
	print_recent(&loader->recent);
	print_network(loader);
	print_server(tree, loader);
	printf("}");
}

static void print_process(const struct member *member)
{
	printf("{\"pid\": %d, \"parent\": %d", member->pid, member->parent);
	json_optional_string("name", member->name);
	printf(", \"state\": \"%s\", \"cpus\": %.2f, \"resident_bytes\": %lu, "
	       "\"shared_bytes\": %lu, \"readable\": %s}",
	       state_word(member->state), member->cpus, member->resident_bytes,
	       member->shared_bytes, json_bool(member->is_readable));
}

static void print_death(const struct death *death)
{
	static const char *const killers[] = { [KILLER_UNKNOWN] = NULL,
					       [KILLER_PROCESS] = "process",
					       [KILLER_KERNEL] = "kernel",
					       [KILLER_OOM] = "oom" };
	const struct watch_event *event = &death->event;
	bool is_known = event->status != STATUS_UNKNOWN;
	int signal = fatal_signal(event);

	printf("{\"pid\": %d", event->pid);
	json_optional_string("name", event->name);
	json_optional_number("exit_status", is_known && WIFEXITED(event->status),
			     WEXITSTATUS(event->status));
	json_optional_string("signal", signal ? signal_phrase(signal).text : NULL);
	json_optional_string("killer", killers[event->killer]);
	json_optional_number("sender", event->sender, event->sender);
	json_optional_string("sender_name", event->sender_name);
	json_optional_string("story", death_story(death).text);
	printf("}");
}

void report_as_json(const struct watched_job *job)
{
	printf("{\"pid\": %d", job->root.pid);
	json_optional_string("name", job->root.name);
	printf(", \"ended\": %s", json_bool(job->has_ended));
	json_optional_string("cause", job_cause(job).text);
	printf(", \"probes\": %s", json_bool(job->probes));
	json_optional_string("probes_reason", job->why_no_probes);
	if (job->shm.is_known)
		printf(", \"shm\": {\"size\": %lu, \"used\": %lu, \"most_used\": %lu}",
		       job->shm.size, job->shm.used, job->shm.most_used);
	else
		printf(", \"shm\": null");
	printf(", \"unreadable_loaders\": %zu, \"loaders\": [", job->loaders.unreadable);
	vec_each (loader, &job->loaders.all) {
		printf("%s", loader > job->loaders.all.at ? ", " : "");
		print_loader(&job->tree, loader);
	}
	printf("], \"processes\": [");
	vec_each (member, &job->tree.members) {
		printf("%s", member > job->tree.members.at ? ", " : "");
		print_process(member);
	}
	printf("], \"deaths\": [");
	for (size_t i = 0; i < job->postmortem.count; i++) {
		printf("%s", i ? ", " : "");
		print_death(&job->postmortem.deaths[i]);
	}
	printf("]}\n");
}
