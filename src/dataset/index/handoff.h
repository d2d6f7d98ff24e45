/*
 * What a server hands to workers that aren't forked from it, so that they have the very dataset
 * that it opened, and scan and unpack nothing. It leaves out what they can map from a file.
 */
#pragma once

#include "dataset/index/index_file.h"

#define NO_HANDED_FILE UINT32_MAX

/* One for each entry of the handoff's index, in the order of the sources. */
struct handed_source {
	uint64_t position;
	uint32_t file;	    /* among `fds`, if its copy has no name in the cache */
	uint32_t is_shared; /* that file holds several, this one from `base` */
	uint64_t base, size;
};

/* A zeroed one is empty. */
struct handoff {
	VEC(int) fds; /* the first is the index */
	VEC(struct handed_source) sources;
};

void handoff_free(struct handoff *handoff);

/* `shared_fd` is the cache's. */
int handoff_make(struct handoff *handoff, const struct entry *entries, size_t count, int shared_fd);

/* NULL if the source isn't in it. */
const struct handed_source *handoff_find(const struct handoff *handoff, size_t position);
