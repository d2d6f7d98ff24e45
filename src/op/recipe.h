/* The `image` option: one list of ops, or several, as in `large: OPS; small: OPS`. */
#pragma once

#include "op/chain.h"

#define MAX_OUTPUTS 16

struct named_chain {
	char *name; /* "" for a lone one that has none */
	const char *text;
	struct op_chain *chain;
};

/* It starts zeroed. */
struct recipe {
	struct named_chain at[MAX_OUTPUTS];
	size_t count;
	char *text;
};

/* On failure it still needs freeing. */
int recipe_parse(struct recipe *recipe, const char *text);
void recipe_free(struct recipe *recipe);
