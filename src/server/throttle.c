#include "server/server.h"

/* About as fast as a few threads can fault memory in: bytes a nanosecond. */
#define FASTEST_GROWTH 8

#define TIGHT_SHARE 8

#define SHORTEST_QUIET (2 * MILLISECOND)
#define LONGEST_QUIET SECOND
#define MIN_ROOM_LIFE (3 * SECOND)
#define REGROWTH_PAUSE (200 * MILLISECOND)
#define PAUSE_AFTER_OOM_KILL (5 * SECOND)

static uint64_t prefetch_within(const struct server *server, uint64_t bytes)
{
	const struct rf_options *options = &server->workload.options;

	return CLAMP(MIN(bytes, (uint64_t)options->memory) / server->slot_table.typical, 1,
		     (uint64_t)options->prefetch);
}

uint64_t throttle_prefetch(const struct server *server)
{
	return prefetch_within(server, server->throttle.allowance);
}

bool throttle_is_tight(const struct server *server)
{
	return prefetch_within(server, UINT64_MAX) * server->slot_table.typical >
	       server->throttle.allowance / TIGHT_SHARE;
}

bool throttle_is_cut(const struct server *server)
{
	return throttle_prefetch(server) < prefetch_within(server, UINT64_MAX);
}

/* A warning for each halving, not for each step of a slow squeeze. */
static void log_change(struct server *server)
{
	struct throttle *throttle = &server->throttle;
	uint64_t full = prefetch_within(server, UINT64_MAX);
	uint64_t prefetch = throttle_prefetch(server);

	if (prefetch <= (throttle->logged_prefetch ? throttle->logged_prefetch : full) / 2) {
		log_line(&server->log, RF_LOG_WARNING,
			 "memory pressure: %s free of a %s limit; prefetch cut from %lu to %lu",
			 size_phrase(throttle->memory.room).text,
			 size_phrase(throttle->memory.limit).text, full, prefetch);
		throttle->logged_prefetch = prefetch;
	} else if (prefetch == full && throttle->logged_prefetch) {
		log_line(&server->log, RF_LOG_INFO,
			 "memory pressure has passed; prefetch is back to %lu", full);
		throttle->logged_prefetch = 0;
	}
}

/* How long a neighbour would need to take half of the room. */
static uint64_t quiet_time(const struct throttle *throttle)
{
	return CLAMP(throttle->memory.room / 2 / FASTEST_GROWTH, SHORTEST_QUIET, LONGEST_QUIET);
}

void throttle_look(struct server *server)
{
	struct throttle *throttle = &server->throttle;
	uint64_t now = now_ns();
	uint64_t share;

	throttle->memory = host_memory(&server->workload.host);
	throttle->looked_at = now;
	if (throttle->memory.room <= throttle->least_room ||
	    now - throttle->least_room_at > MIN_ROOM_LIFE) {
		throttle->least_room = throttle->memory.room;
		throttle->least_room_at = now;
	}
	share = (throttle->memory.room + slot_table_totals(&server->slot_table).filled) / 2;
	if (share < throttle->allowance) {
		throttle->allowance = share;
	} else if (!throttle_is_cut(server) || now >= throttle->may_grow_at) {
		/* Slowly, since what took the memory once may be about to again. */
		throttle->allowance = MIN(share,
					  2 * MAX(throttle->allowance, server->slot_table.typical));
		throttle->may_grow_at = MAX(throttle->may_grow_at, now + REGROWTH_PAUSE);
	}
	log_change(server);
	watch_memory_after(&server->watch, quiet_time(throttle));
}

void throttle_start(struct server *server)
{
	server->throttle.allowance = server->throttle.least_room = UINT64_MAX;
	throttle_look(server);
}

void throttle_before_growth(struct server *server)
{
	if (now_ns() - server->throttle.looked_at >= quiet_time(&server->throttle))
		throttle_look(server);
}

void throttle_after_oom_kill(struct server *server)
{
	struct throttle *throttle = &server->throttle;

	throttle->allowance = throttle_prefetch(server) / 2 * server->slot_table.typical;
	throttle->may_grow_at = now_ns() + PAUSE_AFTER_OOM_KILL;
	throttle->logged_prefetch = throttle_is_cut(server) ? throttle_prefetch(server) : 0;
	log_line(&server->log, RF_LOG_INFO, "prefetch is %lu after an OOM kill",
		 throttle_prefetch(server));
	throttle_look(server);
}
