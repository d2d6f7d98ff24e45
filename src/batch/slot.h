/* A slot is a sealed memfd that holds one batch at a time. */
#pragma once

#include "base/progress.h"
#include "ringfeed.h"

/* The producer's side. */
struct slot {
	uint64_t id;
	uint64_t size;
	uint8_t *memory; /* the only writable mapping that there will ever be */
	int fd;		 /* until it is shared */
};

/* The smallest slot for a batch of `bytes`, and the best one to recycle if memory allows. */
uint64_t slot_size_for(uint64_t bytes);
uint64_t slot_size_preferred(uint64_t bytes, bool sizes_vary);

int slot_create(struct slot *slot, uint64_t id, uint64_t size, enum rf_seal seal,
		struct progress *progress);
void slot_destroy(struct slot *slot);

/* Gives up the descriptor, for a consumer. Under RF_SEAL_STRICT it also ends all writing. */
int slot_share(struct slot *slot, enum rf_seal seal);

/* The consumer's side: checks the seals and maps the slot read-only. The caller keeps `fd`. */
int slot_mmap(int fd, enum rf_seal seal, bool writable, const uint8_t **memory, uint64_t *size);

/* Makes a writable mapping show what is in the slot again. */
int slot_forget_writes(const uint8_t *memory, uint64_t size);
