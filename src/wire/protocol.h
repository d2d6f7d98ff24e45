/*
 * The messages between client, server and workers, over SOCK_SEQPACKET.
 *
 *	client             server              worker
 *	HELLO, OPEN    ->
 *	               <-  HELLO, OPENING..., WATCHING, OPENED
 *	START          ->
 *	               <-  STARTED
 *	SUBMIT         ->  TICKET          ->
 *	                                   <-  NEED       if the ticket's slot is too small
 *	                   GRANT           ->
 *	               <-  READY           <-  RECEIPT    with the slot's memfd, the first time
 *	TAKEN, RELEASE ->
 *	               <-  RETIRE          ->
 *	UNMAPPED       ->                  <-  UNMAPPED   the slot is charged until both arrive
 *	COUNT          ->                             answered on the socket that comes with it
 *
 * A shared server takes JOIN in place of OPEN, and is itself the client of a private one.
 *
 * Both ends run on one machine, so structs travel as they are, and have no implicit padding.
 * HELLO never changes; any other change needs a new PROTOCOL_VERSION.
 */
#pragma once

#include "base/os/reaper.h"
#include "base/os/spawn.h"
#include "order/state.h"

#define PROTOCOL_MAGIC 0x64656566676e6972 /* "ringfeed" */
#define PROTOCOL_VERSION 7

/* Hidden subcommands. */
#define SERVER_SUBCOMMAND "__server"
#define EXPORTER_SUBCOMMAND "__export"

/* In OPENING, in place of a file. */
#define OPENING_ZYGOTE "the Python workers"

/* The body of each message, then what follows it. */
enum message_type {
	MESSAGE_HELLO = 1, /* wire_hello */

	/* From the client */
	MESSAGE_OPEN,	 /* wire_open, options, sources */
	MESSAGE_START,	 /* wire_start */
	MESSAGE_SUBMIT,	 /* wire_ticket, its payload */
	MESSAGE_TAKEN,	 /* uint64_t: how many READY and FAILED it has consumed from this server */
	MESSAGE_RELEASE, /* uint64_t: a slot, which if it is transient has been unmapped too */
	MESSAGE_CARRIED, /* uint64_t: bytes that it still holds from earlier servers */
	MESSAGE_FORFEIT, /* uint64_t: a slot, unmapped, that others may be reading for ever */
	MESSAGE_JOIN,	 /* wire_join: to a shared server, in place of OPEN */
	MESSAGE_PING,
	MESSAGE_STATS_PAGE, /* its descriptor; for a metrics exporter, also text: the metrics file
			     */
	MESSAGE_ZYGOTE,	    /* a socket to the zygote that is to fork the workers, before OPEN */
	MESSAGE_COUNT,	    /* wire_count, with a socket for wire_counted */
	MESSAGE_WANTED,	    /* a batch, for the first time. Until then nothing is fetched for one */

	/* To the client */
	MESSAGE_OPENING,  /* text: the file in hand */
	MESSAGE_TERMS,	  /* wire_terms: from a shared server, before OPENED */
	MESSAGE_OPENED,	  /* wire_opened, sources */
	MESSAGE_WATCHING, /* uint64_t: whether the probes are loaded, text: why; on each change */
	MESSAGE_STARTED,  /* wire_started, text if it is refused */
	MESSAGE_READY,	  /* wire_ready */
	MESSAGE_FAILED,	  /* wire_failed, text */
	MESSAGE_STARVED,  /* wire_starved */
	MESSAGE_LOG,	  /* uint64_t: the level, text */
	MESSAGE_PONG,

	/* Between server and worker */
	MESSAGE_TICKET,	 /* wire_ticket, wire_blame × blamed, its payload */
	MESSAGE_NEED,	 /* wire_grant, with no slot */
	MESSAGE_GRANT,	 /* wire_grant; with no slot, the worker drops the ticket */
	MESSAGE_RECEIPT, /* wire_receipt, text if it failed */

	/* To a zygote's worker, which then gets an OPEN of only the options and sources */
	MESSAGE_WORKER, /* wire_worker, with its shared page */
	MESSAGE_HANDED, /* a handoff's array of handed_source, or one of its descriptors */

	/* Between server and zygote, after the zygote's HELLO and an ANSWER with its PID */
	MESSAGE_FORK,	/* the worker's socket; the answer is its PID, or a negative errno */
	MESSAGE_REAP,	/* int64_t: a PID; the answer is its wait status */
	MESSAGE_ANSWER, /* int64_t */

	/* Between the server and either */
	MESSAGE_RETIRE,	  /* uint64_t: a slot */
	MESSAGE_UNMAPPED, /* uint64_t: a slot */
};

struct wire_hello {
	uint64_t magic;
	uint64_t version;
};

