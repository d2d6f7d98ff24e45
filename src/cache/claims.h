/*
 * What a node's processes tell each other about a cache. A claim is a read lock on some bytes of
 * the folder itself. So it keeps nobody waiting, takes no file, and ends with its process.
 */
#pragma once

#include "base/util.h"

/* Starts zeroed. A failure to claim only means that others don't hear of it. */
struct claims {
	bool is_open;
	int fd;
	uint64_t room_at; /* where its claim to room begins, or 0 */
};

void claims_open(struct claims *claims, const char *folder);
void claims_close(struct claims *claims);

/*
 * Room for files that aren't in the folder yet. Whoever claims first, then adds up the others'
 * claims, and then lists the folder, counts every byte at least once.
 */
void claims_set_room(struct claims *claims, uint64_t bytes);
uint64_t claims_room_of_others(const struct claims *claims);

/* A piece of work that one process is enough for. False if another has it. */
bool claims_take_work(struct claims *claims, uint64_t hash);
void claims_end_work(struct claims *claims, uint64_t hash);

/* Offers one of this process's descriptors to any other that may open it through /proc. */
void claims_offer(struct claims *claims, uint64_t hash, int fd, bool is_offered);

/* Calls `accepts` with each that others offer, perhaps under another hash, until it returns true.
 */
bool claims_find_offer(const struct claims *claims, uint64_t hash,
		       bool (*accepts)(void *context, int fd), void *context);
