/* A loader for a command: started from a state file, stopped after some steps, and saved. */
#pragma once

#include "cli/command.h"
#include "cli/output.h"

struct run_limits {
	const char *load_state, *save_state;
	uint64_t steps; /* UINT64_MAX for no limit */
	bool connects;
};

extern struct run_limits run_limits;

#define RUN_FLAGS \
	{ "connect", FLAG_SWITCH, &run_limits.connects, \
	  "SOURCE is the socket of a ringfeed serve" }, \
		{ "steps", FLAG_NUMBER, &run_limits.steps, "stop after this many batches" }, \
		{ "load_state", FLAG_PATH, (void *)&run_limits.load_state, \
		  "resume from this file" }, \
		{ "save_state", FLAG_PATH, (void *)&run_limits.save_state, \
		  "write the resume state to this file at the end" }

struct run {
	struct rf_loader *loader;
	struct output state;
};

/* On failure it still needs closing. */
int run_open(struct run *run, const struct invocation *invocation);

/* Saves the state, even after a failure. `result` is the run's. Returns the exit status. */
int run_close(struct run *run, int result);
