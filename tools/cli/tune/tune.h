/* `ringfeed tune`: a search over settings, each measured by draining a real loader. */
#pragma once

#include <signal.h>

#include "cli/command.h"
#include "cli/progress_bar.h"

#define MAX_CANDIDATES 24
#define ROUNDS 6

/* As in struct rf_options, so any may be left to the loader. */
struct setting {
	enum rf_engine engine;
	int64_t workers, threads, queue_depth;
};

struct candidate {
	struct setting setting;
	char failure[MESSAGE_MAX]; /* why it cannot run, or "" */

	unsigned trials;
	double rate;	    /* samples a second: the latest trial's, or the rounds' median */
	double gain;	    /* as a multiple of the defaults' rate at the time; 0 if unknown */
	struct setting ran; /* what the loader made of `setting` */
	char verdict[512];

	bool is_finalist;
	double round_rates[ROUNDS];
	unsigned rounds_won;
};

enum tune_outcome {
	TUNE_FOUND_FASTER,
	TUNE_NONE_FASTER,
	TUNE_NOTHING_TO_VARY,
	TUNE_UNFINISHED,
};

struct tuning {
	const struct invocation *invocation;
	unsigned cpus; /* this rank's */
	uint64_t budget;
	uint64_t most_steps; /* in one trial */

	/* The trials'. The clock starts at the first batch, after any scan. */
	uint64_t began;
	uint64_t shortest_trial; /* that the defaults could be measured in */
	char *place;		 /* where the last trial stopped */
	bool warmed_whole_epoch;
	struct progress_bar bar;

	/* The search's. The first candidate is the defaults, with whatever the user fixed. */
	struct candidate candidates[MAX_CANDIDATES];
	size_t count;
	unsigned rounds;
	enum tune_outcome outcome;
	const struct candidate *advised;
};

/* The signal that asked for an early end, or 0. */
extern volatile sig_atomic_t tune_stop_signal;

/*
 * Both measure for about `length` ns, and return -EINTR if a signal or the budget ends that.
 * Warming up comes first, and ends early once it has read an epoch.
 */
int tune_warm_up(struct tuning *tuning, struct candidate *defaults, uint64_t length);
int tune_measure(struct tuning *tuning, struct candidate *candidate, uint64_t length);

void tune_announce(const struct tuning *tuning, const char *stage);

/* Fails only if the data or the defaults do. Stopping early is an outcome. */
int tune_search(struct tuning *tuning);

void tune_print_plain(const struct tuning *tuning);
void tune_print_json(const struct tuning *tuning);
