/* Finds which files of two sides go together, as 1.png does with 1_mask.npy. */
#pragma once

#include "base/vec.h"

/* A zeroed one is empty. */
struct names {
	byte_vec text;
	VEC(size_t) starts;
};

/* The name is `folder`, a slash and `path`, or only `path` if `folder` is NULL. */
int names_add(struct names *names, const char *folder, const char *path);
void names_free(struct names *names);

const char *names_at(const struct names *names, size_t which);

/* A path's last part, less any extension. It runs for `length` bytes. */
const char *name_stem(const char *path, size_t *length);

struct matching {
	VEC(size_t) partners; /* for each name of the second side, its place in the first */
	bool is_in_order;
	const char *orphan; /* if not NULL, it has no partner, and the rest means nothing */
	bool orphan_is_first;
};

/* Neither side is empty. */
int names_match(const struct names *first, const struct names *second, struct matching *matching);
void matching_free(struct matching *matching);

/*
 * Whether all the names of each side begin with what says that they are of other things, as p01_
 * and p02_ do, or train_ and val_.
 */
bool names_are_of_others(const struct names *first, const struct names *second);
