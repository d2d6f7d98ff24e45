#include "cache/space.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "io/listing.h"

#define BLOCK (4 * KIB)
#define DAY (SECOND * 60 * 60 * 24)

/* Another node may be using what looks out of date here, and not every file system shows its hold.
 */
#define SUPERSEDED_KEPT DAY
#define COPY_KEPT (30 * DAY)

/* The folder may be one that the user keeps other files in. */
static bool is_own_name(const char *name)
{
	static const char *const kinds[] = { "index", "data",	"hints", "packets",
					     "range", "digest", "lock" };
	const char *hex = "0123456789abcdef";
	bool has_kind = false;

	if (strspn(name, hex) != HASH_LENGTH || name[HASH_LENGTH] != '.' ||
	    strlen(name) >= sizeof(((struct cache_item *)0)->name))
		return false;
	for (name += HASH_LENGTH; *name++; name += strcspn(name, ".")) {
		size_t length = strcspn(name, ".");
		bool is_kind = false;

		for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
			is_kind |= strlen(kinds[i]) == length && !strncmp(name, kinds[i], length);
		if (!is_kind && (length < 8 || strspn(name, hex) != length))
			return false;
		has_kind |= is_kind;
	}
	return has_kind;
}

/* Any other is a lock or a named draft, which a kill may have left, or a note of a digest. */
static bool is_content(const char *name)
{
	return text_ends_with(name, ".index") || text_ends_with(name, ".data") ||
	       text_ends_with(name, ".hints") || text_ends_with(name, ".packets") ||
	       text_ends_with(name, ".range");
}

static void set_limit(struct cache *cache)
{
	struct statvfs disk = { 0 };

	if (cache->wanted_size != RF_AUTO)
		cache->limit = (uint64_t)cache->wanted_size;
	else if (!cache->limit && statvfs(cache->folder, &disk) == 0)
		cache->limit = (disk.f_bavail * disk.f_frsize + cache->used) / 2;
}

int cache_list(struct cache *cache, cache_item_vec *items)
{
	scoped(strings_free) string_vec names = { 0 };
	struct claims passing = { 0 };
	int err;

	if (!cache->claims.is_open)
		claims_open(&passing, cache->folder);
	cache->claimed_by_others = claims_room_of_others(passing.is_open ? &passing
									 : &cache->claims);
	claims_close(&passing);
	err = access(cache->folder, F_OK) == 0 ? folder_list(cache->folder, &names) : 0;
	items->count = 0;
	cache->used = 0;
	vec_each (name, &names) {
		struct cache_item item = { 0 };
		struct stat status;

		if (!is_own_name(*name) || lstat(path_join(cache->folder, *name).text, &status) < 0)
			continue;
		strcpy(item.name, *name); /* NOLINT(clang-analyzer-security.*): it fits */
		item.size = is_content(*name) ? align_up((uint64_t)status.st_size, BLOCK) : 0;
		item.used_ns = from_timespec(is_content(*name) ? status.st_atim : status.st_ctim);
		item.is_excess = item.size && (status.st_mode & EXCESS_MARK);
		cache->used += item.is_excess ? 0 : item.size;
		if (vec_push(items, item) < 0)
			return -ENOMEM;
	}
	set_limit(cache);
	return err;
}

/* NFS grants an exclusive lock only on a file that is open for writing. */
static int lock_out(const char *path)
{
	scoped_fd int fd = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);

	if (fd < 0 || (flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK))
		return negative_errno();
	return take_fd(&fd);
}

bool cache_item_is_held(const struct cache *cache, const struct cache_item *item)
{
	scoped_fd int fd = lock_out(path_join(cache->folder, item->name).text);

	return fd == -EWOULDBLOCK;
}

bool cache_evict_if_unused(const struct cache *cache, const struct cache_item *item)
{
	struct long_path path = path_join(cache->folder, item->name);
	scoped_fd int fd = lock_out(path.text);
	struct stat status;

	return fd >= 0 && fstat(fd, &status) == 0 && status.st_nlink &&
	       from_timespec(status.st_atim) == item->used_ns &&
	       align_up((uint64_t)status.st_size, BLOCK) == item->size && unlink(path.text) == 0;
}

bool cache_evict(struct cache *cache, const struct cache_item *item)
{
	struct long_path path = path_join(cache->folder, item->name);
	scoped_fd int fd = lock_out(path.text);

	/* A note of a digest is a symlink. */
	if (fd != -ENOENT && ((fd < 0 && fd != -ELOOP) || unlink(path.text) < 0))
		return false;
	cache->used -= item->is_excess ? 0 : MIN(cache->used, item->size);
	return true;
}

