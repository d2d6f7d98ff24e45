/* Secrets, which stay in this process's memory. */
#pragma once

#include "base/clock.h"
#include "base/text.h"
#include "base/vec.h"
#include "cache/claims.h"
#include "remote/protocol.h"

#define CREDENTIALS_POLL (10 * MILLISECOND)

/* Zeroed, they are yet to be loaded. With no `secret` and no `token`, requests are anonymous. */
struct credentials {
	char *key, *secret, *token;
	const char *origin;  /* for messages: "the keys in the environment" */
	uint64_t renew_at;   /* by the wall clock */
	uint64_t loaded_at;  /* likewise */
	unsigned generation; /* rises when they change */
	bool needs_vendor;   /* anonymous requests have been refused */
	bool is_refused;     /* and they have been loaded again for that */
	bool is_failing;     /* to be renewed */
	bool is_loading;
	bool is_awaited; /* that loading, since these are refused */
	char *failure;	 /* why there are none, where that ends the run */

	/* A command that is running, here or in another fetcher. */
	uint64_t deadline; /* or 0 */
	pid_t command;
	int command_output;

	/* What a command last printed, which is offered to the node's other fetchers. */
	char *output;
	uint64_t offer_hash;
	int offer;
};

struct credential_command {
	const char *script; /* for sh */
	const char *name;   /* for messages, since the script may hold a secret */

	/* Sets them from the output, with `renew_at` as their expiry or NEVER. */
	int (*read)(const char *output, struct credentials *credentials);
};

/*
 * Takes them from another of the node's fetchers, or else runs the command. What it printed last
 * time is of no more use. It never waits: call it again while it gives -EINPROGRESS.
 */
int credentials_run(struct credentials *credentials, const struct credential_command *command,
		    struct claims *claims, struct fetcher_page *page);

/* Any may be NULL or empty. Fails if one couldn't go in a header. */
int credentials_set(struct credentials *credentials, const char *key, const char *secret,
		    const char *token, const char *origin);

/* NULL if it is unset or empty. */
const char *variable(const char *name);

/* The file that a variable names, or else one below the home folder. NULL if it cannot be read. */
char *read_settings_file(const char *variable_name, const char *below_home);
