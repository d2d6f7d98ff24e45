#include "cache/validators.h"

#include "base/clock.h"
#include "io/listing.h"

/* FAT's, which is the coarsest. */
#define COARSEST_VERSION (2 * SECOND)
#define LONGEST_TICK (10 * MILLISECOND)

void validators_free(struct validators *validators)
{
	vec_free(&validators->dependencies);
	vec_free(&validators->warnings);
	vec_free(&validators->rewritings);
	vec_free(&validators->loss);
	*validators = (struct validators){ 0 };
}

struct file_version file_version_of(const struct file *file)
{
	return (struct file_version){ file->identity, file->on_fuse ? 0 : file->changed_ns };
}

struct file_version file_version_at(const char *path, bool on_fuse)
{
	struct stat status;

	if (path_stat(path, &status) < 0)
		return (struct file_version){ 0 };
	return (struct file_version){ file_identify(&status, on_fuse),
				      on_fuse ? 0 : from_timespec(status.st_ctim) };
}

/* The kernel versions files by this clock, which moves only at each tick. */
static uint64_t file_clock(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME_COARSE, &now);
	return from_timespec(now);
}

void validators_settle(struct validators *validators, const struct file_version *version)
{
	uint64_t changed = version->changed_ns ? version->changed_ns
					       : version->identity.modified_ns;

	if (changed % SECOND == 0)
		validators->is_too_fresh |= file_clock() - changed < COARSEST_VERSION;
	while (changed - file_clock() <= LONGEST_TICK)
		nanosleep(&(struct timespec){ .tv_nsec = MILLISECOND }, NULL);
}

int validators_add_dependency(struct validators *validators, const char *path, bool on_fuse)
{
	struct file_version version = file_version_at(path, on_fuse);

	validators_settle(validators, &version);
	if (bytes_append(&validators->dependencies, &version, sizeof(version)) < 0)
		return -ENOMEM;
	return bytes_append(&validators->dependencies, path, strlen(path) + 1);
}

size_t dependency_check(const uint8_t *dependencies, size_t size, bool on_fuse)
{
	const char *path = (const char *)dependencies + sizeof(struct file_version);
	struct file_version now;

	if (size <= sizeof(now) || !memchr(path, '\0', size - sizeof(now)))
		return 0;
	now = file_version_at(path, on_fuse);
	return memcmp(&now, dependencies, sizeof(now)) == 0 ? sizeof(now) + strlen(path) + 1 : 0;
}
