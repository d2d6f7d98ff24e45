/* All that `top` knows of the job that it watches. */
#pragma once

#include "cli/top/loaders.h"
#include "cli/top/postmortem.h"

struct probes;

struct watched_job {
	struct member root;
	struct tree tree;
	struct loaders loaders;
	struct shm shm;
	struct postmortem postmortem;
	struct probes *probes; /* NULL if there are none, */
	char why_no_probes[160];
	int epoll; /* of the probes, the members' pidfds and the caller's descriptors */
	bool has_ended;
	struct death end;
};

/* The job is the tree under `pid` or, if that is part of a loader, under its trainer. */
int job_open(struct watched_job *job, pid_t pid, bool wants_probes);
void job_close(struct watched_job *job);

/* Makes job_wait() return when `fd` is readable. */
int job_wake_on(struct watched_job *job, int fd);

/* Notes deaths until `deadline`, the job's end, or one of the caller's descriptors wakes. */
int job_wait(struct watched_job *job, uint64_t deadline);

/* Brings the figures up to date. */
int job_look(struct watched_job *job);

struct sentence job_cause(const struct watched_job *job);
