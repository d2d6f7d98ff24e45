/* JSON Lines, and files that are one JSON value. */
#pragma once

#include "format/table.h"

/* The bits of a shard's variant. */
enum {
	JSON_NOT_OBJECTS = 1,
	JSON_IN_ARRAY = 2,
	JSON_ONE_OBJECT = 4, /* in a file that isn't named as JSON Lines */
	JSON_NESTS = 8,	     /* that object holds an array or an object */
};

/*
 * A file that is one object may be a sample, a whole dataset or a note, and only the files beside
 * it can tell. Fails, naming a file, if one seems not to hold samples as the others do.
 */
int jsonl_check_table(const struct table *table, bool is_joined);
