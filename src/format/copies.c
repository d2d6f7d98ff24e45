#include "format/copies.h"

#include <fcntl.h>
#include <sys/utsname.h>
#include <zlib.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/crc32c.h"
#include "io/listing.h"

#define DIGEST_PREFIX "from content "
#define BUFFER_SIZE (256 * KIB)

/* A name is a hash of the source's path, one of its digest, and one of the whole key. */
#define HASH_LENGTH 16

static struct phrase hash_of(const void *data, size_t size)
{
	struct phrase hash;

	snprintf(hash.text, sizeof(hash.text), "%08x%08lx", crc32c(0, data, size),
		 crc32_z(0, data, size));
	return hash;
}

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
	text_append(ending, sizeof(ending), "%s.%s.data",
		    hash_of(rewritings.at, strlen((const char *)rewritings.at)).text,
		    hash_of(key->at, key->count).text);
	return path_for_source(cache, (const char *)key->at, ending);
}

size_t copies_trailer_size(const byte_vec *key)
{
	byte_vec rewritings = rewritings_in(key);

	return sizeof(struct trailer) + (copies_have_digest(&rewritings) ? sizeof(uint32_t) : 0);
}

uint32_t copies_maker(const char *source)
{
	struct utsname host = { 0 };

	uname(&host);
	return crc32c(cache_folder_mark(source), host.nodename, strlen(host.nodename));
}

bool copies_source_is_unchanged(const struct scanner *scanner)
{
	const struct file *file = scanner->file;
	struct stat status;

	return !scanner->validators->is_too_fresh && fstat(scanner->fd, &status) == 0 &&
	       (uint64_t)status.st_size == file->identity.size &&
	       from_timespec(status.st_mtim) == file->identity.modified_ns &&
	       (file->on_fuse || from_timespec(status.st_ctim) == file->changed_ns);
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
	scanner->validators->was_digested = true;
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
	if (!scanner->options->index || scanner->cache->is_distrusted)
		return read_digest(scanner, digest);
	text_append(ending, sizeof(ending), "%s.digest", hash_of(&version, sizeof(version)).text);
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

/* Each is how the names of a source's copies begin, and then its path. */
int copies_note_in_use(string_vec *in_use, const char *source, const byte_vec *rewritings)
{
	if (!copies_have_digest(rewritings))
		return 0;
	return strings_add(in_use, "%s.%s%s", hash_of(source, strlen(source)).text,
			   hash_of(rewritings->at, strlen((const char *)rewritings->at)).text,
			   source);
}

static int compare_sources(const void *name, const void *noted)
{
	return strncmp(name, *(char *const *)noted, HASH_LENGTH);
}

static bool was_made_here(const char *path, const struct stat *status, const char *source)
{
	scoped_fd int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
	uint64_t from_end = sizeof(struct trailer) + sizeof(uint32_t);
	uint32_t maker;

	return fd >= 0 && (uint64_t)status->st_size >= from_end &&
	       read_fully(fd, &maker, sizeof(maker), (uint64_t)status->st_size - from_end) == 0 &&
	       maker == copies_maker(source);
}

void copies_prune(const struct cache *cache, string_vec *in_use)
{
	scoped(strings_free) string_vec names = { 0 };
	const size_t start = 2 * HASH_LENGTH + 1;

	if (!in_use->count || folder_list(cache->folder, &names) < 0)
		return;
	strings_sort(in_use);
	vec_each (name, &names) {
		char **noted = (char **)bsearch(*name, (void *)in_use->at, in_use->count,
						sizeof(char *), compare_sources);
		char path[PATH_MAX + NAME_MAX];
		struct stat status;

		snprintf(path, sizeof(path), "%s/%s", cache->folder, *name);
		if (!noted || strncmp(*name, *noted, start) == 0 || lstat(path, &status) < 0)
			continue;
		if (text_ends_with(*name, ".digest") && cache_is_old(status.st_ctime))
			unlink(path);
		else if (text_ends_with(*name, ".data") &&
			 (cache_is_old(status.st_ctime) ||
			  was_made_here(path, &status, *noted + start)))
			cache_remove_if_unused(path);
	}
}
