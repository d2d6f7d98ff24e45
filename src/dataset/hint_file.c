#include "dataset/hint_file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/statfs.h>
#include <sys/uio.h>

#include "base/cleanup.h"
#include "base/os/memfd.h"
#include "cache/space.h"

#define MIN_HINTS 256
#define SHARE_OF_DATA 10
#define ZFS_SUPER_MAGIC 0x2fc12fc1

/* In the name. Another layout of the file, or of a codec's hints, takes the next. */
#define VERSION 1

enum {
	UNOPENED,
	UNAVAILABLE,
	OPEN
};

/* Over a network, a small read and write for each sample would cost more than they save. */
static bool is_on_local_disk(const char *folder)
{
	struct statfs disk;

	return statfs(folder, &disk) == 0 &&
	       (disk.f_type == EXT4_SUPER_MAGIC || disk.f_type == XFS_SUPER_MAGIC ||
		disk.f_type == BTRFS_SUPER_MAGIC || disk.f_type == F2FS_SUPER_MAGIC ||
		disk.f_type == OVERLAYFS_SUPER_MAGIC || disk.f_type == ZFS_SUPER_MAGIC);
}

static struct cache_path path_of(const struct dataset *dataset)
{
	uint64_t key[] = { VERSION, dataset->samples, dataset->bytes, dataset->digest.whole };

	return cache_path(&dataset->catalog.cache,
			  &(byte_vec){ .at = (uint8_t *)key, .count = sizeof(key) }, "hints");
}

static uint64_t free_room(struct cache *cache)
{
	cache_item_vec items = { 0 };
	int err = cache_list(cache, &items);

	vec_free(&items);
	return err < 0 ? 0
		       : cache->limit - MIN(cache->limit, cache->used + cache->claimed_by_others);
}

/*
 * Anything else in the cache saves more, so hints evict nothing, and leave as much as they take.
 * The room is a power of two, so that no sample's lies across more pages than it must.
 */
static void create(struct dataset *dataset, const char *path)
{
	scoped(cache_draft_close) struct cache_draft draft = { .fd = -1 };
	struct cache *cache = &dataset->catalog.cache;
	uint64_t most = MIN(dataset->bytes / SHARE_OF_DATA, memfd_size_limit());
	uint64_t room = MAX_HINTS;
	uint64_t spare = most / dataset->samples < MIN_HINTS ? 0 : free_room(cache) / 2;

	/* Fetched ranges come first, and have yet to take their room. */
	most = dataset->is_remote && spare < dataset->bytes ? 0 : MIN(most, spare);
	while (room > most / dataset->samples)
		room /= 2;
	/* Another job may have taken the same room. */
	if (room >= MIN_HINTS && cache_draft_open(&draft, cache, path) &&
	    ftruncate(draft.fd, (off_t)(room * dataset->samples)) == 0 &&
	    cache_put(&draft, path, false) && !free_room(cache))
		unlink(path);
}

static bool open_or_create(struct hint_file *file)
{
	struct dataset *dataset = file->dataset;
	struct cache_path path = path_of(dataset);
	scoped_fd int fd = -1;
	uint8_t byte;

	cache_make_folder(&dataset->catalog.cache);
	if (!is_on_local_disk(dataset->catalog.cache.folder))
		return false;
	if ((fd = cache_get_writable(path.text)) < 0) {
		create(dataset, path.text);
		fd = cache_get_writable(path.text);
	}
	file->room = fd < 0 ? 0 : (uint64_t)lseek(fd, 0, SEEK_END) / dataset->samples;
	if (file->room < MIN_HINTS || file->room > MAX_HINTS ||
	    file->room * dataset->samples > memfd_size_limit())
		return false;
	posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
	file->read_flags = RWF_NOWAIT;
	if (preadv2(fd, &(struct iovec){ &byte, 1 }, 1, 0, RWF_NOWAIT) < 0 && errno == EOPNOTSUPP)
		file->read_flags = 0;
	file->fd = take_fd(&fd);
	return true;
}

void hint_file_close(struct hint_file *file)
{
	if (atomic_exchange(&file->state, UNAVAILABLE) == OPEN)
		close(file->fd);
}

void hint_file_prefetch(struct hint_file *file, uint64_t sample)
{
	if (file->state == OPEN)
		posix_fadvise(file->fd, (off_t)(sample * file->room), (off_t)file->room,
			      POSIX_FADV_WILLNEED);
}

size_t hint_file_read(struct hint_file *file, uint64_t sample, uint8_t to[MAX_HINTS])
{
	int unopened = UNOPENED;

	/* Other threads do without in the meantime. */
	if (file->state == UNOPENED &&
	    atomic_compare_exchange_strong(&file->state, &unopened, UNAVAILABLE) &&
	    open_or_create(file))
		file->state = OPEN;
	if (file->state != OPEN ||
	    preadv2(file->fd, &(struct iovec){ to, file->room }, 1, (off_t)(sample * file->room),
		    file->read_flags) != (ssize_t)file->room)
		return 0;
	return file->room;
}

void hint_file_write(const struct hint_file *file, uint64_t sample, const void *data, size_t size)
{
	/* On a full disk the hints are merely lost. */
	(void)!pwrite(file->fd, data, size, (off_t)(sample * file->room));
}
