/* Where the elements are, in a file that is one JSON array. */
#pragma once

#include "format/line_index.h"

enum json_shape {
	JSON_NOT_ONE_ARRAY, /* so it may be JSON Lines, even if they are arrays */
	JSON_ARRAY_ON_ONE_LINE,
	JSON_ARRAY_ON_MANY_LINES,
};

/*
 * Fills in the shard's offsets and count, and shows each element to `visit`. A record takes in the
 * comma or bracket after its element. Returns a shape, or an error. Invalid JSON hides where
 * later elements are, so it is one, unless the file `may_be_lines` and it is on the first of them.
 */
int json_array_index(struct scanner *scanner, struct shard *shard, bool may_be_lines,
		     record_visitor *visit, void *context);

typedef int element_visitor(void *context, const char *member, struct record element);

/* For a file that is one object, of any size: shows each element of the members that are arrays. */
int json_walk_members(struct scanner *scanner, element_visitor *visit, void *context);
