/* A loader, and the feeds that can stand behind one: a server, or the caller itself. */
#pragma once

#include "base/log.h"
#include "client/reporter.h"
#include "client/slot_map.h"
#include "wire/protocol.h"

#define REMEMBERED_STEPS 1024

/* For workers that a zygote forks. It is asked for a new socket to that for each server. */
struct zygote_source {
	int (*connect)(void *context);
	void *context;
};

struct submission {
	enum ticket_kind kind;
	int32_t worker;
	byte_vec payload;
	bool is_done;
};

struct rf_loader {
	struct rf_options options; /* its strings are valid only while opening */
	struct logger log;
	struct slot_map *slot_map;
	const struct feed *feed;
	void *feed_state;

	uint64_t samples;
	struct order_facts facts;
	struct zygote_source zygote;
	VEC(struct submission) submissions;
	size_t submissions_done; /* at the front, and freed */
	size_t done_early;	 /* behind one that isn't */
	bool any_order;		 /* as in wire_start, from the next move */
	uint64_t delivered_since_move;
	struct position next;
	bool epoch_has_ended; /* and the caller has yet to be told */
	uint64_t skipped_this_epoch;

	/* Each of these counts of steps is 0 until it is known. */
	struct position entered; /* where the loader came into the epoch of `next` */
	uint64_t next_steps;	 /* in that epoch */
	uint64_t ended_steps;	 /* in the one before, if it has ended since the last move */
	struct {
		uint64_t epoch, steps;
	} fresh; /* in an epoch that is run from its start */

	struct rf_stats stats;
	struct wire_work work;	     /* for the latest batch */
	struct wire_starved starved; /* behind the latest -ENOBUFS from a server */
	struct reporter reporter;
	enum rf_engine first_engine;
	char engine_reason[256];
	char watch_reason[256];

	int error; /* once set, final */
	char cause[MESSAGE_MAX];

	char state[STATE_MAX];
	struct position delivered[REMEMBERED_STEPS];
};

struct delivery {
	struct rf_batch *batch;
	struct wire_ready ready;
};

/* The slot map's lock guards whatever `returned` touches. The other calls are made without it. */
struct feed {
	int (*open)(struct rf_loader *loader, const char *const *sources, size_t count,
		    uint64_t divisor);
	/* Moves the loader, through loader_set_started(), or else leaves it where it was. */
	int (*start)(struct rf_loader *loader, const struct wire_start *start);
	void (*submit)(struct rf_loader *loader); /* NULL if nothing is made ahead */
	/* The batch at loader->next: 1, 0 at the deadline, -EINTR, -ENOBUFS or a final error. */
	int (*next)(struct rf_loader *loader, uint64_t deadline, struct delivery *delivery);
	void (*returned)(void *loader, uint64_t slot, enum return_kind kind);
	int (*poll_fd)(struct rf_loader *loader);
	/* Also after a failed open. `returned` is no longer being called. */
	void (*close)(struct rf_loader *loader);
	/* 1 with `steps` set, 0 at the deadline, or an error. The same question goes on from there.
	 */
	int (*count)(struct rf_loader *loader, const struct wire_count *question, uint64_t deadline,
		     uint64_t *steps);
};

extern const struct feed feed_remote, feed_shared, feed_inline;

/* For feeds: what opening found, and that the caller's batches leave no room for the next. */
void loader_set_opened(struct rf_loader *loader, const struct wire_opened *opened);
void loader_set_started(struct rf_loader *loader, const struct wire_started *started);
void loader_set_watch(struct rf_loader *loader, const char *watch, const char *reason);
void loader_explain_starved(const struct rf_loader *loader, uint64_t held_bytes,
			    uint64_t needed_bytes);

/* As rf_open_sources(). With a zygote and `submit`, there need be no sources. */
int loader_open(const char *const *sources, size_t count, const struct rf_options *options,
		struct zygote_source zygote, struct rf_loader **loader);

/* Queues a ticket, copying its payload. `worker` may be ANY_WORKER. */
int loader_submit(struct rf_loader *loader, enum ticket_kind kind, int32_t worker,
		  const void *payload, size_t size);

/* With workers=0: the last batch comes again, with a substitute in `row`. The last error is why. */
int loader_refuse_row(struct rf_loader *loader, size_t row);

int loader_check_usable(struct rf_loader *loader);

/* To `at` or, if `finds_epoch`, to the start of its epoch. With NULL a shared server chooses. */
int loader_move(struct rf_loader *loader, const struct position *at, bool finds_epoch);

/*
 * The steps of an epoch as the loader has run it, or will. One that it isn't in and hasn't just
 * ended is counted `from_start` in any case. Returns 1, 0 at the deadline, or an error.
 */
int loader_count_steps(struct rf_loader *loader, uint64_t epoch, bool from_start, uint64_t deadline,
		       uint64_t *steps);

/* Makes the last error final, and returns it. */
int loader_fail(struct rf_loader *loader, int err);

/* The list that comes `ahead` batches after the next, or NULL. */
const struct submission *loader_submission(const struct rf_loader *loader, uint64_t ahead);

/* Whether that is a batch which may come next. */
bool loader_expects(const struct rf_loader *loader, const struct position *at);

/* Moves past a batch that has been delivered. */
void loader_advance(struct rf_loader *loader, const struct wire_ready *ready);
void loader_free_place(struct rf_loader *loader);
