#include "cache/range.h"

#include <sys/sendfile.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/crc32c.h"
#include "base/os/host.h"
#include "base/os/memfd.h"
#include "base/os/sysfile.h"
#include "io/file.h"

#define MAGIC "RFRANGE"
#define VERSION 1
#define BUFFER_SIZE (256 * KIB)
#define MEMORY_STEP (64 * MIB)

struct trailer {
	uint64_t size;
	uint32_t checksum; /* CRC-32C of the content */
	uint32_t version;
	char magic[8];
};

/*
 * A range isn't synced, since most are evicted before they would reach the disk. Its time is made
 * from this boot's id instead, so that it is checked after a crash, as it is after any write.
 */
static time_t trusted_time(void)
{
	static _Atomic time_t known;
	char id[64];

	if (!known) {
		sysfile_read("/proc/sys/kernel/random", "boot_id", id, sizeof(id));
		known = (1 << 29) + crc32c(0, id, strlen(id)) % (1 << 29);
	}
	return known;
}

static void mark_as_trusted(int fd)
{
	futimens(fd, (struct timespec[]){ { .tv_nsec = UTIME_OMIT }, { trusted_time() } });
}

static bool has_checksum(int fd, const struct trailer *trailer)
{
	scoped_free uint8_t *buffer = malloc(BUFFER_SIZE);
	uint32_t checksum = 0;

	for (uint64_t at = 0; at < trailer->size; at += BUFFER_SIZE) {
		size_t size = MIN(BUFFER_SIZE, trailer->size - at);

		if (!buffer || read_fully(fd, buffer, size, at) < 0)
			return false;
		checksum = crc32c(checksum, buffer, size);
	}
	return checksum == trailer->checksum;
}

int range_get(const struct cache *cache, const byte_vec *key, uint64_t *size)
{
	scoped_fd int fd = cache_get(cache_path(cache, key, "range").text);
	size_t tail_size = key->count + sizeof(struct trailer);
	scoped_free uint8_t *tail = fd < 0 ? NULL : malloc(tail_size);
	struct trailer trailer;
	struct stat status;

	if (!tail || fstat(fd, &status) < 0 || (uint64_t)status.st_size < tail_size ||
	    read_fully(fd, tail, tail_size, (uint64_t)status.st_size - tail_size) < 0)
		return -1;
	memcpy(&trailer, tail + key->count, sizeof(trailer));
	if (memcmp(trailer.magic, MAGIC, sizeof(MAGIC)) != 0 || trailer.version != VERSION ||
	    trailer.size != (uint64_t)status.st_size - tail_size ||
	    memcmp(tail, key->at, key->count) != 0)
		return -1;
	if (status.st_mtime != trusted_time()) {
		if (!has_checksum(fd, &trailer))
			return -1;
		mark_as_trusted(fd);
	}
	*size = trailer.size;
	return take_fd(&fd);
}

static bool find_room(struct range_draft *draft, uint64_t size, bool if_spare)
{
	uint64_t room = align_up(size + draft->key->count + sizeof(struct trailer), 4 * KIB);

	if (room <= draft->room)
		return true;
	if (room > memfd_size_limit() ||
	    !range_space_take(draft->space, room - draft->room, if_spare))
		return false;
	draft->room = room;
	return true;
}

static void leave_cache(struct range_draft *draft)
{
	cache_draft_close(&draft->file);
	range_space_settle(draft->space, draft->room, false);
	draft->room = 0;
	draft->is_in_cache = false;
}

int range_draft_open(struct range_draft *draft, struct range_space *space, const byte_vec *key,
		     uint64_t expected_size, enum keeping keeping, bool must_be_kept)
{
	*draft = (struct range_draft){ space, key, { .fd = -1 } };
	draft->is_in_cache = keeping != KEEP_NEVER &&
			     find_room(draft, expected_size, keeping == KEEP_IF_SPARE) &&
			     cache_draft_open(&draft->file, space->cache,
					      cache_path(space->cache, key, "range").text);
	if (draft->is_in_cache)
		return 0;
	leave_cache(draft);
	if (must_be_kept)
		return -ENOSPC;
	draft->file.fd = memfd_make("ringfeed-range", 0);
	return MIN(draft->file.fd, 0);
}

