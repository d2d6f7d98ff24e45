#include "cache/lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/clock.h"

#define LOCK_POLL (5 * MILLISECOND)

/* A holder that has finished unlinks the file, and all who waited then go on together. */
static bool await_lock(int fd, uint64_t patience, void (*while_waiting)(void *context),
		       void *context)
{
	uint64_t last_shown = 0, deadline = 0;
	struct stat status;

	while (flock(fd, LOCK_EX | LOCK_NB) < 0) {
		if (errno != EWOULDBLOCK || fstat(fd, &status) < 0 || !status.st_nlink)
			return false;
		if (!deadline || from_timespec(status.st_mtim) != last_shown)
			deadline = now_ns() + patience;
		last_shown = from_timespec(status.st_mtim);
		if (now_ns() > deadline)
			return false;
		while_waiting(context);
		nanosleep(&(struct timespec){ .tv_nsec = LOCK_POLL }, NULL);
	}
	return fstat(fd, &status) == 0 && status.st_nlink;
}

void cache_lock_take(struct cache_lock *lock, const struct cache *cache, const byte_vec *key,
		     uint64_t patience, void (*while_waiting)(void *context), void *context)
{
	lock->path = cache_path(cache, key, "lock");
	cache_make_folder(cache);
	lock->fd = open(lock->path.text, O_CREAT | O_RDWR | O_CLOEXEC | O_NOFOLLOW, 0600);
	if (lock->fd >= 0 && !await_lock(lock->fd, patience, while_waiting, context))
		close_fd(&lock->fd);
}

void cache_lock_show_progress(const struct cache_lock *lock)
{
	if (lock->fd >= 0)
		futimens(lock->fd, NULL);
}

void cache_lock_release(struct cache_lock *lock)
{
	if (lock->fd < 0)
		return;
	unlink(lock->path.text);
	/* A child that was forked meanwhile would keep it locked. */
	flock(lock->fd, LOCK_UN);
	close_fd(&lock->fd);
}
