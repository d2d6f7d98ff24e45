/*
 * A source may be one part of a table's file, with a shard of its own that has the same rows. A
 * part is text: one of these letters, and what follows it. Index files hold it.
 */
#pragma once

#include "base/util.h"

enum source_part {
	PART_LEAF = 'c',		 /* its name: see columnar/columnar.h */
	PART_FILES = 'f',		 /* NAME=TEMPLATE: see images/named_files.h */
	PART_LABELLED_FILES = 'l',	 /* the same, with the table's labels */
	PART_COMMA_LABELLED_FILES = 'd', /* and with decimal=comma */
};

/* `part` may be NULL, for a whole file. */
static inline bool part_is_leaf(const char *part)
{
	return part && *part == PART_LEAF;
}

static inline bool part_is_files(const char *part)
{
	return part && *part != PART_LEAF;
}

static inline const char *part_text(const char *part)
{
	return part + 1;
}

static inline bool same_part(const char *a, const char *b)
{
	return same_text(a ?: "", b ?: "");
}
