/* The loaders in a tree, found by their stats pages, and what each has done lately. */
#pragma once

#include "cli/top/tree.h"
#include "report/verdict.h"

#define STAGE_COUNT 5

struct reading {
	struct stats_page stats_page;
	struct tally tally;
};

struct recent {
	double seconds;
	double batches, samples_per_s, bytes_per_s, batches_per_s, fetched_per_s;
	double wait_share;
	uint64_t wait_median_ns, wait_p99_ns;
	double stage_seconds[STAGE_COUNT];
	struct verdict verdict;
};

struct watched_loader {
	ino_t inode;
	struct stats_page *shared;
	bool is_held;
	struct member trainer;
	struct reading since, next_since, latest;
	struct recent recent;
};

struct loaders {
	VEC(struct watched_loader) all;
	size_t unreadable; /* stats pages, most likely of another version */
};

extern const char *const stage_names[STAGE_COUNT];

/* Whether the process has a loader of its own, and not just one inherited by fork(). */
bool member_has_loader(const struct member *member);

int loaders_look(struct loaders *loaders, const struct tree *tree);
void loaders_close(struct loaders *loaders);

static inline bool loader_has_server(const struct watched_loader *loader)
{
	return loader->latest.stats_page.server.pid != 0;
}

const char *activity_name(uint64_t activity);
