#include "format/copies.h"

#include <fcntl.h>
#include <zlib.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/crc32c.h"

#define DIGEST_PREFIX "from content "
#define BUFFER_SIZE (256 * KIB)

bool copies_have_digest(const byte_vec *rewritings)
{
	return rewritings->count &&
	       strncmp((const char *)rewritings->at, DIGEST_PREFIX, strlen(DIGEST_PREFIX)) == 0;
}

static byte_vec rewritings_in(const byte_vec *key)
{
	size_t path_size = strlen((const char *)key->at) + 1;

	return (byte_vec){ key->at + path_size, key->count - path_size };
}

static struct cache_path path_for_source(const struct cache *cache, const char *source,
					 const char *ending)
{
	return cache_path(cache, &(byte_vec){ (uint8_t *)source, strlen(source) }, ending);
}

struct cache_path copies_path(const struct cache *cache, const byte_vec *key)
{
	byte_vec rewritings = rewritings_in(key);
	char ending[64] = "";

	if (!copies_have_digest(&rewritings))
		return cache_path(cache, key, "data");
	text_append(ending, sizeof(ending), "%s.data", cache_hash(key->at, key->count).text);
	return path_for_source(cache, (const char *)key->at, ending);
}

bool copies_read_source(const char *path, char source[PATH_MAX])
{
	scoped_fd int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOATIME);
	off_t end = fd < 0 ? -1 : lseek(fd, -(off_t)sizeof(struct trailer), SEEK_END);
	struct trailer trailer;

	memset(source, 0, PATH_MAX);
	return end > 0 && read_fully(fd, &trailer, sizeof(trailer), (uint64_t)end) == 0 &&
	       pread(fd, source, PATH_MAX - 1, (off_t)trailer.size) > 0;
}

bool copies_source_is_unchanged(const struct scanner *scanner)
{
	const struct file *file = scanner->file;
	struct stat status;

	if (file->remote)
		return true;
	return !scanner->validators->is_too_fresh && fstat(scanner->fd, &status) == 0 &&
	       (uint64_t)status.st_size == file->identity.size &&
	       from_timespec(status.st_mtim) == file->identity.modified_ns &&
	       (file->on_fuse || from_timespec(status.st_ctim) == file->changed_ns);
}

int copies_go_by_version(struct scanner *scanner)
{
	struct file_version it = file_version_of(scanner->file);
	struct phrase name = phrase_of(DIGEST_PREFIX "at %lx:%lx:%lx:%lx", it.identity.size,
				       it.identity.modified_ns, it.identity.inode, it.changed_ns);

	return bytes_append(&scanner->validators->rewritings, name.text, strlen(name.text) + 1);
}

static int read_digest(struct scanner *scanner, struct phrase *digest)
{
	scoped_free uint8_t *buffer = malloc(BUFFER_SIZE);
	uint64_t size = scanner->file->identity.size;
	uint32_t castagnoli = 0;
	unsigned long ieee = 0;

	if (!buffer)
		return fail_no_memory();
	posix_fadvise(scanner->fd, 0, 0, POSIX_FADV_SEQUENTIAL);
	for (uint64_t at = 0; at < size; at += BUFFER_SIZE) {
		size_t length = MIN(BUFFER_SIZE, size - at);
		int err = read_fully(scanner->fd, buffer, length, at);

		if (err < 0)
			return fail_reading(err, at);
		castagnoli = crc32c(castagnoli, buffer, length);
		ieee = crc32_z(ieee, buffer, length);
		err = scanner_heartbeat(scanner);
		if (err < 0)
			return err;
	}
	snprintf(digest->text, sizeof(digest->text), DIGEST_PREFIX "%lu:%08x%08lx", size,
		 castagnoli, ieee);
	return 0;
}

/*
 * A cached index keeps the digest, but an index file cannot keep that of a file which has been
 * copied since. A symlink that is named for the version then does, so that the file is read once.
 */
int copies_digest_source(struct scanner *scanner, struct phrase *digest)
{
	struct file_version version = file_version_of(scanner->file);
	struct cache_path note;
	char ending[64] = "";
	int err;

	*digest = (struct phrase){ "" };
	if (scanner->file->remote) {
		*digest = phrase_of(DIGEST_PREFIX "at %lx:%lx", version.identity.size,
				    version.identity.inode);
		return 0;
	}
	if (!scanner->options->index || scanner->cache->is_distrusted)
		return read_digest(scanner, digest);
	text_append(ending, sizeof(ending), "%s.digest",
		    cache_hash(&version, sizeof(version)).text);
	note = path_for_source(scanner->cache, scanner->file->path, ending);
	if (readlink(note.text, digest->text, sizeof(digest->text) - 1) > 0 &&
	    copies_have_digest(&(byte_vec){ (uint8_t *)digest->text, 1 }))
		return 0;
	validators_settle(scanner->validators, &version);
	err = read_digest(scanner, digest);
	if (err == 0 && copies_source_is_unchanged(scanner) && symlink(digest->text, note.text) < 0)
		return 0; /* It only saves time. */
	return err;
}
