/*
 * Copies many stretches of cold memory faster than memcpy() would one by one. A core keeps more
 * misses in flight when it follows several streams, and non-temporal stores neither fetch the
 * lines that they overwrite nor evict anything.
 */
#pragma once

#include "base/util.h"

#define GATHER_LANES 4

struct lane {
	uint8_t *to;
	const uint8_t *from;
	size_t left; /* whole cache lines, in bytes */
	const uint8_t *next;
};

/* Starts zeroed. */
struct gather {
	struct lane lanes[GATHER_LANES];
	unsigned busy;
};

/*
 * The copy may be left unfinished until gather_finish(). `next` is the source GATHER_LANES copies
 * later, or any address if there is none: it is only prefetched.
 */
void gather_add(struct gather *gather, uint8_t *to, const uint8_t *from, size_t length,
		const uint8_t *next);
void gather_finish(struct gather *gather);
