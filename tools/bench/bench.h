/* Contenders take turns, round after round, so that each ratio comes from one stretch of time. */
#pragma once

#include <limits.h>

#include "base/util.h"
#include "ringfeed.h"

/* A RecordIO file of equal records of random bytes. */
struct records {
	const char *label;
	size_t size;
	int64_t batch_size;
	char path[PATH_MAX];
	uint64_t count;
	uint64_t stride;
};

void records_create(struct records *records, const char *folder, uint64_t total_bytes);
void records_remove(const struct records *records);
void records_evict(const struct records *records);
void records_cache(const struct records *records);

struct contender {
	const char *name;
	double (*run)(const struct records *records,
		      const struct contender *contender); /* records a second */
	bool is_baseline;
	const char *setting; /* fio's arguments, or a ringfeed option as name=value */
};

/* Prints each contender's median, and its ratio to the best baseline. Ends at one with no name. */
void contest(const char *title, const struct records *records, const struct contender *contenders,
	     int rounds);

double run_fio(const struct records *records, const struct contender *contender);
double run_memcpy(const struct records *records, const struct contender *contender);
double run_uncached(const struct records *records, const struct contender *contender);
double run_cached(const struct records *records, const struct contender *contender);

#define CACHED_SECONDS 0.5

unsigned bench_cpus(void);

#define MAX_ROUNDS 64

double median(const double *values, int count, double sorted[MAX_ROUNDS]);

/* Keeps the benchmark's indexes out of the user's cache, and removes them at exit. */
void cache_use_own(const char *folder);

const char *own_folder(void);
void empty_cache(void);

void print_spread(const char *what, const double *values, int rounds);
void await_probes_gone(void);

void bench_index(int rounds);
void bench_order(int rounds);
