/* The checks of `ringfeed doctor`, and what each finds. */
#pragma once

#include <limits.h>

#include "cli/command.h"

#define MAX_FIGURES 5

/* What a shortfall costs, and the setting that ends it in each place. */
struct remedy {
	const char *effect;
	const char *host, *docker, *kubernetes, *slurm;
};

struct figure {
	bool is_number;
	char text[PATH_MAX]; /* "" if there is none */
};

enum finding_status {
	FINDING_SKIPPED,
	FINDING_OK,
	FINDING_SHORTFALL,
};

/* A child process fills it in, so it may point only to constants. */
struct finding {
	const struct check *check;
	const struct rf_options *options; /* within the child */
	enum finding_status status;
	char found[PATH_MAX + MESSAGE_MAX];
	const struct remedy *remedy; /* of a shortfall */
	struct figure figures[MAX_FIGURES];
	bool source_is_unusable;
	bool went_unanswered;
};

struct check {
	const char *key; /* in JSON */
	const char *label;
	const struct remedy *remedy;	  /* for a check that is killed or never answers */
	const char *figures[MAX_FIGURES]; /* their keys in JSON */

	/* One of these two. The second is given some of the data's files in turn. */
	void (*examine)(struct finding *finding);
	void (*examine_file)(struct finding *finding, const char *path);
	bool is_for_urls; /* and so for no other files */
};

/* Each ends with a zeroed one. */
extern const struct check kernel_checks[], limit_checks[], data_checks[];

static inline bool check_applies(const struct check *check, const char *spec)
{
	return check->is_for_urls == (strstr(spec, "://") != NULL);
}

/* A NULL remedy says that all is well. */
void finding_conclude(struct finding *finding, const struct remedy *remedy, const char *format, ...)
	PRINTF_LIKE(3, 4);

/* UINT64_MAX, which stands for no limit, leaves the figure out. */
void finding_set_number(struct finding *finding, const char *key, uint64_t number);
void finding_set_text(struct finding *finding, const char *key, const char *text);

/* Runs its check in a child process, and gives up on one that is silent for `patience` ns. */
int check_run(struct finding *finding, const struct invocation *invocation, uint64_t patience);

/* Within a check: says that it is getting on, and with which path. */
void check_heartbeat(struct finding *finding, const char *path);

void check_examine_sources(struct finding *finding, const struct invocation *invocation);

/* The last error says why the file cannot be read. */
void finding_conclude_unusable(struct finding *finding, const char *path);

void examine_network(struct finding *finding, const char *url);