/* A slot's id is this server's number, then a count: never the same twice, even across servers. */
#define SLOT_COUNT_BITS 40

struct wire_open {
	uint64_t server_number; /* how many the client has had before */
	uint64_t had_probes;	/* whether one of those loaded them */
	uint64_t divisor;	/* of an automatic budget, or 0: see client/memory_share.h */
	uint64_t resolved; /* whether the sources are an earlier server's files, not patterns */
	uint64_t nonce;	   /* see struct fetcher_page */
};

struct wire_join {
	uint64_t server_number;
	uint64_t has_begun; /* with an earlier server */
	uint64_t recipe;    /* from that one's terms */
};

struct wire_terms {
	uint64_t recipe; /* a digest of all that decides what batches hold */
	uint64_t max_held;
	uint64_t seal;
	uint64_t rank, world_size;
	int64_t pid;
};

struct wire_status {
	uint64_t prefetch;
	uint64_t memory_used;
	uint64_t worker_restarts;
};

struct wire_opened {
	uint64_t samples;
	struct order_facts facts;
	uint64_t workers, threads;
	uint64_t memory_budget;
	struct wire_status status;
	uint64_t engine;
	char engine_reason[256];
};

/* Begins a generation, abandoning whatever the one before hadn't delivered. */
struct wire_start {
	uint32_t generation; /* above 0, and above the last */
	uint8_t submitted; /* the client submits tickets; otherwise the server follows the order */
	uint8_t any_order; /* a submitted batch waits only for the earlier ones of its own worker */
	uint8_t finds_epoch; /* only the epoch of `at` counts */
	uint8_t joins;	     /* a shared server chooses the place */
	struct position at;
};

/* Comes before any batch of the generation. One that is refused has none. */
struct wire_started {
	uint32_t generation;
	int32_t error;
	uint64_t steps; /* in the epoch, or 0 if only COUNT can tell */
	struct position at;
};

/* Asks for the steps of an epoch: those before `at`, and those from there on. */
struct wire_count {
	uint64_t finds_epoch; /* only the epoch of `at` counts */
	struct position at;
};

struct wire_counted {
	int64_t result; /* 1, a negative errno, or 0 to say that counting goes on */
	uint64_t steps;
	char cause[256];
};

enum ticket_kind {
	TICKET_POSITION, /* the batch at `at` in the order */
	TICKET_INDICES,	 /* the payload's int64 sample indices */
	TICKET_OPAQUE,	 /* a payload that only the producer understands */
};

#define ANY_WORKER (-1)

struct wire_ticket {
	uint64_t id;
	uint32_t generation;
	uint32_t kind;
	struct position at;
	int32_t worker;	  /* the one that must take it, or ANY_WORKER */
	uint16_t alone;	  /* one sample at a time and nothing else, so a fault has one suspect */
	uint16_t threads; /* in place of the worker's own, unless 0 */
	uint64_t blamed;
	uint64_t slot; /* one that the worker already has, or 0 */
};

struct wire_worker {
	uint32_t number;
	uint32_t after_oom_kill;
	uint64_t fetcher; /* its address, or 0 */
};

/* A sample that crashes workers, to be treated as damaged. */
struct wire_blame {
	int64_t sample;
	int64_t status; /* the worker's wait status */
};

/* From this size on, a Python worker's memory matters more than a round trip to the server. */
#define LARGE_BATCH (4 * MIB)

struct wire_grant {
	uint64_t ticket;
	uint64_t slot; /* created if the worker doesn't have it */
	uint64_t bytes;
};

struct wire_work {
	uint64_t plan_ns, slot_ns, read_ns, collate_ns, decode_ns;
	uint64_t asleep_ns;  /* the part of read_ns that was spent in Python */
	uint64_t network_ns; /* and the part that was spent waiting for the fetcher */
	uint64_t engine;
	uint64_t worker_id, ended_ns;
};

struct wire_receipt {
	uint64_t ticket;
	uint32_t generation;
	int32_t error; /* a negative errno, or 0 */
	struct wire_work work;
};

struct wire_ready {
	uint32_t generation;
	uint32_t transient; /* the client unmaps the slot when it releases it */
	uint64_t slot;
	struct position at, next;
	uint64_t steps; /* in the epoch of `next`, as in wire_started */
	struct wire_work work;
	struct wire_status status;
};

/* Takes the place of one READY. With generation 0 it is the server that has failed. */
struct wire_failed {
	uint32_t generation;
	int32_t error;
};

/* The client's leases leave no room for the next batch. Void once it has released another. */
struct wire_starved {
	uint64_t releases; /* RELEASE and CARRIED messages that the server had seen */
	uint64_t held_bytes;
	uint64_t needed_bytes;
};
