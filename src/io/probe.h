/* Chooses the engines for a dataset, by trying them on its files. */
#pragma once

#include "io/file.h"
#include "ringfeed.h"

struct read_plan {
	enum rf_engine engine; /* the one to start with */
	enum rf_engine cold; /* unless AUTO, alternate between this and mmap as the cache changes */
	unsigned alignment;  /* what padded reads are aligned to */
	unsigned depth;
	uint64_t warming_quota;	 /* for each reader; see warmer.h */
	uint64_t window_bytes;	 /* that a shuffle by blocks is in at a time, and a margin; or 0 */
	uint64_t range_kept_for; /* bytes read, until a fetched range that is unused is closed */
	bool has_prefetcher;
	bool random;
	bool may_fall_back; /* from direct to uring to pread, if one is refused after all */
	bool in_worker; /* so one thread reads, and a SIGBUS handler calls engine_mmap_recover() */
	char reason[256];
};

/* `options` has its workers settled. `cache_room` is how much the page cache could hold. */
int read_plan_probe(struct read_plan *plan, const file_vec *files, const struct rf_options *options,
		    uint64_t samples, uint64_t cache_room);

/* For a descriptor opened with O_DIRECT: at most a page, or a negative errno. */
int find_direct_alignment(int fd);

/* Plain reads in the calling thread. */
struct read_plan read_plan_simple(void);
