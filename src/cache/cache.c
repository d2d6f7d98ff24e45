#include "cache/cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <zlib.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/crc32c.h"
#include "base/text.h"
#include "cache/validators.h"
#include "io/listing.h"

#define LOCK_POLL (5 * MILLISECOND)
#define KEPT_SECONDS (24L * 60 * 60)

/* A quarter of the mappings that a process may have by default. */
#define MAX_HOLDS 16384

void cache_init(struct cache *cache, const struct rf_options *options)
{
	const char *base = options->cache_dir, *below = "";
	scoped_free char *here = NULL;
	int length;

	*cache =
		(struct cache){ .lock = PTHREAD_MUTEX_INITIALIZER, .shared_fd = -1, .held_fd = -1 };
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
	close_fd(&cache->held_fd);
	vec_each (hold, &cache->holds)
		munmap(*hold, 1);
	vec_free(&cache->holds);
}

/* Two keys with one name cost only time: each file says in full what it is for. */
struct cache_path cache_path(const struct cache *cache, const byte_vec *key, const char *extension)
{
	struct cache_path path = { "" };

	if (*cache->folder)
		snprintf(path.text, sizeof(path.text), "%s/%08x%08lx.%s", cache->folder,
			 crc32c(0, key->at, key->count), crc32_z(0, key->at, key->count),
			 extension);
	return path;
}

uint32_t cache_folder_mark(const char *path)
{
	struct statx status = { 0 };
	uint64_t marks[3] = { 0 };

	if (statx(AT_FDCWD, folder_parent(path).text, 0, STATX_INO | STATX_BTIME, &status) < 0)
		return 0;
	marks[0] = status.stx_ino;
	if (status.stx_mask & STATX_BTIME) {
		marks[1] = (uint64_t)status.stx_btime.tv_sec;
		marks[2] = status.stx_btime.tv_nsec;
	}
	return crc32c(0, marks, sizeof(marks));
}

/* The time of birth outlasts edits, so a copy that is edited keeps to one index. */
void cache_set_copy(struct cache *cache, const char *source)
{
	struct file file;
	scoped_fd int fd = file_open_or_folder(&file, source);
	struct file_version version = file_version_of(&file);
	struct statx status;

	if (fd >= 0 && !file.on_fuse && statx(fd, "", AT_EMPTY_PATH, STATX_BTIME, &status) == 0 &&
	    (status.stx_mask & STATX_BTIME) && status.stx_btime.tv_sec)
		version = (struct file_version){ .identity.inode = file.identity.inode,
						 .changed_ns = (uint64_t)status.stx_btime.tv_sec *
								       SECOND +
							       status.stx_btime.tv_nsec };
	snprintf(cache->copy, sizeof(cache->copy), "%08x.%08x.",
		 file.on_fuse ? 0 : cache_folder_mark(source),
		 crc32c(0, &version, sizeof(version)));
	file_free(&file);
}

struct cache_path cache_copy_path(const struct cache *cache, const byte_vec *key,
				  const char *extension)
{
	char ending[64];

	snprintf(ending, sizeof(ending), "%s%s", cache->copy, extension);
	return cache_path(cache, key, ending);
}

void cache_hold_index(struct cache *cache, const char *path)
{
	close_fd(&cache->held_fd);
	cache->held_fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	if (cache->held_fd >= 0)
		flock(cache->held_fd, LOCK_SH | LOCK_NB);
}

bool cache_hold(int fd)
{
	struct stat status;

	if (flock(fd, LOCK_SH | LOCK_NB) < 0)
		return errno != EWOULDBLOCK;
	return fstat(fd, &status) == 0 && status.st_nlink;
}

/* A mapping keeps the file open, and so locked, and doesn't count against ulimit -n. */
void cache_hold_without_fd(struct cache *cache, int fd)
{
	void *map = cache->holds.count < MAX_HOLDS ? mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, fd, 0)
						   : MAP_FAILED;

	if (map != MAP_FAILED && vec_push(&cache->holds, map) < 0)
		munmap(map, 1);
}

/* NFS grants an exclusive lock only on a file that is open for writing. */
void cache_remove_if_unused(const char *path)
{
	scoped_fd int fd = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);

	if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0)
		unlink(path);
}

bool cache_is_old(time_t time_made)
{
	return time_made < time(NULL) - KEPT_SECONDS;
}

/* Appends the paths of the indexes for `key` of other copies. */
static void list_other_indexes(const struct cache *cache, const byte_vec *key, string_vec *paths)
{
	struct cache_path start = cache_path(cache, key, "");
	struct cache_path own = cache_copy_path(cache, key, "index");
	const char *prefix = basename(start.text);
	DIR *folder = opendir(cache->folder);

	if (!folder)
		return;
	for (const struct dirent *entry; (entry = readdir(folder));)
		if (strncmp(entry->d_name, prefix, strlen(prefix)) == 0 &&
		    strlen(entry->d_name) == strlen(basename(own.text)) &&
		    text_ends_with(entry->d_name, ".index") &&
		    !same_text(entry->d_name, basename(own.text)) &&
		    strings_add(paths, "%s/%s", cache->folder, entry->d_name) < 0)
			break;
	closedir(folder);
}

struct cache_path cache_find_earlier_index(const struct cache *cache, const byte_vec *key)
{
	scoped(strings_free) string_vec paths = { 0 };
	struct cache_path own = cache_copy_path(cache, key, ""), found = { "" };
	size_t through_folder = strlen(cache_path(cache, key, "").text) + strcspn(cache->copy, ".");
	uint64_t latest = 0;
	struct stat status;

	list_other_indexes(cache, key, &paths);
	vec_each (path, &paths) {
		if (strncmp(*path, own.text, through_folder) != 0 || stat(*path, &status) < 0 ||
		    from_timespec(status.st_mtim) < latest)
			continue;
		latest = from_timespec(status.st_mtim);
		snprintf(found.text, sizeof(found.text), "%s", *path);
	}
	return found;
}

/* Data that is staged anew for each job would otherwise leave an index for each job and node. */
void cache_prune_indexes(const struct cache *cache, const byte_vec *key)
{
	scoped(strings_free) string_vec paths = { 0 };
	struct stat status;

	list_other_indexes(cache, key, &paths);
	vec_each (path, &paths)
		if (stat(*path, &status) == 0 && cache_is_old(status.st_mtime))
			cache_remove_if_unused(*path);
}

/* It may come to hold copies of private data. */
static void make_folder(const struct cache *cache)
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
bool cache_draft_open(struct cache_draft *draft, const struct cache *cache, const char *path)
{
	make_folder(cache);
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

static bool link_draft(const struct cache_draft *draft, const char *path)
{
	char self[64];

	snprintf(self, sizeof(self), "/proc/self/fd/%d", draft->fd);
	return linkat(AT_FDCWD, self, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0;
}

bool cache_draft_publish_first(struct cache_draft *draft, const char *path)
{
	return link_draft(draft, path);
}

bool cache_draft_publish(struct cache_draft *draft, const char *path)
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

void cache_draft_close(struct cache_draft *draft)
{
	if (*draft->temporary)
		unlink(draft->temporary);
	draft->temporary[0] = '\0';
	close_fd(&draft->fd);
}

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
	lock->path = cache_copy_path(cache, key, "lock");
	make_folder(cache);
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
