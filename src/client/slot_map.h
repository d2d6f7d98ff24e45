/*
 * The slots mapped in the trainer, and the batches lent from them. It outlives its loader until
 * the last batch is back. All but slot_map_create() and slot_map_is_inherited() need the lock.
 */
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "batch/view.h"

struct lease {
	struct rf_batch batch; /* first, so that a batch leads to its lease */
	struct slot_map *slot_map;
	uint64_t slot;
	const uint8_t *memory;
	const uint8_t *writable; /* a second, private mapping, or NULL */
	uint64_t size;
	bool held;
	bool transient; /* mapped only while it is held */
	bool orphaned;	/* its producer is gone, so it won't be filled again */

	/* With a relay */
	int fd;
	void *tag;
	bool is_forfeited; /* once it is back, it must never be filled again */
};

enum return_kind {
	RETURN_USUAL,
	RETURN_ORPHANED, /* only `orphaned_bytes` has changed */
	RETURN_FORFEITED,
};

/* For a holder that lends slots on. It is told, with the lock, when a tagged one is unmapped. */
struct relay {
	void (*unmapped)(void *context, void *tag);
	void *context;
};

struct slot_map {
	pthread_mutex_t lock;
	enum rf_seal seal;
	bool writable;
	int pagemap; /* for that, or -1 */
	VEC(struct lease *) leases;
	uint64_t held, held_bytes;
	uint64_t orphaned_bytes;

	/* Called with the lock, on any thread, once a batch is back. NULL after closing. */
	void (*returned)(void *context, uint64_t slot, enum return_kind kind);
	void *context;
	struct relay relay;

	bool *is_original; /* on a page that fork wipes, or NULL */
	pid_t pid;
};

int slot_map_create(enum rf_seal seal, bool writable, struct slot_map **slot_map);

/* Whether this process only has it by fork, and so has neither its memory nor its lock. */
bool slot_map_is_inherited(const struct slot_map *slot_map);

/* Lends a slot's batch. `fd`, which the caller keeps, is the slot's, or -1 if it is mapped. */
int slot_map_lease(struct slot_map *slot_map, uint64_t slot, int fd, bool transient,
		   struct rf_batch **batch);

/* Unmaps a slot that isn't held. */
int slot_map_unmap(struct slot_map *slot_map, uint64_t slot);

/* Unmaps every slot: the held ones when they come back. */
void slot_map_orphan_all(struct slot_map *slot_map);

/* Counts memory that is mapped elsewhere among the orphans, or no longer. It takes the lock. */
void slot_map_charge(struct slot_map *slot_map, int64_t bytes);

/* Gives up the loader's claim, and the lock. */
void slot_map_close(struct slot_map *slot_map);
