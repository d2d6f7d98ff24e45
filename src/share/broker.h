/*
 * `ringfeed serve`: an ordinary loader, whose every slot is lent on to each of its clients. To them
 * it speaks the server's half of the protocol, so the server itself has one consumer, and never
 * hears from a stranger. One thread, one loop.
 */
#pragma once

#include "base/clock.h"
#include "client/loader.h"
#include "share/listener.h"
#include "wire/channel.h"

#define BROKER_MAX_CLIENTS 256
#define BROKER_TICK (100 * MILLISECOND)

struct broker_policy {
	uint64_t consumers; /* to wait for */
	uint64_t lag;	    /* batches that one may have been sent and not taken */
	uint64_t patience;  /* for one that keeps others waiting, at a stretch */
	uint64_t max_delay; /* likewise, over an epoch */
};

/* A slot that the broker has mapped, or that a client still has. */
struct shared_slot {
	uint64_t number, size;
	struct rf_batch *batch; /* while any client holds it */
	unsigned holders, mappers;
	bool is_retired;
};

/* A slot that one client has mapped. */
struct slot_ref {
	struct shared_slot *slot;
	bool is_held, is_transient;
};

enum client_phase {
	CLIENT_GREETING,
	CLIENT_JOINING,
	CLIENT_PLACELESS,
	CLIENT_PLACED,
	CLIENT_GONE, /* and yet to be freed */
};

struct client {
	struct channel channel;
	enum client_phase phase;
	pid_t pid;
	struct wire_join join;
	uint64_t joining_ns;
	bool awaits_space;

	uint64_t heard_at; /* one that is in a call for a batch pings */

	uint32_t generation;
	struct position wants;	  /* to be sent next */
	struct position furthest; /* that it has ever wanted after a batch */
	uint64_t fresh_epoch;	  /* one more than that of the latest batch that it took, or 0 */
	uint64_t moved_at;
	uint64_t free_moves_at; /* each move puts it further off */
	bool is_in_step;	/* it has been sent a batch since it moved */
	bool may_be_off_step;	/* its place is from a state, perhaps of another batch size */

	VEC(struct slot_ref) slot_refs;
	/* For each batch sent and not taken, one more than its epoch, or 0 if it is void. */
	VEC(uint64_t) untaken;
	uint64_t taken, held, releases;
	uint64_t starved_at; /* one more than `releases` was when it was last told */

	bool is_blocking, is_delaying;
	uint64_t blocked_ns, delayed_ns;
	bool has_advanced; /* beyond `furthest`, since it was last judged */
};

struct broker {
	struct rf_loader *loader;
	struct broker_policy policy;
	struct logger log;
	struct wire_terms terms;
	struct listener *listener;
	VEC(struct client *) clients;

	struct position first;		 /* where the loader began */
	uint64_t fresh_epoch;		 /* for a joiner: the least of its latest clients', or 0 */
	struct wire_started epoch_start; /* the latest that was looked up, if it has steps */
	uint64_t opened_at, begins_at;
	bool is_starved;

	uint64_t slots_made;
	uint64_t lingering_bytes, charged_bytes; /* of retired slots that clients still map */
};

/* Serves until `stop` is readable, and then drains. */
int broker_run(const char *const *sources, size_t count, const struct rf_options *options,
	       struct listener *listener, const struct broker_policy *policy, int stop);
