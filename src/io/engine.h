/* Ways to carry out a list of reads. One thread at a time uses an engine. */
#pragma once

#include <signal.h>

#include "io/fd_cache.h"
#include "io/read_list.h"
#include "ringfeed.h"

/* Files that the mmap engine keeps mapped: well under the default vm.max_map_count. */
#define MAX_MAPPED 16384

struct engine_config {
	const file_vec *files;
	struct fd_cache *fds;
	struct progress *progress;
	unsigned depth;
	unsigned alignment; /* what O_DIRECT needs on these files */
	bool random;
	bool one_thread; /* only the thread that opens the engine uses it */
};

struct engine {
	const struct engine_ops *ops;
	struct engine_config config;
};

struct engine_ops {
	const char *name;
	int (*open)(const struct engine_config *config, struct engine **engine);
	/* Starts a list, which has at least one read. Several may be under way. */
	void (*submit)(struct engine *engine, struct read_list *list);
	/* Returns once no read of the list is in flight. Failures are left in the list. */
	void (*wait)(struct engine *engine, struct read_list *list);
	/* Every submitted list has been waited for. */
	void (*close)(struct engine *engine);
};

extern const struct engine_ops engine_uring, engine_direct, engine_pread, engine_mmap;

/* Any but RF_ENGINE_AUTO. */
const struct engine_ops *engine_ops_for(enum rf_engine which);

int engine_open(enum rf_engine which, const struct engine_config *config, struct engine **engine);
void engine_close(struct engine *engine);

/*
 * For a SIGBUS handler installed with SA_NODEFER. If the mmap engine touched a page that the file
 * no longer has, this fails the read and doesn't return.
 */
void engine_mmap_recover(const siginfo_t *info);
