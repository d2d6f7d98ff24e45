#include "cache/provenance.h"

#include "base/clock.h"

/* FAT's, which is the coarsest. */
#define COARSEST_STAMP (2 * SECOND)
#define LONGEST_TICK (10 * MILLISECOND)

void provenance_free(struct provenance *provenance)
{
	vec_free(&provenance->witnesses);
	vec_free(&provenance->warnings);
	vec_free(&provenance->rewritings);
	vec_free(&provenance->loss);
	*provenance = (struct provenance){ 0 };
}

struct stamp stamp_of(const struct file *file)
{
	return (struct stamp){ file->identity, file->on_fuse ? 0 : file->changed_ns };
}

static struct stamp stamp_at(const char *path, bool on_fuse)
{
	struct stat status;

	if (stat(path, &status) < 0)
		return (struct stamp){ 0 };
	return (struct stamp){ file_identify(&status, on_fuse),
			       on_fuse ? 0 : from_timespec(status.st_ctim) };
}

/* The kernel stamps files by this clock, which moves only at each tick. */
static uint64_t file_clock(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME_COARSE, &now);
	return from_timespec(now);
}

void provenance_settle(struct provenance *provenance, const struct stamp *stamp)
{
	uint64_t changed = stamp->changed_ns ? stamp->changed_ns : stamp->identity.modified_ns;

	if (changed % SECOND == 0)
		provenance->is_too_fresh |= file_clock() - changed < COARSEST_STAMP;
	while (changed - file_clock() <= LONGEST_TICK)
		nanosleep(&(struct timespec){ .tv_nsec = MILLISECOND }, NULL);
}

int provenance_witness(struct provenance *provenance, const char *path, bool on_fuse)
{
	struct stamp stamp = stamp_at(path, on_fuse);

	provenance_settle(provenance, &stamp);
	if (bytes_append(&provenance->witnesses, &stamp, sizeof(stamp)) < 0)
		return -ENOMEM;
	return bytes_append(&provenance->witnesses, path, strlen(path) + 1);
}

size_t witness_check(const uint8_t *witnesses, size_t size, bool on_fuse)
{
	const char *path = (const char *)witnesses + sizeof(struct stamp);
	struct stamp now;

	if (size <= sizeof(now) || !memchr(path, '\0', size - sizeof(now)))
		return 0;
	now = stamp_at(path, on_fuse);
	return memcmp(&now, witnesses, sizeof(now)) == 0 ? sizeof(now) + strlen(path) + 1 : 0;
}
