#include "io/fd_cache.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>

#include "base/cleanup.h"

#define MAX_OPEN 16384

struct entry {
	int fd;
	uint32_t pins;
};

struct fd_cache {
	pthread_mutex_t lock;
	const file_vec *files;
	bool direct, random;
	size_t open, most_open;
	size_t hand; /* where the search for a descriptor to close goes on */
	struct entry entries[];
};

size_t descriptor_share(void)
{
	struct rlimit limit = { .rlim_cur = 256 };

	getrlimit(RLIMIT_NOFILE, &limit);
	return CLAMP(limit.rlim_cur / 4, 1, MAX_OPEN);
}

int fd_cache_open(const file_vec *files, bool direct, bool random, struct fd_cache **cache)
{
	struct fd_cache *made = calloc(1, sizeof(*made) + files->count * sizeof(struct entry));

	if (!made)
		return fail_no_memory();
	pthread_mutex_init(&made->lock, NULL);
	made->files = files;
	made->direct = direct;
	made->random = random;
	made->most_open = descriptor_share();
	for (size_t i = 0; i < files->count; i++)
		made->entries[i].fd = -1;
	*cache = made;
	return 0;
}

void fd_cache_close(struct fd_cache *cache)
{
	if (!cache)
		return;
	for (size_t i = 0; i < cache->files->count; i++)
		close_fd(&cache->entries[i].fd);
	pthread_mutex_destroy(&cache->lock);
	free(cache);
}

static bool close_unpinned(struct fd_cache *cache, struct entry *entry)
{
	if (entry->fd < 0 || entry->pins)
		return false;
	close_fd(&entry->fd);
	cache->open--;
	return true;
}

/* Shuffled reads have no locality for a cleverer choice to find. */
static bool make_room(struct fd_cache *cache)
{
	for (size_t tried = 0; tried < cache->files->count; tried++) {
		cache->hand = (cache->hand + 1) % cache->files->count;
		if (close_unpinned(cache, &cache->entries[cache->hand]))
			return true;
	}
	return false;
}

static int open_entry(struct fd_cache *cache, uint32_t file)
{
	int fd;

	if (cache->open >= cache->most_open && !make_room(cache))
		return -EAGAIN;
	do
		fd = file_reopen(&cache->files->at[file], cache->direct ? O_DIRECT : 0);
	while (fd == -EMFILE && make_room(cache));
	if (fd < 0)
		return fd == -EMFILE && cache->open ? -EAGAIN : fd;
	if (cache->random)
		posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
	cache->entries[file].fd = fd;
	cache->open++;
	return fd;
}

int fd_cache_pin(struct fd_cache *cache, uint32_t file)
{
	struct entry *entry = &cache->entries[file];
	int fd;

	pthread_mutex_lock(&cache->lock);
	fd = entry->fd >= 0 ? entry->fd : open_entry(cache, file);
	entry->pins += fd >= 0;
	pthread_mutex_unlock(&cache->lock);
	return fd;
}

void fd_cache_unpin(struct fd_cache *cache, uint32_t file)
{
	pthread_mutex_lock(&cache->lock);
	cache->entries[file].pins--;
	pthread_mutex_unlock(&cache->lock);
}

void fd_cache_stop_direct(struct fd_cache *cache)
{
	pthread_mutex_lock(&cache->lock);
	cache->direct = false;
	for (size_t i = 0; i < cache->files->count; i++)
		if (cache->entries[i].fd >= 0)
			fcntl(cache->entries[i].fd, F_SETFL, 0);
	pthread_mutex_unlock(&cache->lock);
}

int fd_cache_verify(struct fd_cache *cache, uint32_t file, uint64_t *seen_ns)
{
	int fd;
	int err;

	pthread_mutex_lock(&cache->lock);
	fd = cache->entries[file].fd;
	if (fd < 0 && cache->open < cache->most_open)
		fd = open_entry(cache, file);
	err = file_verify(&cache->files->at[file], fd, seen_ns);
	pthread_mutex_unlock(&cache->lock);
	return err;
}

void fd_cache_forget(struct fd_cache *cache, uint32_t file)
{
	pthread_mutex_lock(&cache->lock);
	close_unpinned(cache, &cache->entries[file]);
	pthread_mutex_unlock(&cache->lock);
}