void range_draft_close(struct range_draft *draft)
{
	if (!draft->space)
		return;
	leave_cache(draft);
	vec_free(&draft->buffer);
	draft->space = NULL;
}

static int check_memory(uint64_t before, uint64_t after)
{
	struct host host;

	if (before / MEMORY_STEP == after / MEMORY_STEP && after <= memfd_size_limit())
		return 0;
	host_init(&host, "/proc");
	if (after <= MIN(host_memory(&host).room, memfd_size_limit()))
		return 0;
	return fail(ENOMEM,
		    "it takes over %s at once, which neither the cache nor memory has room for; "
		    "raise cache_size",
		    size_phrase(after).text);
}

static int move_to_memory(struct range_draft *draft, uint64_t written)
{
	scoped_fd int fd = memfd_make("ringfeed-range", 0);
	int err = fd < 0 ? fd : check_memory(0, written);

	for (off_t at = 0; err == 0 && (uint64_t)at < written;)
		if (sendfile(fd, draft->file.fd, &at, written - (uint64_t)at) <= 0)
			err = fail_errno("cannot keep it in memory");
	if (err < 0)
		return err;
	leave_cache(draft);
	draft->file.fd = take_fd(&fd);
	return 0;
}

/* A disk that is full or failing only costs the caching. */
static int flush(struct range_draft *draft)
{
	uint64_t written = draft->size - draft->buffer.count;
	size_t size = draft->buffer.count;
	int err = 0;

	draft->buffer.count = 0;
	draft->checksum = crc32c(draft->checksum, draft->buffer.at, size);
	if (draft->is_in_cache && find_room(draft, draft->size, false) &&
	    write_fully(draft->file.fd, draft->buffer.at, size) == 0)
		return 0;
	if (draft->is_in_cache)
		err = move_to_memory(draft, written);
	if (err < 0 || (err = check_memory(written, draft->size)) < 0)
		return err;
	err = write_fully(draft->file.fd, draft->buffer.at, size);
	return err < 0 ? fail(-err, "cannot keep it in memory: %s", strerror(-err)) : 0;
}

int range_draft_write(struct range_draft *draft, const void *data, size_t size)
{
	int err = 0;

	for (size_t done = 0, now; err == 0 && done < size; done += now) {
		now = MIN(size - done, BUFFER_SIZE - draft->buffer.count);
		if (bytes_append(&draft->buffer, (const uint8_t *)data + done, now) < 0)
			return -ENOMEM;
		draft->size += now;
		err = draft->buffer.count == BUFFER_SIZE ? flush(draft) : 0;
	}
	return err;
}

static bool put(struct range_draft *draft)
{
	struct cache_path path = cache_path(draft->space->cache, draft->key, "range");
	struct trailer trailer = { draft->size, draft->checksum, VERSION, MAGIC };

	if (write_fully(draft->file.fd, draft->key->at, draft->key->count) < 0 ||
	    write_fully(draft->file.fd, &trailer, sizeof(trailer)) < 0)
		return false;
	mark_as_trusted(draft->file.fd);
	return cache_put(&draft->file, path.text, *draft->file.temporary);
}

int range_draft_finish(struct range_draft *draft)
{
	struct cache *cache = draft->space->cache;
	int fd = flush(draft);
	uint64_t size;

	if (fd < 0 || !draft->is_in_cache)
		return fd < 0 ? fd : take_fd(&draft->file.fd);
	if (put(draft)) {
		size = align_up(draft->size + draft->key->count + sizeof(struct trailer), 4 * KIB);
		range_space_settle(draft->space, size, true);
		draft->room -= size;
		return take_fd(&draft->file.fd);
	}
	/* Another fetcher was quicker, or else a damaged file has the name. */
	if ((fd = range_get(cache, draft->key, &size)) >= 0)
		return fd;
	unlink(cache_path(cache, draft->key, "range").text);
	return move_to_memory(draft, draft->size) ?: take_fd(&draft->file.fd);
}
