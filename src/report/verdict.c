#include "report/verdict.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"

#define MAX_HARMLESS_WAIT 0.1
#define MAX_HARMLESS_THROTTLING 0.1

/* Fractions: of the time that passed, of the workers' time, and of the quota's periods. */
struct shares {
	double waiting;
	double storage, copying, decoding;
	double asleep; /* in Python, which is part of `storage` */
	double throttled;
	double network; /* which is also part of `storage` */
	double slots;	/* making them, which is part of `copying` */
};

const char *bound_name(enum bound bound)
{
	static const char *const names[BOUND_COUNT] = { "unknown",  "trainer", "storage",
							"decoding", "memory",  "cpu_quota",
							"server",   "network" };

	return names[bound];
}

static PRINTF_LIKE(2, 3) struct verdict say(enum bound bound, const char *format, ...)
{
	struct verdict verdict = { bound };
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(verdict.sentence, sizeof(verdict.sentence), format, arguments);
	va_end(arguments);
	return verdict;
}

static double fraction(double part, double whole)
{
	return whole > 0 ? CLAMP(part / whole, 0, 1) : 0;
}

#define GAINED(member) ((double)until->member - (double)since->member)

static struct shares shares_between(const struct tally *since, const struct tally *until)
{
	double copying = GAINED(copy_ns) + GAINED(slot_ns) + GAINED(plan_ns);
	double storage = GAINED(read_ns) - GAINED(copy_ns);
	double decoding = GAINED(decode_ns) + GAINED(collate_ns);
	double work = copying + storage + decoding;

	return (struct shares){
		fraction(GAINED(wait_ns), GAINED(at_ns)),
		fraction(storage, work),
		fraction(copying, work),
		fraction(decoding, work),
		fraction(GAINED(asleep_ns), work),
		fraction(GAINED(throttled_periods), GAINED(cpu_periods)),
		fraction(GAINED(network_ns), work),
		fraction(GAINED(slot_ns), work),
	};
}

static struct verdict blame_memory(const struct stats_page_server *server)
{
	if (server->is_under_pressure)
		return say(
			BOUND_MEMORY,
			"Bound by memory: only %s of a %s limit is free, which cuts prefetch from "
			"%lu to %lu, so raise the limit or lower batch_size.",
			size_phrase(server->memory_room).text,
			size_phrase(server->memory_limit).text, server->wanted_prefetch,
			server->prefetch);
	return say(
		BOUND_MEMORY,
		"Bound by memory: the %s budget cuts prefetch from %lu to %lu, so raise memory or "
		"lower batch_size.",
		size_phrase(server->memory_budget).text, server->wanted_prefetch, server->prefetch);
}

/* Workers that are sized to a quota are seldom throttled, and still held to it. */
static bool is_held_to_quota(const struct stats_page *stats_page, const struct shares *shares)
{
	uint64_t quota = stats_page->server.quota_millicpus;

	return quota &&
	       (shares->throttled > MAX_HARMLESS_THROTTLING ||
		(shares->storage < 0.5 && quota < 1000 * stats_page->server.cpus &&
		 quota <= 1000 * stats_page->trainer.workers * stats_page->trainer.threads));
}

static struct verdict blame_work(const struct stats_page *stats_page, const struct shares *shares)
{
	bool has_spare_cpus = MAX(stats_page->trainer.workers, 1) * stats_page->trainer.threads <
			      stats_page->server.cpus;
	const char *more = has_spare_cpus || !stats_page->trainer.workers
				   ? "raise workers"
				   : "give the job more CPUs";
	bool is_storage = shares->storage >= MAX(shares->copying, shares->decoding);

