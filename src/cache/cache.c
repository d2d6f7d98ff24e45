#include "cache/cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <zlib.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/crc32c.h"
#include "base/options.h"

/* A quarter of the mappings that a process may have by default. */
#define MAX_HOLDS 16384
#define MAX_TRIES 100

void cache_init(struct cache *cache, const struct rf_options *options)
{
	const char *base = options->cache_dir, *below = "";
	scoped_free char *here = NULL;
	int length;

	*cache = (struct cache){ .wanted_size = named_options(options)->cache_size,
				 .opened_ns = wall_clock_ns(),
				 .lock = PTHREAD_MUTEX_INITIALIZER,
				 .shared_fd = -1 };
	if (!base) {
		base = getenv("XDG_CACHE_HOME");
		below = "/ringfeed";
		if (!base || *base != '/') {
			base = getenv("HOME");
			below = "/.cache/ringfeed";
		}
	}
	if (!base || !*base || (*base != '/' && !(here = getcwd(NULL, 0))))
		return;
	length = snprintf(cache->folder, sizeof(cache->folder), "%s%s%s%s", here ? here : "",
			  here ? "/" : "", base, below);
	if (length >= (int)sizeof(cache->folder))
		cache->folder[0] = '\0';
}

void cache_free(struct cache *cache)
{
	close_fd(&cache->shared_fd);
	cache_release_holds(cache);
	vec_free(&cache->evictable);
	claims_close(&cache->claims);
}

uint64_t cache_hash_number(const void *key, size_t size)
{
	return (uint64_t)crc32c(0, key, size) << 32 | crc32_z(0, key, size);
}

struct phrase cache_hash(const void *key, size_t size)
{
	return phrase_of("%016lx", cache_hash_number(key, size));
}

struct cache_path cache_path(const struct cache *cache, const byte_vec *key, const char *ending)
{
	struct cache_path path = { "" };

	if (*cache->folder)
		text_append(path.text, sizeof(path.text), "%s/%s.%s", cache->folder,
			    cache_hash(key->at, key->count).text, ending);
	return path;
}

/* False if it is being evicted. Mounts mostly don't keep access times, so it sets that itself. */
static bool hold(int fd)
{
	const struct timespec times[] = { to_timespec(wall_clock_ns()), { .tv_nsec = UTIME_OMIT } };

	futimens(fd, times);
	return flock(fd, LOCK_SH | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

static int open_held(const char *path, int access_mode)
{
	scoped_fd int fd = open(path, access_mode | O_CLOEXEC | O_NONBLOCK);
	struct stat status;

	/* `ringfeed cache` locks a file for a moment, to learn whether it is held. */
	for (int tries = 0; fd >= 0 && !hold(fd); tries++) {
		if (tries == MAX_TRIES)
			return -1;
		nanosleep(&(struct timespec){ .tv_nsec = MILLISECOND }, NULL);
	}
	/* Left on, O_NONBLOCK makes io_uring return EAGAIN. */
	if (fd < 0 || fstat(fd, &status) < 0 || !status.st_nlink || fcntl(fd, F_SETFL, 0) < 0)
		return -1;
	return take_fd(&fd);
}

int cache_get(const char *path)
{
	return open_held(path, O_RDONLY);
}

int cache_get_writable(const char *path)
{
	return open_held(path, O_RDWR | O_NOFOLLOW);
}

/* A mapping keeps the file open, and so locked, and doesn't count against ulimit -n. */
void cache_hold_without_fd(struct cache *cache, int fd)
{
	void *map = cache->holds.count < MAX_HOLDS ? mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, fd, 0)
						   : MAP_FAILED;

	if (map != MAP_FAILED && vec_push(&cache->holds, map) < 0)
		munmap(map, 1);
}

void cache_release_holds(struct cache *cache)
{
	vec_each (map, &cache->holds)
		munmap(*map, 1);
	vec_free(&cache->holds);
	cache->opened_ns = wall_clock_ns();
}

/* It may come to hold copies of private data. */
void cache_make_folder(const struct cache *cache)
{
	char path[PATH_MAX];

	if (access(cache->folder, F_OK) == 0)
		return;
	for (const char *end = cache->folder; *end;) {
		end = strchrnul(end + 1, '/');
		snprintf(path, sizeof(path), "%.*s", (int)(end - cache->folder), cache->folder);
		mkdir(path, 0700);
	}
}

static void name_draft(struct cache_draft *draft, const char *path)
{
	snprintf(draft->temporary, sizeof(draft->temporary), "%s.%lx", path,
		 now_ns() ^ (uint64_t)gettid() << 40);
}

/* A file with no name leaves nothing behind when its writer is killed. NFS has no such thing. */
bool cache_draft_open(struct cache_draft *draft, struct cache *cache, const char *path)
{
	cache_make_folder(cache);
	draft->cache = cache;
	draft->reserved = 0;
	draft->temporary[0] = '\0';
	draft->fd = open(cache->folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	if (draft->fd >= 0 || (errno != EOPNOTSUPP && errno != EISDIR))
		return draft->fd >= 0;
	name_draft(draft, path);
	draft->fd = open(draft->temporary, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
	if (draft->fd < 0)
		draft->temporary[0] = '\0';
	return draft->fd >= 0;
}

static bool link_draft(struct cache_draft *draft, const char *path)
{
	char self[64];

	snprintf(self, sizeof(self), "/proc/self/fd/%d", draft->fd);
	return linkat(AT_FDCWD, self, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0;
}

static bool rename_draft(struct cache_draft *draft, const char *path)
{
	if (!*draft->temporary) {
		name_draft(draft, path);
		if (!link_draft(draft, draft->temporary))
			return false;
	}
	if (rename(draft->temporary, path) < 0)
		return false;
	draft->temporary[0] = '\0';
	return true;
}

static void end_reservation(struct cache_draft *draft, bool is_used)
{
	struct cache *cache = draft->cache;

	pthread_mutex_lock(&cache->lock);
	cache->drafted -= draft->reserved;
	cache->used += is_used ? draft->reserved : 0;
	cache->has_added |= is_used;
	if (draft->reserved)
		claims_set_room(&cache->claims, cache->drafted);
	if (draft->reserved && !cache->drafted)
		claims_close(&cache->claims);
	pthread_mutex_unlock(&cache->lock);
	draft->reserved = 0;
}

bool cache_put(struct cache_draft *draft, const char *path, bool may_replace)
{
	hold(draft->fd);
	if (!(may_replace ? rename_draft : link_draft)(draft, path))
		return false;
	end_reservation(draft, true);
	return true;
}

void cache_draft_close(struct cache_draft *draft)
{
	if (*draft->temporary)
		unlink(draft->temporary);
	draft->temporary[0] = '\0';
	close_fd(&draft->fd);
	if (draft->reserved)
		end_reservation(draft, false);
}
