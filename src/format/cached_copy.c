#include "format/cached_copy.h"

#include <sys/sendfile.h>
#include <sys/statvfs.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/crc32c.h"
#include "base/os/host.h"
#include "base/os/memfd.h"
#include "base/text.h"
#include "cache/space.h"
#include "format/copies.h"

#define MAX_DESCRIPTORS 32
#define BUFFER_SIZE (256 * KIB)

struct copy_writer {
	int fd;
	struct cache_draft *draft; /* NULL if no room is to be reserved */
	uint64_t expected, size, room;
	bool knows_size;
	uint32_t checksum;
	int error; /* from writing, and not from making the content */
	byte_vec buffer;
	struct copy_sink sink; /* in place of all that, if it is set */
};

/* Puts a digest of the source before the rewritings, and so into the copy's name. */
static int add_digest(struct scanner *scanner, byte_vec *rewritings)
{
	scoped(bytes_free) byte_vec later = *rewritings;
	struct phrase digest;
	int err = copies_digest_source(scanner, &digest);

	*rewritings = (byte_vec){ 0 };
	if (err < 0 || (err = bytes_append(rewritings, digest.text, strlen(digest.text) + 1)) < 0)
		return err;
	return bytes_append(rewritings, later.at, later.count);
}

static int make_key(const struct file *file, const byte_vec *rewritings, byte_vec *key)
{
	if (bytes_append(key, file->path, strlen(file->path) + 1) < 0)
		return -ENOMEM;
	return bytes_append(key, rewritings->at, rewritings->count);
}

/* A cache file is given a time in the past, so that any write to it shows. */
static struct timespec untouched_time(const struct file_version *source)
{
	return to_timespec(MAX(source->changed_ns, SECOND << 30) - 4 * SECOND);
}

static bool has_checksum(struct scanner *scanner, int fd, const struct trailer *trailer)
{
	scoped_free uint8_t *buffer = malloc(BUFFER_SIZE);
	uint32_t checksum = 0;

	for (uint64_t at = 0; at < trailer->size; at += BUFFER_SIZE) {
		size_t size = MIN(BUFFER_SIZE, trailer->size - at);

		if (!buffer || scanner_heartbeat(scanner) < 0 ||
		    read_fully(fd, buffer, size, at) < 0)
			return false;
		checksum = crc32c(checksum, buffer, size);
	}
	if (trailer->version != UNDIGESTED_VERSION)
		checksum = crc32c(checksum, &trailer->source, sizeof(trailer->source));
	return checksum == trailer->checksum;
}

static int adopt(struct scanner *scanner, int fd, uint64_t size, const char *path)
{
	scanner_forget(scanner);
	return file_set_copy(scanner->file, fd, size, path);
}

static bool is_copy_of(const struct trailer *trailer, const struct file *file)
{
	struct file_version source = file_version_of(file);

	return trailer->version == TRAILER_VERSION ||
	       (trailer->version == UNDIGESTED_VERSION &&
		memcmp(&trailer->source, &source, sizeof(source)) == 0);
}

static int find_in_cache(struct scanner *scanner, const byte_vec *key)
{
	struct cache_path path = copies_path(scanner->cache, key);
	scoped_fd int fd = cache_get(path.text);
	size_t tail_size = key->count + sizeof(struct trailer);
	scoped_free uint8_t *tail = malloc(tail_size);
	struct trailer trailer;
	struct stat status;

	if (fd < 0 || !tail || fstat(fd, &status) < 0 || (uint64_t)status.st_size < tail_size ||
	    read_fully(fd, tail, tail_size, (uint64_t)status.st_size - tail_size) < 0)
		return 0;
	memcpy(&trailer, tail + tail_size - sizeof(trailer), sizeof(trailer));
	if (memcmp(trailer.magic, TRAILER_MAGIC, sizeof(trailer.magic)) != 0 ||
	    !is_copy_of(&trailer, scanner->file) ||
	    !same_bytes(&(byte_vec){ .at = tail, .count = key->count }, key) ||
	    trailer.size != (uint64_t)status.st_size - tail_size)
		return 0;
	if ((scanner->cache->is_distrusted ||
	     status.st_mtime != untouched_time(&trailer.source).tv_sec) &&
	    !has_checksum(scanner, fd, &trailer))
		return 0;
	scanner->cache->excess += status.st_mode & EXCESS_MARK ? trailer.size : 0;
	return adopt(scanner, take_fd(&fd), trailer.size, path.text) < 0 ? -ENOMEM : 1;
}

static int find_rewritten(struct scanner *scanner, const byte_vec *rewritings)
{
	scoped(bytes_free) byte_vec key = { 0 };

	return make_key(scanner->file, rewritings, &key) < 0 ? -ENOMEM
							     : find_in_cache(scanner, &key);
}

/* Without a digest in `rewritings`, it looks for a stamped copy first, and then adds one. */
static int find_or_digest(struct scanner *scanner, byte_vec *rewritings)
{
	int result = find_rewritten(scanner, rewritings);

	if (result || copies_have_digest(rewritings) || !*scanner->cache->folder)
		return result;
	result = add_digest(scanner, rewritings);
	return result < 0 ? result : find_rewritten(scanner, rewritings);
}

