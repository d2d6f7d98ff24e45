#include "batch/slot.h"

#include <sys/mman.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "base/os/memfd.h"
#include "base/os/pages.h"
#include "base/text.h"

#define SEALS_RECYCLED (SEALS_FIXED_SIZE | F_SEAL_FUTURE_WRITE)

uint64_t slot_size_for(uint64_t bytes)
{
	return align_up(bytes, (uint64_t)getpagesize());
}

/* In a huge page a direct read is one segment for the device, and a copy misses the TLB once. */
uint64_t slot_size_preferred(uint64_t bytes, bool sizes_vary)
{
	bytes += sizes_vary ? bytes / 8 : 0;
	return bytes >= HUGE_PAGE / 2 ? align_up(bytes, HUGE_PAGE) : slot_size_for(bytes);
}

/* Aligned so that huge pages can back it, and kept from forked children, which would pin it. */
static uint8_t *map_aligned(int fd, uint64_t size, int protection, int flags)
{
	uint64_t slack = size >= HUGE_PAGE ? HUGE_PAGE : 0;
	uint8_t *area = NULL;
	uint8_t *memory;
	uint64_t lead = 0;

	if (slack) {
		area = mmap(NULL, size + slack, PROT_NONE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
		if (area == MAP_FAILED)
			return NULL;
		lead = align_up((uintptr_t)area, HUGE_PAGE) - (uintptr_t)area;
	}
	memory = mmap(area ? area + lead : NULL, size, protection, flags | (area ? MAP_FIXED : 0),
		      fd, 0);
	if (memory == MAP_FAILED) {
		if (area)
			munmap(area, size + slack);
		return NULL;
	}
	if (lead)
		munmap(area, lead);
	if (area)
		munmap(memory + size, slack - lead);
	madvise(memory, size, MADV_DONTFORK);
	return memory;
}

/* Best effort: what isn't populated here is faulted in as it is written. */
static void populate(const struct slot *slot, struct progress *progress)
{
	bool collapses = true;

	for (uint64_t at = 0; at < slot->size; at += HUGE_PAGE) {
		uint64_t length = MIN(HUGE_PAGE, slot->size - at);

		/* Collapsing works even where shmem has huge pages off, given one page. */
		slot->memory[at] = 0;
		collapses = collapses && length == HUGE_PAGE &&
			    madvise(slot->memory + at, length, MADV_COLLAPSE) == 0;
		madvise(slot->memory + at, length, MADV_POPULATE_WRITE);
		progress_heartbeat(progress);
	}
}

int slot_create(struct slot *slot, uint64_t id, uint64_t size, enum rf_seal seal,
		struct progress *progress)
{
	int err = 0;

	*slot = (struct slot){ .id = id, .size = size, .fd = memfd_make("ringfeed-slot", size) };
	if (slot->fd < 0)
		return slot->fd;
	slot->memory = map_aligned(slot->fd, size, PROT_READ | PROT_WRITE, MAP_SHARED);
	if (!slot->memory)
		err = fail_errno("cannot map %s for a batch", size_phrase(size).text);
	else
		populate(slot, progress);
	if (err == 0 && seal == RF_SEAL_RECYCLE)
		err = memfd_seal(slot->fd, SEALS_RECYCLED);
	if (err < 0)
		slot_destroy(slot);
	return err;
}

static void unmap(struct slot *slot)
{
	if (slot->memory)
		munmap(take(slot->memory), slot->size);
}

void slot_destroy(struct slot *slot)
{
	unmap(slot);
	close_fd(&slot->fd);
}

int slot_share(struct slot *slot, enum rf_seal seal)
{
	char path[32];
	int fd;

	if (seal == RF_SEAL_STRICT) {
		int err;

		unmap(slot);
		err = memfd_seal(slot->fd, SEALS_FROZEN);
		if (err < 0)
			return err;
	}
	/* Before Linux 6.7 only a read-only descriptor can map a write-sealed memfd shared. */
	snprintf(path, sizeof(path), "/proc/self/fd/%d", slot->fd);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return take_fd(&slot->fd);
	close_fd(&slot->fd);
	return fd;
}

int slot_mmap(int fd, enum rf_seal seal, bool writable, const uint8_t **memory, uint64_t *size)
{
	int err = memfd_check(fd, seal == RF_SEAL_STRICT ? SEALS_FROZEN : SEALS_RECYCLED, size);

	if (err < 0)
		return err;
	*memory = writable ? map_aligned(fd, *size, PROT_READ | PROT_WRITE,
					 MAP_PRIVATE | MAP_NORESERVE)
			   : map_aligned(fd, *size, PROT_READ, MAP_SHARED);
	return *memory ? 0 : fail_errno("cannot map a batch of %s", size_phrase(*size).text);
}

/* mlockall() makes a private copy of every page, and forbids dropping them. */
int slot_forget_writes(const uint8_t *memory, uint64_t size)
{
	if (madvise((void *)memory, size, MADV_DONTNEED) < 0 &&
	    (munlock(memory, size) < 0 || madvise((void *)memory, size, MADV_DONTNEED) < 0))
		return fail_errno("cannot refresh a batch's memory");
	return 0;
}
