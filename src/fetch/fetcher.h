/* The fetcher's state. One thread runs it all, but for decoding. */
#pragma once

#include <sys/queue.h>

#include "cache/range.h"
#include "fetch/service.h"
#include "remote/remote.h"

struct queued_reply {
	struct remote_reply reply;
	char *text;
	int fd;
};

struct client {
	int fd;
	VEC(struct job *) holds; /* by id */
	VEC(struct job *) asked;
	VEC(struct queued_reply) unsent;
};

struct asker {
	struct client *client;
	uint64_t id;
};

enum job_state {
	JOB_IDLE, /* held, but it has failed or couldn't be kept, so it waits to be asked for */
	JOB_QUEUED,
	JOB_DEFERRED, /* to another of the node's fetchers */
	JOB_RUNNING,
	JOB_DONE,
};

TAILQ_HEAD(job_list, job);

/* One item, however many want it. It lasts while any does. */
struct job {
	byte_vec key; /* the item, the URL and the token */
	struct remote_item item;
	const char *url, *token;
	char *secret;
	uint64_t expected_size;
	enum keeping keeping;

	enum job_state state;
	struct job_list *list; /* that it is in, or NULL */
	TAILQ_ENTRY(job) link;
	VEC(struct asker) askers;
	unsigned holds;
	uint64_t asked_at; /* by the first of the askers */
	uint64_t deferred_at;
	bool has_claim;

	struct range_draft *draft;
	struct transfer *transfer;
	struct decoding *decoding;

	/* The result: a descriptor, or else a listing in `body`, or a status. */
	int fd, error;
	bool is_in_memory;
	uint64_t size, version;
	byte_vec body;
	char *text;
};

enum job_class {
	CLASS_TRANSFER,
	CLASS_DECODING,
	JOB_CLASSES,
};

struct fetcher {
	struct fetcher_page *page;
	uint64_t address;
	struct rf_options options;
	struct stall_limits limits;
	uint64_t now; /* which doesn't count the time that the process was stopped */
	struct cache cache;
	struct range_space space;

	uint64_t descriptors; /* its limit, of which holds may take half */
	struct http *http;    /* NULL without libcurl, and then `why_no_http` says so */
	char *why_no_http;
	struct services services;

	VEC(struct client *) clients;
	void *jobs_by_key;
	struct job_list urgent[JOB_CLASSES], ahead[JOB_CLASSES], running[JOB_CLASSES], deferred;
	size_t running_count[JOB_CLASSES];
	uint64_t extra_transfers; /* see jobs.c */
	uint64_t look_at_deferred, start_ahead_at;
	uint64_t bytes_in_memory; /* of held ranges that the cache had no room for */
	uint64_t statuses_kept;
	bool has_said_cache_is_full;

	/* See transfer.c and decoding.c. */
	void *redirects;
	uint64_t usual_time, usual_size, warned_at;
	size_t hedges;
	int decoded[2];
	uint64_t bytes_decoding;
};

static inline bool job_is_metadata(const struct job *job)
{
	return job->item.kind == ITEM_STATUS || job->item.kind == ITEM_LISTING;
}

/* In main.c. `fd` is duplicated if the reply has to wait. */
void client_reply(struct client *client, struct remote_reply reply, const char *text, int fd);
void fetcher_notice(struct fetcher *fetcher, const char *format, ...) PRINTF_LIKE(2, 3);

/* In jobs.c. `strings` are the request's three. An error is the client's fault. */
int jobs_take_request(struct fetcher *fetcher, struct client *client,
		      const struct remote_request *request, const char *const strings[3]);
void jobs_forget_client(struct fetcher *fetcher, struct client *client);

/* Starts what it can. Returns when to call it again, unless something happens first. */
uint64_t jobs_advance(struct fetcher *fetcher);

/* Ends a running job, with the last error if `err` is one. That may free it. */
void job_end(struct fetcher *fetcher, struct job *job, int err);

/* In transfer.c. A range goes on from what its draft has. */
int transfer_start(struct fetcher *fetcher, struct job *job);
void transfer_free(struct fetcher *fetcher, struct job *job);

/* Tries again what has failed or is slow, and gives up on what is hopeless. Returns as above. */
uint64_t transfers_tend(struct fetcher *fetcher);

/* In decoding.c. A job that has started is left to end by itself, but may be told to hurry. */
bool decoding_has_room(const struct fetcher *fetcher, const struct job *job);
int decoding_start(struct fetcher *fetcher, struct job *job);
void decoding_cancel(struct job *job);

/* Call it when `decoded[0]` can be read. */
void decoding_collect(struct fetcher *fetcher);