/* An index file knows a source by a few of its bytes, which an edit may have left alone. */
static int has_same_digest(struct scanner *scanner, const struct validators *then)
{
	struct file_version now = file_version_of(scanner->file);
	struct phrase digest;
	int err;

	if (!copies_have_digest(&then->rewritings) ||
	    memcmp(&now, &then->version, sizeof(now)) == 0)
		return true;
	if (scanner->part)
		return false;
	err = copies_digest_source(scanner, &digest);
	return err < 0 ? err : same_text(digest.text, (const char *)then->rewritings.at);
}

int cached_copy_find(struct scanner *scanner, const struct validators *then)
{
	scoped(bytes_free) byte_vec own = { 0 };
	const byte_vec *rewritings = &then->rewritings;
	int result = *scanner->cache->folder ? has_same_digest(scanner, then) : 0;

	if (result <= 0)
		return result;
	/* A cached index is better made again, to hold the digest. One that was given cannot be. */
	if (!scanner->options->index)
		return find_rewritten(scanner, rewritings);
	return bytes_append(&own, rewritings->at, rewritings->count) < 0
		       ? -ENOMEM
		       : find_or_digest(scanner, &own);
}

static int write_out(struct copy_writer *copy, const void *data, size_t size)
{
	bool fits = size <= copy->room - copy->size &&
		    (!copy->draft ||
		     cache_reserve(copy->draft, MAX(copy->size + size, copy->expected),
				   CLAIM_FOR_COPY));

	copy->error = fits ? write_fully(copy->fd, data, size) : -ENOSPC;
	if (copy->error)
		return fail(-copy->error, "cannot write: %s", strerror(-copy->error));
	copy->checksum = crc32c(copy->checksum, data, size);
	copy->size += size;
	return 0;
}

static int flush(struct copy_writer *copy)
{
	size_t size = copy->buffer.count;

	copy->buffer.count = 0;
	return write_out(copy, copy->buffer.at, size);
}

int copy_write(struct copy_writer *copy, const void *data, size_t size)
{
	int err;

	if (copy->sink.write)
		return copy->sink.write(copy->sink.context, data, size);
	if (copy->buffer.count + size >= BUFFER_SIZE && (err = flush(copy)) < 0)
		return err;
	return size >= BUFFER_SIZE ? write_out(copy, data, size)
				   : bytes_append(&copy->buffer, data, size);
}

int copy_to_sink(struct scanner *scanner, copy_fill *fill, void *context, struct copy_sink sink)
{
	return fill(scanner, &(struct copy_writer){ .sink = sink }, context);
}

void copy_expect(struct copy_writer *copy, uint64_t size)
{
	if (!copy->knows_size)
		copy->expected = size;
}

static int run_fill(struct scanner *scanner, struct copy_writer *copy, copy_fill *fill,
		    void *context)
{
	int err;

	copy->room = MIN(copy->room, memfd_size_limit());
	copy_expect(copy, scanner->file->size);
	err = fill(scanner, copy, context);
	if (err == 0)
		err = flush(copy);
	vec_free(&copy->buffer);
	return err;
}

enum {
	NO_CACHE,
	MADE,
	CACHE_IS_FULL,
};

/* Returns one of those, or an error. */
static int make_in_cache(struct scanner *scanner, const byte_vec *key, bool may_exceed,
			 copy_fill *fill, void *context)
{
	struct cache_path path = copies_path(scanner->cache, key);
	scoped(cache_draft_close) struct cache_draft draft = { .fd = -1 };
	struct trailer trailer = { file_version_of(scanner->file), .version = TRAILER_VERSION };
	struct timespec times[] = { { .tv_nsec = UTIME_OMIT }, untouched_time(&trailer.source) };
	struct copy_writer copy;
	struct statvfs disk;
	int err;

	if (!cache_draft_open(&draft, scanner->cache, path.text) || fstatvfs(draft.fd, &disk) < 0)
		return NO_CACHE;
	copy = (struct copy_writer){ draft.fd, may_exceed ? NULL : &draft, scanner->copy_size,
				     .room = disk.f_bavail * disk.f_frsize / 10 * 9,
				     .knows_size = scanner->copy_size };
	err = run_fill(scanner, &copy, fill, context);
	if (err < 0)
		return copy.error ? CACHE_IS_FULL : err;
	copy.expected = 0;
	trailer.size = copy.size;
	trailer.checksum = crc32c(copy.checksum, &trailer.source, sizeof(trailer.source));
	memcpy(trailer.magic, TRAILER_MAGIC, sizeof(trailer.magic));
	if (write_out(&copy, key->at, key->count) < 0 ||
	    write_out(&copy, &trailer, sizeof(trailer)) < 0 || fdatasync(draft.fd) < 0)
		return CACHE_IS_FULL;
	if (may_exceed && !cache_reserve(&draft, copy.size, CLAIM_FOR_COPY)) {
		fchmod(draft.fd, S_IRUSR | S_IWUSR | EXCESS_MARK);
		scanner->cache->excess += copy.size;
	}
	futimens(draft.fd, times);
	if (!copies_source_is_unchanged(scanner)) {
		path.text[0] = '\0';
	} else if (!cache_put(&draft, path.text, false)) {
		/* Another job was quicker and may be reading its copy. Only a damaged one goes. */
		err = find_in_cache(scanner, key);
		if (err)
			return err;
		if (!cache_put(&draft, path.text, true))
			path.text[0] = '\0';
	}
	err = adopt(scanner, take_fd(&draft.fd), trailer.size, *path.text ? path.text : NULL);
	return err < 0 ? err : MADE;
}