	if (is_storage && 2 * shares->asleep > shares->storage)
		return say(BOUND_STORAGE,
			   "Bound by I/O: the workers spend %.0f%% of their time waiting in Python "
			   "code, not computing, so raise workers, even past the number of cores.",
			   100 * shares->asleep);
	if (is_storage)
		return say(BOUND_STORAGE,
			   "Bound by storage: reads take %.0f%% of the workers' time, so raise "
			   "queue_depth, set shuffle_block=1M, or move the data to a faster disk.",
			   100 * shares->storage);
	if (shares->decoding >= shares->copying)
		return say(BOUND_DECODING,
			   "Bound by decoding: parsing, decoding and transforms take %.0f%% of the "
			   "workers' time, so %s, or do less for each sample.",
			   100 * shares->decoding, more);
	if (2 * shares->slots > shares->copying)
		return say(
			BOUND_MEMORY,
			"Bound by memory speed: getting new memory for batches takes %.0f%% of the "
			"workers' time. That ends soon after the start, unless seal is strict.",
			100 * shares->slots);
	return say(
		BOUND_MEMORY,
		"Bound by memory speed: copying cached records takes %.0f%% of the workers' time, "
		"so %s, or read fewer fields.",
		100 * shares->copying, more);
}

static struct verdict blame_network(const struct tally *since, const struct tally *until)
{
	double seconds = MAX(GAINED(at_ns) / (double)SECOND, 1e-3);

	return say(BOUND_NETWORK,
		   "Bound by the network: workers wait for data, which comes at %s/s with %.0f "
		   "retries, so raise cache_size, or train nearer to the data.",
		   size_phrase((uint64_t)(MAX(GAINED(fetched_bytes), 0) / seconds)).text,
		   MAX(GAINED(retries), 0));
}

struct verdict verdict_between(const struct stats_page *stats_page, const struct tally *since,
			       const struct tally *until)
{
	const struct stats_page_server *server = &stats_page->server;
	struct shares shares = shares_between(since, until);

	if (until->batches < 2)
		return say(BOUND_UNKNOWN, "It is too early to tell: there has been %s batch.",
			   until->batches ? "only one" : "no");
	if (shares.waiting < MAX_HARMLESS_WAIT)
		return say(BOUND_TRAINER,
			   "Bound by the %s: it waits for batches %.1f%% of the time, so only a "
			   "faster training step will help.",
			   stats_page->trainer.role == ROLE_SHARER ? "slowest trainer" : "trainer",
			   100 * shares.waiting);
	if (stats_page->trainer.role == ROLE_CONSUMER)
		return say(
			BOUND_SERVER,
			"Bound by the shared server or its slowest trainer: this one waits %.0f%% "
			"of the time, so run ringfeed top on the server.",
			100 * shares.waiting);
	if (2 * GAINED(starved_ns) > GAINED(wait_ns))
		return say(BOUND_MEMORY,
			   "Bound by memory: the trainers hold all of the %s budget, so raise "
			   "memory or lower --lag.",
			   size_phrase(server->memory_budget).text);
	if (shares.network >
		    MAX(shares.decoding, shares.storage - shares.network + shares.copying) ||
	    (until->batches == since->batches && GAINED(retries) > 0))
		return blame_network(since, until);
	if (server->prefetch < server->wanted_prefetch &&
	    server->prefetch <= stats_page->trainer.workers)
		return blame_memory(server);
	if (is_held_to_quota(stats_page, &shares))
		return say(
			BOUND_CPU_QUOTA,
			"Bound by a CPU quota: the cgroup allows %.3g of %lu CPUs and is throttled "
			"in %.0f%% of its periods, so raise the job's CPU limit.",
			(double)server->quota_millicpus / 1000, server->cpus,
			100 * shares.throttled);
	if (until->batches == since->batches)
		return say(BOUND_UNKNOWN,
			   "No batch has come lately, so look at the workers' states.");
	return blame_work(stats_page, &shares);
}

struct verdict verdict_so_far(const struct stats_page *stats_page)
{
	struct tally until = stats_page_tally(stats_page, now_ns());

	return verdict_between(stats_page, &stats_page->trainer.first, &until);
}
