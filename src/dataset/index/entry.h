/* Opens one source: from an index that still describes it, or else by scanning it. */
#pragma once

#include "dataset/index/cached_index.h"

/* Any of the index files may be empty. */
struct entry_plan {
	const struct opener *opener;
	struct index_cache indexes;
	const struct index_file *handed; /* by a server */
	const struct index_file *given;	 /* by the user, for the same data at any path */
	const struct index_file *list;	 /* that 0.1.0 cached for these sources together */
	bool may_scan;
	unsigned threads; /* for one scan's own use */
	size_t sources;
	char *_Atomic why_not_cached; /* for free() */
};

/* Leaves `is_open` false if it would have to scan and may not. Returns 1 if it scanned. */
int entry_open(struct entry *entry, struct source *source, size_t position, struct entry_plan *plan,
	       struct heartbeat *heartbeat, struct scan_memo *memo);

void entry_free(struct entry *entry);