static int compare_uses(const void *left, const void *right)
{
	const struct cache_item *a = left, *b = right;

	return (a->used_ns < b->used_ns) - (a->used_ns > b->used_ns);
}

static bool is_out_of_date(const cache_item_vec *items, const struct cache_item *item, uint64_t now)
{
	uint64_t idle = now - MIN(now, item->used_ns);
	const char *extension = strrchr(item->name, '.');

	if (item->is_excess || idle < SUPERSEDED_KEPT)
		return item->is_excess;
	if (!is_content(item->name) || (idle > COPY_KEPT && !same_text(extension, ".index")))
		return true;
	for (int step = -1; step <= 1; step += 2)
		for (size_t i = (size_t)(item - items->at + step);
		     i < items->count && !strncmp(items->at[i].name, item->name, HASH_LENGTH);
		     i += step)
			if (items->at[i].used_ns > item->used_ns &&
			    text_ends_with(items->at[i].name, extension))
				return true;
	return false;
}

/* Other jobs add files too, so this is done again, for at most a twentieth of the time. */
static void look(struct cache *cache)
{
	cache_item_vec items = { 0 };
	uint64_t began = now_ns(), now = wall_clock_ns();

	cache->evictable.count = 0;
	cache_list(cache, &items);
	vec_each (item, &items)
		if ((item->used_ns < cache->opened_ns || cache_item_is_range(item)) &&
		    !(is_out_of_date(&items, item, now) && cache_evict(cache, item)) &&
		    item->size && !item->is_excess && vec_push(&cache->evictable, *item) < 0)
			break;
	vec_free(&items);
	if (cache->evictable.count)
		qsort(cache->evictable.at, cache->evictable.count, sizeof(struct cache_item),
		      compare_uses);
	cache->list_again_at = now_ns() + MAX(20 * (now_ns() - began), 100 * MILLISECOND);
}

static bool evict_down_to(struct cache *cache, uint64_t size)
{
	while (cache->used > size && cache->evictable.count)
		if (cache->evictable.at[--cache->evictable.count].size)
			cache_evict(cache, &cache->evictable.at[cache->evictable.count]);
	return cache->used <= size;
}

/* Whether that much can go. What proves to be held isn't considered again until the next look. */
static bool can_free(struct cache *cache, uint64_t bytes)
{
	uint64_t freeable = 0;

	vec_each (item, &cache->evictable)
		freeable += item->size;
	for (uint64_t i = cache->evictable.count, found = 0; freeable >= bytes && found < bytes;) {
		struct cache_item *item = &cache->evictable.at[--i];

		if (item->size && cache_item_is_held(cache, item)) {
			freeable -= item->size;
			item->size = 0;
		}
		found += item->size;
	}
	return freeable >= bytes;
}

/* Nothing is evicted for what wouldn't fit anyway. */
static bool make_room(struct cache *cache, uint64_t taken)
{
	return cache->used + taken <= cache->limit ||
	       (taken <= cache->limit && can_free(cache, cache->used + taken - cache->limit) &&
		evict_down_to(cache, cache->limit - taken));
}

bool cache_reserve(struct cache_draft *draft, uint64_t size, enum cache_claim claim)
{
	struct cache *cache = draft->cache;
	uint64_t drafted, spared;
	bool fits;

	size = align_up(size, BLOCK);
	pthread_mutex_lock(&cache->lock);
	drafted = cache->drafted - draft->reserved + size;
	claims_open(&cache->claims, cache->folder);
	claims_set_room(&cache->claims, MAX(drafted, cache->drafted));
	if (now_ns() >= cache->list_again_at)
		look(cache);
	spared = claim == CLAIM_FOR_COPY ? MIN(cache->kept_for_indexes, cache->limit / 2) : 0;
	fits = size <= draft->reserved ||
	       make_room(cache, drafted + spared + cache->claimed_by_others);
	if (fits) {
		cache->drafted = drafted;
		draft->reserved = size;
	}
	claims_set_room(&cache->claims, cache->drafted);
	pthread_mutex_unlock(&cache->lock);
	return fits;
}

bool cache_trim(struct cache *cache)
{
	look(cache);
	return evict_down_to(cache, cache->limit);
}
