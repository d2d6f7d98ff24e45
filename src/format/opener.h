/* Who is opening a dataset. */
#pragma once

#include "base/log.h"
#include "remote/remote.h"

struct opener {
	const struct rf_options *options;
	struct logger log;
	/*
	 * Called before touching `path`, and as that goes on, on the opening thread. During a scan
	 * it is told how many bytes are done, out of `total`. May be NULL.
	 */
	void (*working_on)(void *context, const char *path, uint64_t done, uint64_t total);
	void *context;
	bool may_use_threads;
	const struct handoff *handed; /* by a server that has opened the same sources, or NULL */
	struct handoff *hands_to;     /* to be filled in for that, or NULL */
	/*
	 * If set, no index is trusted and scans go past all damage. It is told why a source cannot
	 * be opened, on any thread but one at a time, and the source is left out.
	 */
	void (*on_damage)(void *context, const char *message);
	struct remote *remote; /* NULL if URLs aren't to be read */
};

static inline void opener_heartbeat(const struct opener *opener, const char *path)
{
	if (opener->working_on)
		opener->working_on(opener->context, path, 0, 0);
}

/* For a remote_scope on the opening thread. */
int opener_keep_waiting(void *context);

#define within_opener(opener) within_remote((opener)->remote, opener_keep_waiting, (void *)(opener))

/* Reports the last error and gives 0, if the opener goes past damage. Otherwise gives `err`. */
static inline int opener_pass_over(const struct opener *opener, int err)
{
	if (!opener->on_damage)
		return err;
	opener->on_damage(opener->context, rf_last_error());
	return 0;
}
