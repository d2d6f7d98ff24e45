/* Opens one source: from an index that still describes it, or else by scanning it. */
#pragma once

#include "dataset/index_file.h"
#include "dataset/sources.h"
#include "format/scanner.h"

struct entry_plan {
	const struct opener *opener;
	struct cache *cache;
	const struct index_file *index; /* may be empty */
	bool index_is_given;		/* by the user, for the same data at any path */
	bool may_scan;
	unsigned threads; /* for one scan's own use */
	size_t sources;
};

/* Leaves `is_open` false if it would have to scan and may not. Returns 1 if it scanned. */
int entry_open(struct entry *entry, struct source *source, size_t position,
	       const struct entry_plan *plan, struct heartbeat *heartbeat);

void entry_free(struct entry *entry);
