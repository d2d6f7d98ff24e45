/* The /dev/shm that a job sees, in whatever mount namespace. */
#pragma once

#include "cli/top/tree.h"

struct shm {
	int fd; /* held, so that it can still be looked into once the job has gone */
	bool is_known;
	unsigned depth; /* of the process that it was found through */
	dev_t device;
	uint64_t size, used, most_used; /* `size` is 0 if there is no limit */
};

/* Takes the deepest process's, since a launcher may be outside the workers' container. */
void shm_find(struct shm *shm, const struct tree *tree);
void shm_measure(struct shm *shm);
void shm_release(struct shm *shm);

bool shm_has_been_full(const struct shm *shm);
bool shm_could_have_filled(const struct shm *shm); /* unseen, between two measurements */

/* The size of a tensor that torch found no room for since `started_ticks` after boot, or 0. */
uint64_t shm_refused_tensor(const struct shm *shm, uint64_t started_ticks, bool job_has_ended);