static int make_in_memory(struct scanner *scanner, const char *how, copy_fill *fill, void *context)
{
	scoped_fd int fd = memfd_make("ringfeed-data", 0);
	struct copy_writer copy = { fd };
	struct host host;
	int err;

	if (fd < 0)
		return fd;
	host_init(&host, "/proc");
	copy.room = host_memory(&host).room / 2;
	err = run_fill(scanner, &copy, fill, context);
	if (copy.error == -ENOSPC)
		return fail(
			ENOMEM,
			"%s, it takes more than %s, which is %s, and the cache (%s) cannot take "
			"it; set cache_dir",
			how, size_phrase(copy.room).text,
			copy.room == memfd_size_limit() ? "the file size limit (ulimit -f)"
							: "half of the free memory",
			*scanner->cache->folder ? scanner->cache->folder : "there is none");
	return err < 0 ? err : adopt(scanner, take_fd(&fd), copy.size, NULL);
}

int cached_copy_use(struct scanner *scanner, const char *how, copy_fill *fill, void *context,
		    const struct format_ops *chunked)
{
	scoped(bytes_free) byte_vec key = { 0 };
	byte_vec *rewritings = &scanner->validators->rewritings;
	bool is_as_stored = !rewritings->count;
	int result = bytes_append(rewritings, how, strlen(how) + 1)
			     ?: find_or_digest(scanner, rewritings)
			     ?: make_key(scanner->file, rewritings, &key)
			     ?: make_in_cache(scanner, &key, false, fill, context);

	if (result == CACHE_IS_FULL && scanner->file->remote)
		return fail(ENOSPC,
			    "it has to be %s into the cache whole, which is full at its cache_size "
			    "of %s; raise that by at least %s for each such file",
			    how, size_phrase(scanner->cache->limit).text,
			    size_phrase(scanner->file->size).text);
	if (result == CACHE_IS_FULL && chunked && is_as_stored) {
		int err = chunked->index(scanner, NULL);

		if (err != -ENOTSUP)
			return err;
	}
	if (result == CACHE_IS_FULL)
		result = make_in_cache(scanner, &key, true, fill, context);
	if (result < 0 || result == MADE)
		return MIN(result, 0);
	return make_in_memory(scanner, how, fill, context);
}

bool cached_copy_would_fit(struct cache *cache, uint64_t size)
{
	scoped(cache_draft_close) struct cache_draft draft = { .fd = -1, .cache = cache };
	struct statvfs disk;

	return statvfs(cache->folder, &disk) == 0 && size < disk.f_bavail * disk.f_frsize / 2 &&
	       size < memfd_size_limit() / 2 &&
	       cache_reserve(&draft, size + PATH_MAX, CLAIM_FOR_COPY);
}

static int move_to_shared(struct cache *cache, struct file *file, struct shard *shard)
{
	if (cache->shared_fd < 0)
		cache->shared_fd = memfd_make("ringfeed-data", 0);
	if (cache->shared_fd < 0)
		return cache->shared_fd;
	if (cache->shared_size + file->size > memfd_size_limit())
		return fail(EFBIG, "the unpacked files are over the file size limit (ulimit -f)");
	for (off_t at = 0; (uint64_t)at < file->size;)
		if (sendfile(cache->shared_fd, file->copy_fd, &at, file->size - (uint64_t)at) <= 0)
			return fail_errno("cannot keep its unpacked content in memory");
	shard->file = SHARED_COPY;
	shard->base = cache->shared_size;
	cache->shared_size += file->size;
	file->size = 0;
	return 0;
}

int cached_copy_settle(struct cache *cache, struct file *file, struct shard *shard)
{
	int err = 0;

	if (file->copy_fd < 0)
		return 0;
	pthread_mutex_lock(&cache->lock);
	if (cache->descriptors_held < MAX_DESCRIPTORS ||
	    (cache->shared_is_borrowed && !file->copy_path)) {
		cache->descriptors_held++;
	} else {
		if (file->copy_path)
			cache_hold_without_fd(cache, file->copy_fd);
		else
			err = move_to_shared(cache, file, shard);
		close_fd(&file->copy_fd);
	}
	pthread_mutex_unlock(&cache->lock);
	return err;
}
