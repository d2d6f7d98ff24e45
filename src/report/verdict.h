/* What a loader is bound by, and what to change, in one sentence. */
#pragma once

#include "report/stats_page.h"

enum bound {
	BOUND_UNKNOWN,
	BOUND_TRAINER,
	BOUND_STORAGE,
	BOUND_DECODING,
	BOUND_MEMORY,
	BOUND_CPU_QUOTA,
	BOUND_SERVER, /* a shared one, which knows more */
	BOUND_NETWORK,
	BOUND_COUNT,
};

struct verdict {
	enum bound bound;
	char sentence[256];
};

const char *bound_name(enum bound bound);

/* Judges the time between two tallies of the stats page. */
struct verdict verdict_between(const struct stats_page *stats_page, const struct tally *since,
			       const struct tally *until);

/* The same, from the first batch on. */
struct verdict verdict_so_far(const struct stats_page *stats_page);
