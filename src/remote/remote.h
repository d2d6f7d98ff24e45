/*
 * One dataset's way to its URLs: a fetcher process, which is started when first needed and replaced
 * if it dies or hangs. Any thread may use it.
 */
#pragma once

#include <pthread.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/os/spawn.h"
#include "base/url.h"
#include "base/vec.h"
#include "remote/protocol.h"

struct remote {
	_Atomic unsigned references;
	struct stall_limits limits;
	uint64_t address; /* of the fetcher's socket, or 0 before there is one */
	bool is_joined;	  /* another process supervises the fetcher */

	pthread_mutex_t lock; /* guards all below */
	pid_t owner;
	struct fetcher_page settings, *page;
	int page_fd, listener, lifeline;
	char executable[PATH_MAX];
	struct server_process process;
	uint64_t started_at, heartbeats_seen, notices_seen;
	struct patience silence;

	void *secrets, *folders; /* tsearch() trees: see secrets.c and namespace.c */
	uint64_t secret_count;
	void (*free_folder)(void *folder);
	int failure; /* see remote_note_failure() */
	char *cause;
};

int remote_open(const struct rf_options *options, struct remote **remote);

/* Uses the fetcher that another process has at `address`. */
void remote_join(struct remote *remote, uint64_t address);

struct remote *remote_share(struct remote *remote);

/* The last to close it ends the fetcher. NULL is ignored. */
void remote_close(struct remote **address);

/* Ends it ahead of that. NULL is ignored. */
void remote_end_fetcher(struct remote *remote);

/* Returns a new socket to the fetcher, or -EAGAIN. Connections wait while it is being replaced. */
int remote_connect(struct remote *remote);

/* Replaces a fetcher that has died or hung. Whoever waits for it calls this about once a tick. */
void remote_tend(struct remote *remote);

/* Logs what the fetcher last had to say, if that is new. NULL is ignored. */
void remote_report(struct remote *remote, const struct logger *log);

/* All zero if it is NULL, or has fetched nothing. */
struct remote_figures remote_figures(const struct remote *remote);

/*
 * Keeps a web URL's user, password and query, and gives the rest, which is its path from then on.
 * Its secret is "USER:PASSWORD?QUERY". Other paths are left as they are.
 */
int remote_split_secret(struct remote *remote, const char *typed, char path[PATH_MAX]);
int remote_add_secret(struct remote *remote, const char *url, const char *secret);

/* "" if it has none. A password serves the whole host. It lasts as long as the remote. */
const char *remote_secret(struct remote *remote, const char *url);

/*
 * Opening often asks whether a file is there, and takes any error for a no. So a failure to get an
 * answer is kept, and remote_check() then fails with it. Returns `err`.
 */
int remote_note_failure(struct remote *remote, int err);
int remote_check(struct remote *remote);

/* URLs that a thread meets among its paths go to the remote of its innermost scope. */
struct remote_scope {
	struct remote *remote;
	int (*on_wait)(void *context); /* about once a tick; an error ends the wait. May be NULL */
	void *context;
	const struct remote_scope *outer;
};

#define within_remote(...) \
	__attribute__(( \
		cleanup(remote_leave))) struct remote_scope remote_scope_ = { __VA_ARGS__ }; \
	remote_enter(&remote_scope_)

void remote_enter(struct remote_scope *scope);
void remote_leave(struct remote_scope *scope);

/* Outside any, its members are NULL. */
const struct remote_scope *remote_scope(void);
