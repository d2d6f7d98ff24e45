/* Which clients have each slot. It goes back to the loader once none holds it. */
#pragma once

#include "share/broker.h"

/* Makes the loader keep its slots' descriptors, and say when it retires one. */
void slot_refs_begin(struct broker *broker);

/* Takes the batch, which the broker holds until slot_refs_let_go(). NULL if there is no memory. */
struct shared_slot *slot_refs_adopt(struct broker *broker, struct rf_batch *batch);
void slot_refs_let_go(struct shared_slot *slot);

/* Fills in the slot's part of `ready`, and queues it. */
int slot_refs_send(const struct broker *broker, struct client *client, struct shared_slot *slot,
		   struct wire_ready *ready);

/* A client's RELEASE and UNMAPPED. */
int slot_refs_release(struct broker *broker, struct client *client, uint64_t id);
int slot_refs_unmapped(struct broker *broker, struct client *client, uint64_t id);

/* For one that has gone. It may still be reading what it held, so that is never written again. */
void slot_refs_forfeit(struct broker *broker, struct client *client);

/* What the budget would get back if this client let go of everything. */
uint64_t slot_refs_bytes_owed(const struct client *client);

/* Tells the server of retired slots that clients still map. */
void slot_refs_charge(struct broker *broker);
