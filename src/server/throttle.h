/* Memory pressure: prefetch may use half of the memory that nothing else has taken. */
#pragma once

#include "base/os/host.h"

struct server;

struct throttle {
	uint64_t allowance; /* bytes */
	struct host_memory memory;
	uint64_t looked_at;
	/* Lately: by the time an OOM kill is seen, there is room again. */
	uint64_t least_room, least_room_at;
	uint64_t may_grow_at;
	uint64_t logged_prefetch; /* 0 while prefetch isn't cut */
};

void throttle_start(struct server *server);

/* On WATCH_MEMORY. */
void throttle_look(struct server *server);

/* Page cache and tmpfs files grow unannounced, so this looks again before a slot is added. */
void throttle_before_growth(struct server *server);

void throttle_after_oom_kill(struct server *server);

/*
 * Whether prefetch is a real share of the memory at hand. The server must then be able to free it
 * while the trainer is busy elsewhere, which costs the trainer a mapping for each batch.
 */
bool throttle_is_tight(const struct server *server);

/* Whether pressure, and not the budget, is what limits prefetch. */
bool throttle_is_cut(const struct server *server);

/* How many batches may be made ahead now. */
uint64_t throttle_prefetch(const struct server *server);
