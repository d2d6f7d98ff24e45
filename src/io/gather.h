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
};

/* Starts zeroed. */
struct gather {
	struct lane lanes[GATHER_LANES];
	unsigned busy;
};

/* The copy may be left unfinished until gather_finish(). */
void gather_add(struct gather *gather, uint8_t *to, const uint8_t *from, size_t length);
void gather_finish(struct gather *gather);
