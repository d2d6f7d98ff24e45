/* Contenders take turns, round after round, so that each ratio comes from one stretch of time. */
#pragma once

#include "io/listing.h"
#include "ringfeed.h"

#define MAX_ROUNDS 64
#define CACHED_SECONDS 0.5

/* It holds the files and the cache, and is removed at exit. */
void make_own_folder(const char *parent);
struct long_path own_path(const char *name);
void empty_cache(void);

/* A RecordIO file of equal records of random bytes. */
struct records {
	const char *label;
	size_t size;
	int64_t batch_size;
	struct long_path path;
	uint64_t count;
	uint64_t stride;
};

void records_create(struct records *records, uint64_t total_bytes);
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
	     int rounds, bool is_cold);

double run_fio(const struct records *records, const struct contender *contender);
double run_memcpy(const struct records *records, const struct contender *contender);
double run_uncached(const struct records *records, const struct contender *contender);
double run_cached(const struct records *records, const struct contender *contender);

unsigned bench_cpus(void);
void print_spread(const char *what, const double *values, int rounds);

/* Passes on the result of a call to the library, and exits if that is a failure. */
int must(int result);

/* The defaults, shuffled, and then each "name=value". */
#define OPTIONS(...) options_with((const char *[]){ __VA_ARGS__, NULL })
struct rf_options options_with(const char *const *settings);

/* Returns the milliseconds from rf_open() to a batch. The caller closes the loader. */
double time_first_batch(const char *source, struct rf_options options, struct rf_loader **loader);

void bench_index(int rounds);
void bench_order(int rounds);
