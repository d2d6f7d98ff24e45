/* The connection to whichever server is alive, and the wait for its messages. */
#pragma once

#include <limits.h>

#include "base/clock.h"
#include "base/os/spawn.h"
#include "client/loader.h"
#include "wire/channel.h"

#define MAX_RESTARTS_IN_A_ROW 8

/* A serving server never blocks, so its silence means more than a worker's. */
#define MIN_SILENCE (5 * SECOND)
#define MAX_SILENCE (30 * SECOND)

struct link;

struct server_kind {
	int (*reach)(struct link *link);
	/* `story` says what became of the server; if NULL, it hung up. */
	int (*lose)(struct link *link, const char *story);
	/* At each tick of a wait. `silence` is 0 unless an answer is owed. */
	int (*check)(struct link *link, uint64_t silence);
	void (*end)(struct link *link); /* may be NULL */
};

extern const struct server_kind private_server, shared_server;

enum link_phase {
	LINK_GREETING,
	LINK_OPENING,
	LINK_SERVING,
};

/* What begins afresh with each server. */
struct session {
	enum link_phase phase;
	uint64_t taken, taken_reported;
	uint64_t sent_at;
	uint64_t releases;
	uint64_t worker_restarts;
	bool is_starved;
	struct wire_starved starved;

	struct patience silence;
	bool heard; /* from since the last tick */
	bool pinged, warned;
	bool has_wanted; /* a batch of this server */
	char opening[PATH_MAX];
};

/* A COUNT that has yet to be answered. */
struct inquiry {
	int socket; /* -1 if there is none */
	struct wire_count question;
	struct patience silence;
	unsigned losses;
};

/* Releases come from any thread, so the channel's queue and the counts need the slot map's lock. */
struct link {
	struct rf_loader *loader;
	const struct server_kind *kind;
	char path[PATH_MAX]; /* of the executable, or of a shared server's socket */
	struct wire_open open;
	byte_vec request; /* options, then sources: as typed, until a server resolves them */
	struct stall_limits limits;
	uint32_t generation;		    /* 0 until the first start */
	const struct wire_start *moving_to; /* until the server answers */
	uint64_t unsent_step;		    /* of the first submitted list that the server lacks */

	struct server_process process;
	struct patience absence; /* of a shared server */
	uint64_t recipe;	 /* from the first one's terms */
	struct channel channel;
	struct session session;
	struct inquiry inquiry;
	unsigned restarts_in_a_row;
	uint64_t next_tick;

	int epoll, timer; /* once the caller asks to poll */
	bool timer_marks_unread;
};

/* Takes a socket to a new server, and greets it. `greet` queues OPEN or JOIN, with the lock. */
int link_attach(struct link *link, int socket, void (*greet)(struct link *, void *), void *context);

/* Batches that are held stay valid. */
void link_detach(struct link *link);

/* Queues a new generation, and the submitted lists that are due. Needs the lock. */
void link_queue_start(struct link *link);

/* Sends what is queued, and the count of batches taken. Needs the lock. */
void link_send(struct link *link);

/* The same, unless it can wait for the next batches. It is sent before any wait. */
void link_send_soon(struct link *link);

/* Tells the server how far the caller has got. Returns whether only a release can bring a batch. */
bool link_report_progress(struct link *link);

/* The next message from whichever server is alive: 1, 0 at the deadline, -EINTR, or an error. */
int link_receive(struct link *link, uint64_t deadline, struct message **message);

/* As feed.poll_fd and feed.close. */
int link_poll_fd(struct rf_loader *loader);
void link_close(struct rf_loader *loader);
