#include "client/slot_map.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "base/cleanup.h"
#include "base/os/pagemap.h"
#include "batch/slot.h"

int slot_map_create(enum rf_seal seal, bool writable, struct slot_map **slot_map)
{
	struct slot_map *made = calloc(1, sizeof(*made));
	void *page;

	if (!made)
		return fail_no_memory();
	pthread_mutex_init(&made->lock, NULL);
	made->seal = seal;
	made->writable = writable;
	made->pagemap = writable ? pagemap_open() : -1;
	made->pid = getpid();
	/* Reading this page spares two getpid() calls a batch. */
	page = mmap(NULL, sizeof(bool), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (page != MAP_FAILED && madvise(page, sizeof(bool), MADV_WIPEONFORK) == 0) {
		made->is_original = page;
		*made->is_original = true;
	} else if (page != MAP_FAILED) {
		munmap(page, sizeof(bool));
	}
	*slot_map = made;
	return 0;
}

bool slot_map_is_inherited(const struct slot_map *slot_map)
{
	return slot_map->is_original ? !*slot_map->is_original : getpid() != slot_map->pid;
}

static void unlock_and_free_if_unused(struct slot_map *slot_map)
{
	bool unused = !slot_map->returned && !slot_map->held;

	pthread_mutex_unlock(&slot_map->lock);
	if (!unused)
		return;
	if (slot_map->is_original)
		munmap(slot_map->is_original, sizeof(bool));
	pthread_mutex_destroy(&slot_map->lock);
	vec_free(&slot_map->leases);
	free(slot_map);
}

static struct lease **find(const struct slot_map *slot_map, uint64_t slot)
{
	vec_each (lease, &slot_map->leases)
		if ((*lease)->slot == slot)
			return lease;
	return NULL;
}

static void drop(struct slot_map *slot_map, struct lease **entry)
{
	struct lease *lease = *entry;

	vec_remove(&slot_map->leases, entry);
	munmap((void *)lease->memory, lease->size);
	if (lease->writable)
		munmap((void *)lease->writable, lease->size);
	if (lease->tag)
		slot_map->relay.unmapped(slot_map->relay.context, lease->tag);
	close_fd(&lease->fd);
	view_free(&lease->batch);
	free(lease);
}

static void take_back(struct rf_batch *batch)
{
	struct lease *lease = (struct lease *)batch;
	struct slot_map *slot_map = lease->slot_map;
	uint64_t slot = lease->slot;
	enum return_kind kind;

	if (slot_map_is_inherited(slot_map))
		return;
	pthread_mutex_lock(&slot_map->lock);
	kind = lease->orphaned	     ? RETURN_ORPHANED
	       : lease->is_forfeited ? RETURN_FORFEITED
				     : RETURN_USUAL;
	lease->held = false;
	slot_map->held--;
	slot_map->held_bytes -= lease->size;
	slot_map->orphaned_bytes -= lease->orphaned ? lease->size : 0;
	if (kind != RETURN_USUAL || lease->transient)
		drop(slot_map, find(slot_map, slot));
	if (slot_map->returned)
		slot_map->returned(slot_map->context, slot, kind);
	unlock_and_free_if_unused(slot_map);
}

static int map(struct slot_map *slot_map, uint64_t slot, int fd)
{
	scoped_free struct lease *lease = calloc(1, sizeof(*lease));
	int err = lease ? vec_reserve(&slot_map->leases, slot_map->leases.count + 1)
			: fail_no_memory();
	scoped_fd int copy = -1;

	if (err == 0 && slot_map->relay.unmapped && (copy = fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0)
		err = fail_errno("cannot keep a slot");
	if (err == 0)
		err = slot_mmap(fd, slot_map->seal, false, &lease->memory, &lease->size);
	if (err < 0)
		return err;
	/* The private mapping may fault afresh for each batch, so only the caller touches it. */
	if (slot_map->writable &&
	    (err = slot_mmap(fd, slot_map->seal, true, &lease->writable, &lease->size)) < 0) {
		munmap((void *)lease->memory, lease->size);
		return err;
	}
	lease->batch.release = take_back;
	lease->slot_map = slot_map;
	lease->slot = slot;
	lease->fd = take_fd(&copy);
	slot_map->leases.at[slot_map->leases.count++] = take(lease);
	return 0;
}

int slot_map_lease(struct slot_map *slot_map, uint64_t slot, int fd, bool transient,
		   struct rf_batch **batch)
{
	struct lease **entry = find(slot_map, slot);
	int err = !entry && fd >= 0 ? map(slot_map, slot, fd) : 0;

	if (err < 0)
		return err;
	entry = entry ? entry : find(slot_map, slot);
	if (!entry || (*entry)->held)
		return fail(
			EPROTO,
			"protocol error: a batch arrived in a slot that is unknown, or still held");
	/* Pages that were only read can stay, which spares faulting them in again. */
	if (slot_map->writable &&
	    pagemap_has_copies(slot_map->pagemap, (*entry)->writable, (*entry)->size) &&
	    (err = slot_forget_writes((*entry)->writable, (*entry)->size)) < 0)
		return err;
	err = view_load(&(*entry)->batch, (*entry)->memory, (*entry)->size);
	if (err < 0)
		return err;
	if (slot_map->writable)
		view_move(&(*entry)->batch, (*entry)->writable);
	(*entry)->held = true;
	(*entry)->transient = transient;
	slot_map->held++;
	slot_map->held_bytes += (*entry)->size;
	*batch = &(*entry)->batch;
	return 0;
}

int slot_map_unmap(struct slot_map *slot_map, uint64_t slot)
{
	struct lease **entry = find(slot_map, slot);

	if (entry && (*entry)->held)
		return fail(EPROTO, "protocol error: a slot was retired while it is held");
	if (entry)
		drop(slot_map, entry);
	return 0;
}

void slot_map_orphan_all(struct slot_map *slot_map)
{
	for (size_t i = slot_map->leases.count; i-- > 0;) {
		struct lease *lease = slot_map->leases.at[i];

		if (!lease->held) {
			drop(slot_map, &slot_map->leases.at[i]);
		} else if (!lease->orphaned) {
			lease->orphaned = true;
			slot_map->orphaned_bytes += lease->size;
		}
	}
}

void slot_map_charge(struct slot_map *slot_map, int64_t bytes)
{
	pthread_mutex_lock(&slot_map->lock);
	slot_map->orphaned_bytes += (uint64_t)bytes;
	slot_map->returned(slot_map->context, 0, RETURN_ORPHANED);
	pthread_mutex_unlock(&slot_map->lock);
}

void slot_map_close(struct slot_map *slot_map)
{
	slot_map_orphan_all(slot_map);
	close_fd(&slot_map->pagemap);
	slot_map->returned = NULL;
	unlock_and_free_if_unused(slot_map);
}
