/* What the subcommands share. Each is one file, and one entry in main.c's table. */
#pragma once

#include <stdio.h>

#include "base/vec.h"
#include "ringfeed.h"

#define EXIT_MISUSE 2

enum flag_type {
	FLAG_SWITCH,  /* bool */
	FLAG_NUMBER,  /* uint64_t */
	FLAG_SECONDS, /* uint64_t, in nanoseconds */
	FLAG_TEXT,    /* const char * */
	FLAG_PATH,    /* the same */
};

/* A flag of one subcommand's own, besides the loader's options. */
struct flag {
	const char *name;
	enum flag_type type;
	void *value;
	const char *help;
	char letter;
};

struct invocation {
	struct rf_options options;
	VEC(const char *) operands;
};

struct command {
	const char *name;
	const char *operands; /* for the usage line */
	const char *summary;
	const struct flag *flags; /* ends with a zeroed one */
	bool takes_options;
	bool needs_no_operand;
	bool keeps_descriptor_limit; /* which is otherwise raised as far as it goes */
	int (*run)(const struct invocation *invocation); /* returns the exit status */
};

extern const struct command command_info, command_dump, command_bench, command_index,
	command_verify, command_pack, command_peek, command_serve, command_top, command_doctor,
	command_tune, command_cache;

/* Returns 0, 1 if it printed the help, or an error. */
int arguments_parse(const struct command *command, char **arguments, struct invocation *invocation);

/* These print the last error, or the given one, and return the exit status. */
int report_failure(void);
int report_misuse(const char *message);
