#include "share/slot_refs.h"

#include <fcntl.h>

#include "base/cleanup.h"

/* An honest client answers each RETIRE before it takes another batch. */
#define MAX_RETIRED_SLOT_REFS 1024

static uint64_t id_for(const struct client *client, const struct shared_slot *slot)
{
	return client->join.server_number << SLOT_COUNT_BITS | slot->number;
}

static struct slot_ref *find(const struct client *client, uint64_t id)
{
	vec_each (slot_ref, &client->slot_refs)
		if (id_for(client, slot_ref->slot) == id)
			return slot_ref;
	return NULL;
}

static void on_unmapped(void *context, void *tag)
{
	struct shared_slot *slot = tag;
	struct broker *broker = context;

	if (!slot->mappers) {
		free(slot);
		return;
	}
	slot->is_retired = true;
	broker->lingering_bytes += slot->size;
	vec_each (client, &broker->clients) {
		uint64_t id = id_for(*client, slot);

		if (find(*client, id))
			channel_queue_value(&(*client)->channel, MESSAGE_RETIRE, id);
	}
}

void slot_refs_begin(struct broker *broker)
{
	broker->loader->slot_map->relay = (struct relay){ on_unmapped, broker };
}

struct shared_slot *slot_refs_adopt(struct broker *broker, struct rf_batch *batch)
{
	struct lease *lease = (struct lease *)batch;
	struct shared_slot *slot = lease->tag;

	if (!slot && (lease->tag = slot = malloc(sizeof(*slot))))
		*slot = (struct shared_slot){ ++broker->slots_made, lease->size };
	if (!slot) {
		rf_batch_release(batch);
		return NULL;
	}
	slot->batch = batch;
	slot->holders = 1;
	return slot;
}

void slot_refs_let_go(struct shared_slot *slot)
{
	if (--slot->holders == 0)
		rf_batch_release(take(slot->batch));
}

/* A client that is busy elsewhere unmaps nothing, so under a tight budget it maps only what it
 * holds. */
static bool is_tight(const struct broker *broker)
{
	return broker->loader->stats.memory_used > broker->loader->stats.memory_budget / 2;
}

int slot_refs_send(const struct broker *broker, struct client *client, struct shared_slot *slot,
		   struct wire_ready *ready)
{
	const struct lease *lease = (const struct lease *)slot->batch;
	struct slot_ref *slot_ref = find(client, id_for(client, slot));
	scoped_fd int fd = -1;

	if (!slot_ref) {
		size_t retired = 0;

		vec_each (each, &client->slot_refs)
			retired += each->slot->is_retired;
		if (retired > MAX_RETIRED_SLOT_REFS)
			return fail_protocol("the client keeps slots that have been retired");
		fd = fcntl(lease->fd, F_DUPFD_CLOEXEC, 0);
		if (fd < 0)
			return fail_errno("cannot share a slot");
		if (vec_push(&client->slot_refs, (struct slot_ref){ slot }) < 0)
			return -ENOMEM;
		slot_ref = &client->slot_refs.at[client->slot_refs.count - 1];
		slot->mappers++;
	}
	slot_ref->is_held = true;
	slot_ref->is_transient = lease->transient || is_tight(broker);
	slot->holders++;
	client->held++;
	ready->slot = id_for(client, slot);
	ready->transient = slot_ref->is_transient;
	channel_queue(&client->channel,
		      (struct outgoing){ MESSAGE_READY, ready, sizeof(*ready), .fd = &fd });
	return 0;
}

static void remove_slot_ref(struct broker *broker, struct client *client, struct slot_ref *slot_ref)
{
	struct shared_slot *slot = slot_ref->slot;

	vec_remove(&client->slot_refs, slot_ref);
	if (--slot->mappers == 0 && slot->is_retired) {
		broker->lingering_bytes -= slot->size;
		free(slot);
	}
}

int slot_refs_release(struct broker *broker, struct client *client, uint64_t id)
{
	struct slot_ref *slot_ref = find(client, id);
	struct shared_slot *slot;

	if (!slot_ref || !slot_ref->is_held)
		return fail_protocol("the client released a slot that it doesn't hold");
	slot = slot_ref->slot;
	slot_ref->is_held = false;
	client->held--;
	if (slot_ref->is_transient) {
		vec_remove(&client->slot_refs, slot_ref);
		slot->mappers--;
	}
	slot_refs_let_go(slot);
	return 0;
}

int slot_refs_unmapped(struct broker *broker, struct client *client, uint64_t id)
{
	struct slot_ref *slot_ref = find(client, id);

	if (!slot_ref || !slot_ref->slot->is_retired)
		return fail_protocol("a slot was unmapped that wasn't retired");
	remove_slot_ref(broker, client, slot_ref);
	return 0;
}

void slot_refs_forfeit(struct broker *broker, struct client *client)
{
	while (client->slot_refs.count) {
		struct slot_ref *slot_ref = &client->slot_refs.at[client->slot_refs.count - 1];
		struct shared_slot *slot = slot_ref->slot;

		if (!slot_ref->is_held) {
			remove_slot_ref(broker, client, slot_ref);
			continue;
		}
		client->slot_refs.count--;
		slot->mappers--;
		((struct lease *)slot->batch)->is_forfeited = true;
		slot_refs_let_go(slot);
	}
	client->held = 0;
	vec_free(&client->slot_refs);
}

uint64_t slot_refs_bytes_owed(const struct client *client)
{
	uint64_t bytes = 0;

	vec_each (slot_ref, &client->slot_refs)
		bytes += slot_ref->is_held || slot_ref->slot->is_retired ? slot_ref->slot->size : 0;
	return bytes;
}

void slot_refs_charge(struct broker *broker)
{
	if (broker->lingering_bytes != broker->charged_bytes)
		slot_map_charge(broker->loader->slot_map,
				(int64_t)(broker->lingering_bytes - broker->charged_bytes));
	broker->charged_bytes = broker->lingering_bytes;
}
