/* Who died of what, and the one sentence that says what went wrong with the job. */
#pragma once

#include "cli/top/shm.h"
#include "watch/event.h"

#define MAX_DEATHS 64

struct sentence {
	char text[384];
};

struct death {
	struct watch_event event;
	uint64_t at_ns;
	bool is_jobs_own_doing; /* as when a launcher stops the other ranks after one has failed */
	bool lacked_shm;
	bool follows_oom_kill; /* of some process, without the probes to say which */
};

/* What shows that /dev/shm ran out of room, the most telling last. */
enum evidence {
	EVIDENCE_NONE,
	EVIDENCE_SEEN_FULL,
	EVIDENCE_UNEXPLAINED_SIGBUS,
	EVIDENCE_TENSOR_FILE,
	EVIDENCE_REFUSAL,
	EVIDENCE_FATAL_REFUSAL,
};

struct postmortem {
	bool sees_bus_errors;
	uint64_t oom_kills; /* of the machine's, those that are old or accounted for */

	struct death deaths[MAX_DEATHS]; /* the latest, oldest first, and no clean exit */
	size_t count, total;

	pid_t refused[MAX_DEATHS]; /* a ring of those that /dev/shm had no room for */
	size_t refusals;
	enum evidence evidence;
	uint64_t evidence_at;
	struct sentence shortage;
};

void postmortem_open(struct postmortem *postmortem, bool sees_bus_errors);

/* Takes an event from the probes, or a WATCH_GONE for a death that they didn't see. */
void postmortem_hear(struct postmortem *postmortem, const struct watch_event *event,
		     const struct tree *tree, const struct shm *shm);

/* `refused_tensor` is as shm_refused_tensor() gives it. */
void postmortem_examine_shm(struct postmortem *postmortem, const struct shm *shm,
			    uint64_t refused_tensor);

int fatal_signal(const struct watch_event *event); /* 0 if none is known */

struct phrase death_fate(const struct death *death);	/* "was killed by SIGTERM from..." */
struct sentence death_story(const struct death *death); /* the same, after its name and PID */

/* Empty if nothing is wrong. `end` is the job's own, or NULL while it runs. */
struct sentence postmortem_cause(const struct postmortem *postmortem, const struct death *end);
