#include "base/cleanup.h"
#include "server/server.h"

static struct account **find(const struct slot_table *slot_table, uint64_t id)
{
	vec_each (account, &slot_table->accounts)
		if ((*account)->id == id)
			return account;
	return NULL;
}

struct slot_table_totals slot_table_totals(const struct slot_table *slot_table)
{
	struct slot_table_totals totals = { .filled = slot_table->carried,
					    .leased = slot_table->carried };

	vec_each (each, &slot_table->accounts) {
		const struct account *account = *each;

		totals.filled += account->filled ? account->size : 0;
		totals.leased += account->state == SLOT_LEASED ? account->size : 0;
		if (account->state != SLOT_RETIRED)
			totals.usable_slots++;
		else if (account->owner && account->owner->state == WORKER_ABANDONED)
			totals.abandoned += account->size;
		else
			totals.freeing += account->size;
	}
	return totals;
}

static void account_free(struct account *account)
{
	close_fd(&account->fd);
	free(account);
}

void slot_table_free(struct slot_table *slot_table)
{
	vec_each (account, &slot_table->accounts)
		account_free(*account);
	vec_free(&slot_table->accounts);
}

struct account *slot_table_add(struct slot_table *slot_table, struct worker *owner, uint64_t size)
{
	scoped_free struct account *account = malloc(sizeof(*account));

	if (!account || vec_push(&slot_table->accounts, account) < 0)
		return NULL;
	*account = (struct account){ ++slot_table->last_id, size, SLOT_BUSY, owner, .fd = -1 };
	slot_table->bytes += size;
	return take(account);
}

struct account *slot_table_claim_idle(struct slot_table *slot_table, struct worker *owner,
				      uint64_t size)
{
	for (size_t i = slot_table->accounts.count; owner->idle_slots && i-- > 0;) {
		struct account *account = slot_table->accounts.at[i];

		if (account->state == SLOT_IDLE && account->owner == owner &&
		    account->size >= size) {
			account->state = SLOT_BUSY;
			owner->idle_slots--;
			return account;
		}
	}
	return NULL;
}

bool slot_table_retire_idle(struct server *server, const struct worker *owner)
{
	vec_each (account, &server->slot_table.accounts) {
		if ((*account)->state == SLOT_IDLE && (!owner || (*account)->owner == owner)) {
			slot_table_retire(server, *account);
			return true;
		}
	}
	return false;
}

static void settle(struct slot_table *slot_table, struct account *account)
{
	struct account **entry;

	if (account->state != SLOT_RETIRED || account->owner || account->consumer_maps)
		return;
	entry = find(slot_table, account->id);
	vec_remove(&slot_table->accounts, entry);
	slot_table->bytes -= account->size;
	account_free(account);
}

static bool has_live_owner(const struct account *account)
{
	return account->owner && account->owner->state == WORKER_LIVE;
}

void slot_table_retire(struct server *server, struct account *account)
{
	if (account->state == SLOT_IDLE)
		account->owner->idle_slots--;
	account->state = SLOT_RETIRED;
	close_fd(&account->fd);
	if (has_live_owner(account)) {
		channel_queue_value(&account->owner->peer.channel, MESSAGE_RETIRE, account->id);
		account->owner->unmaps_owed++;
	}
	if (account->consumer_maps)
		channel_queue_value(&server->consumer.peer.channel, MESSAGE_RETIRE, account->id);
	settle(&server->slot_table, account);
}

void slot_table_put_back(struct server *server, struct account *account)
{
	struct slot_table *slot_table = &server->slot_table;
	struct account **entry = find(slot_table, account->id);

	if (!has_live_owner(account)) {
		slot_table_retire(server, account);
		return;
	}
	account->state = SLOT_IDLE;
	account->owner->idle_slots++;
	vec_remove(&slot_table->accounts, entry);
	slot_table->accounts.at[slot_table->accounts.count++] = account;
}

void slot_table_lease(struct slot_table *slot_table, struct account *account)
{
	account->state = SLOT_LEASED;
	account->consumer_maps = true;
	slot_table->leases++;
}

int slot_table_release(struct server *server, uint64_t id, bool is_forfeited)
{
	struct account **entry = find(&server->slot_table, id);

	if (!entry || (*entry)->state != SLOT_LEASED)
		return fail_protocol("the client released a slot that it doesn't hold");
	server->slot_table.leases--;
	if ((*entry)->transient || is_forfeited)
		(*entry)->consumer_maps = false;
	(is_forfeited ? slot_table_retire : slot_table_put_back)(server, *entry);
	return 0;
}

int slot_table_unmapped(struct server *server, uint64_t id, struct worker *worker)
{
	struct account **entry = find(&server->slot_table, id);
	struct account *account = entry ? *entry : NULL;

	if (!account || account->state != SLOT_RETIRED ||
	    (worker ? account->owner != worker : !account->consumer_maps))
		return fail_protocol("a slot was unmapped that wasn't retired");
	if (worker) {
		account->owner = NULL;
		worker->unmaps_owed--;
	} else {
		account->consumer_maps = false;
	}
	settle(&server->slot_table, account);
	return 0;
}

void slot_table_forget_owner(struct server *server, const struct worker *worker)
{
	struct slot_table *slot_table = &server->slot_table;

	for (size_t i = slot_table->accounts.count; i-- > 0;) {
		if (slot_table->accounts.at[i]->owner == worker) {
			slot_table->accounts.at[i]->owner = NULL;
			settle(slot_table, slot_table->accounts.at[i]);
		}
	}
}
