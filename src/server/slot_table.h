/* Every slot that exists, who can still reach it, and so what the memory budget is charged. */
#pragma once

#include "base/vec.h"

struct server;
struct worker;

enum slot_state {
	SLOT_IDLE,
	SLOT_BUSY, /* a job has it */
	SLOT_LEASED,
	SLOT_RETIRED, /* never to be written again; charged until both sides have unmapped it */
};

struct account {
	uint64_t id;
	uint64_t size;
	enum slot_state state;
	struct worker *owner; /* while it may have the slot mapped */
	bool consumer_maps;
	bool transient; /* the consumer maps it only while it holds it */
	bool filled;	/* its pages exist */
	int fd;		/* from its first receipt until the consumer maps it for good */
};

struct slot_table {
	VEC(struct account *) accounts; /* the most recently idle last */
	uint64_t last_id;
	uint64_t bytes;
	uint64_t carried; /* what the consumer holds from earlier servers */
	uint64_t leases;
	uint64_t typical; /* the size of the latest slot, unless its batch was a short one */
};

struct slot_table_totals {
	uint64_t filled;    /* that take memory now */
	uint64_t leased;    /* with those carried */
	uint64_t freeing;   /* retired, and soon gone */
	uint64_t abandoned; /* retired, but mapped by a worker that cannot be killed */
	size_t usable_slots;
};

static inline uint64_t slot_table_charged(const struct slot_table *slot_table)
{
	return slot_table->bytes + slot_table->carried;
}

struct slot_table_totals slot_table_totals(const struct slot_table *slot_table);
void slot_table_free(struct slot_table *slot_table);

/* A new, busy slot, or NULL. */
struct account *slot_table_add(struct slot_table *slot_table, struct worker *owner, uint64_t size);

/* Makes the owner's warmest idle slot of at least `size` busy, if there is one. */
struct account *slot_table_claim_idle(struct slot_table *slot_table, struct worker *owner,
				      uint64_t size);

/* Retires the coldest idle slot, of `owner` or if NULL of anyone. False if there is none. */
bool slot_table_retire_idle(struct server *server, const struct worker *owner);

/* These may free the account. */
void slot_table_put_back(struct server *server, struct account *account);
void slot_table_retire(struct server *server, struct account *account);

void slot_table_lease(struct slot_table *slot_table, struct account *account);
int slot_table_release(struct server *server, uint64_t id, bool is_forfeited);

/* A worker, or with NULL the consumer, has answered a RETIRE. */
int slot_table_unmapped(struct server *server, uint64_t id, struct worker *worker);

/* The worker's pidfd has fired, so no read of its can land any more. */
void slot_table_forget_owner(struct server *server, const struct worker *worker);
