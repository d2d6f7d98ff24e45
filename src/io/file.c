#include "io/file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/crc32c.h"
#include "base/os/memfd.h"
#include "io/listing.h"

#ifndef FUSE_SUPER_MAGIC
#define FUSE_SUPER_MAGIC 0x65735546
#endif

#define PIECES_AHEAD 8

#define FINGERPRINTED (16 * KIB)
#define FINGERPRINTED_WHOLE (256 * KIB)

struct file_identity file_identify(const struct stat *status, bool on_fuse)
{
	return (struct file_identity){
		.size = (uint64_t)status->st_size,
		.modified_ns = from_timespec(status->st_mtim),
		.inode = on_fuse ? 0 : status->st_ino,
	};
}

/* Without O_NONBLOCK a FIFO would hang here; left on, it makes io_uring return EAGAIN. */
static int open_without_waiting(const char *path, int flags, struct stat *status)
{
	scoped_fd int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK | flags);

	if (fd < 0 || fstat(fd, status) < 0 || fcntl(fd, F_SETFL, flags) < 0)
		return negative_errno();
	return take_fd(&fd);
}

uint64_t files_size(const file_vec *files)
{
	uint64_t bytes = 0;

	vec_each (file, files)
		bytes += file->size;
	return bytes;
}

uint64_t files_stored_size(const file_vec *files)
{
	uint64_t bytes = 0;

	vec_each (file, files)
		bytes += file_stored_size(file);
	return bytes;
}

static struct remote_item whole_object(const struct file *file, enum item_kind kind)
{
	return (struct remote_item){ kind, file->identity.inode, file->identity.size, 0,
				     file->identity.size };
}

int file_open_known(struct file *file, const char *url, struct file_identity identity)
{
	scoped_fd int fd = memfd_make("ringfeed-url", 0);

	*file = (struct file){ .identity = identity, identity.size, .copy_fd = -1 };
	if (fd < 0)
		return fd;
	file->remote = remote_scope()->remote;
	file->path = strdup(url);
	file->reader = calloc(1, sizeof(*file->reader));
	if (!file->path || !file->reader) {
		file_free(file);
		return fail_no_memory();
	}
	*file->reader = (struct remote_reader){
		{ file->remote }, file->path, whole_object(file, ITEM_RANGE), PIECES_AHEAD
	};
	return take_fd(&fd);
}

static int open_url(struct file *file, const char *url, bool may_be_folder)
{
	struct stat status;
	int fd;

	*file = (struct file){ .copy_fd = -1 };
	if (path_stat(url, &status) < 0)
		return negative_errno();
	if (S_ISDIR(status.st_mode) && !may_be_folder)
		return fail(EINVAL, "%s: not a regular file, so it cannot be read at random", url);
	fd = file_open_known(file, url, file_identify(&status, false));
	file->is_folder = S_ISDIR(status.st_mode);
	return fd;
}

static int open_and_identify(struct file *file, const char *path, bool may_be_folder)
{
	struct statfs filesystem;
	struct stat status;
	scoped_fd int fd = -1;

	if (is_url(path))
		return open_url(file, path, may_be_folder);
	fd = open_without_waiting(path, 0, &status);
	*file = (struct file){ .copy_fd = -1 };
	if (fd < 0)
		return fail(-fd, "%s: %s", path, strerror(-fd));
	file->is_folder = may_be_folder && S_ISDIR(status.st_mode);
	if (!S_ISREG(status.st_mode) && !file->is_folder)
		return fail(EINVAL, "%s: not a regular file, so it cannot be read at random", path);
	file->path = strdup(path);
	if (!file->path)
		return fail_no_memory();
	file->on_fuse = fstatfs(fd, &filesystem) == 0 && filesystem.f_type == FUSE_SUPER_MAGIC;
	file->identity = file_identify(&status, file->on_fuse);
	file->size = file->is_folder ? 0 : file->identity.size;
	file->changed_ns = from_timespec(status.st_ctim);
	return take_fd(&fd);
}

int file_open(struct file *file, const char *path)
{
	return open_and_identify(file, path, false);
}

int file_open_or_folder(struct file *file, const char *path)
{
	return open_and_identify(file, path, true);
}

static void forget_content(struct file *file)
{
	free(take(file->copy_path));
	close_fd(&file->copy_fd);
	if (file->chunks.capacity)
		vec_free(&file->chunks);
	file->chunks = (byte_vec){ 0 };
	file->load_chunk = NULL;
	file->content = ITEM_RANGE;
	if (file->reader)
		file->reader->object.kind = ITEM_RANGE;
}

void file_free(struct file *file)
{
	file_end_reading(file);
	free(take(file->reader));
	free(take(file->path));
	vec_free(&file->ranges);
	forget_content(file);
}

int file_read(const struct file *file, int fd, void *to, size_t length, uint64_t offset)
{
	int err = file->remote ? remote_read(file->reader, to, length, offset)
			       : read_fully(fd, to, length, offset);

	return err == -ENODATA || (err < 0 && !file->remote) ? fail_reading(err, offset) : err;
}

void file_end_reading(const struct file *file)
{
	if (file->reader)
		remote_reader_free(file->reader);
}

int file_use_unpacked(struct file *file, uint64_t size)
{
	const struct remote_piece *piece;
	int err;

	file->reader->object.kind = file->content = ITEM_UNPACKED;
	file->size = size;
	if (size || (err = remote_reader_get(file->reader, &file->reader->object,
					     file->identity.size, &piece)) < 0)
		return size ? 0 : err;
	file->size = piece->size;
	return 0;
}

const struct file_range *file_range_of(const struct file *file, uint64_t sample)
{
	const struct file_range *low = file->ranges.at;

	for (size_t count = file->ranges.count; count > 1; count -= count / 2)
		low += low[count / 2].first_sample <= sample ? count / 2 : 0;
	return low;
}

struct remote_item row_group_item(const struct file *file, const struct row_group *group)
{
	struct remote_item item = whole_object(file, ITEM_ROWS);

	item.offset = group->offset;
	item.size = group->size;
	memcpy(item.recipe, group->recipe, sizeof(item.recipe));
	return item;
}

struct remote_item file_range_item(const struct file *file, const struct file_range *range)
{
	struct remote_item item = whole_object(file, file->content);

	if (file->content != ITEM_RANGE)
		return range->group ? row_group_item(file, range->group) : item;
	item.offset = range->offset;
	item.size = range->size;
	return item;
}

int file_set_copy(struct file *file, int fd, uint64_t size, const char *path)
{
	struct stat status;

	forget_content(file);
	file->copy_fd = fd;
	file->size = size;
	if (!path || fstat(fd, &status) < 0)
		return 0;
	/* Another process may put the same content there again, under another inode. */
	file->copy_identity = file_identify(&status, true);
	file->copy_path = strdup(path);
	return file->copy_path ? 0 : fail_no_memory();
}

static bool is_same_copy(const struct file *file, const struct stat *status)
{
	struct file_identity now = file_identify(status, true);

	return memcmp(&now, &file->copy_identity, sizeof(now)) == 0;
}

int file_reopen(const struct file *file, int flags)
{
	struct file_identity now;
	struct stat status;
	scoped_fd int fd = -1;

	if (file->copy_fd >= 0) {
		fd = fcntl(file->copy_fd, F_DUPFD_CLOEXEC, 0);
		return fd < 0 ? negative_errno() : take_fd(&fd);
	}
	if (file->copy_path) {
		fd = open_without_waiting(file->copy_path, 0, &status);
		return fd < 0 || is_same_copy(file, &status) ? take_fd(&fd) : -ESTALE;
	}
	if (file->remote)
		return memfd_make("ringfeed-url", 0);
	fd = open_without_waiting(file->path, file->is_folder ? 0 : flags, &status);
	if (fd < 0 || file->is_folder)
		return take_fd(&fd);
	now = file_identify(&status, file->on_fuse);
	return memcmp(&now, &file->identity, sizeof(now)) == 0 ? take_fd(&fd) : -ESTALE;
}

int file_identity_verify(const char *path, const struct file_identity *then,
			 const struct file_identity *now)
{
	if (now->inode != then->inode)
		return fail(ESTALE, "%s was replaced while it was being read", path);
	if (now->size < then->size)
		return fail(ESTALE,
			    "%s was truncated from %lu to %lu bytes while it was being read", path,
			    then->size, now->size);
	if (now->size != then->size || now->modified_ns != then->modified_ns)
		return fail(ESTALE, "%s was modified while it was being read", path);
	return 0;
}

/* An unlinked file may have been replaced, which only the path can tell. */
static int verify_identity(const struct file *file, int fd, struct stat *status)
{
	struct file_identity now;

	if ((fd < 0 || fstat(fd, status) < 0 || status->st_nlink == 0) &&
	    stat(file->path, status) < 0) {
		if (errno == ENOENT)
			return fail(ESTALE, "%s was removed while it was being read", file->path);
		return fail(errno == ESTALE ? EIO : errno, "%s: %s", file->path, strerror(errno));
	}
	now = file_identify(status, file->on_fuse);
	return file->is_folder ? 0 : file_identity_verify(file->path, &file->identity, &now);
}

static uint64_t piece_start(uint64_t size, uint64_t piece, uint64_t pieces)
{
	return piece ? (size - FINGERPRINTED) * piece / (pieces - 1) : 0;
}

/* A small file is taken whole. Of a larger one, pieces are taken from end to end. */
int fingerprint_take(const struct file *file, int fd, uint32_t *fingerprint)
{
	uint64_t size = file->is_folder ? 0 : file->identity.size;
	uint64_t pieces = size <= FINGERPRINTED_WHOLE ? divide_up(size, FINGERPRINTED) : 3;
	uint8_t piece[FINGERPRINTED];

	*fingerprint = 0;
	for (uint64_t i = 0; file->remote && i < pieces; i++)
		remote_read_ahead(file->reader, FINGERPRINTED, piece_start(size, i, pieces));
	for (uint64_t i = 0; i < pieces; i++) {
		int err = file_read(file, fd, piece, MIN(size, FINGERPRINTED),
				    piece_start(size, i, pieces));

		if (err < 0)
			return err;
		*fingerprint = crc32c(*fingerprint, piece, MIN(size, FINGERPRINTED));
	}
	return 0;
}

/* The change time has moved, as it does for a rewrite, but also for a chmod or a backup's link. */
static int verify_content(const struct file *file, uint64_t changed_ns, uint64_t *seen_ns)
{
	scoped_fd int fd = file_reopen(file, 0);
	uint32_t fingerprint;
	struct stat status;

	/* It is tried again after the next read. */
	if (fd < 0 || fingerprint_take(file, fd, &fingerprint) < 0)
		return verify_identity(file, -1, &status);
	if (fingerprint != file->fingerprint)
		return fail(ESTALE,
			    "%s was rewritten while it was being read, keeping its size and "
			    "modification time",
			    file->path);
	*seen_ns = changed_ns;
	return 0;
}

int file_verify(const struct file *file, int fd, uint64_t *seen_ns)
{
	struct stat status;
	int err;

	if (file->copy_fd >= 0 || (file->is_folder && fd >= 0))
		return 0;
	if (file->copy_path) {
		if (fd >= 0 || (stat(file->copy_path, &status) == 0 && is_same_copy(file, &status)))
			return 0;
		return fail(ESTALE,
			    "%s: its unpacked copy, %s, left the cache while it was being read",
			    file->path, file->copy_path);
	}
	err = verify_identity(file, fd, &status);
	/* FUSE daemons make up change times. */
	if (err < 0 || file->is_folder || file->on_fuse ||
	    from_timespec(status.st_ctim) == (*seen_ns ? *seen_ns : file->changed_ns))
		return err;
	return verify_content(file, from_timespec(status.st_ctim), seen_ns);
}

int read_fully(int fd, void *to, size_t length, uint64_t offset)
{
	for (size_t done = 0; done < length;) {
		ssize_t got = pread(fd, (char *)to + done, length - done, (off_t)(offset + done));

		if (got == 0)
			return -ENODATA;
		if (got < 0 && errno != EINTR)
			return negative_errno();
		done += (size_t)MAX(got, 0);
	}
	return 0;
}

int fail_reading(int err, uint64_t offset)
{
	if (err == -ENODATA)
		return fail(ESTALE, "truncated while it was being opened");
	return fail(-err, "cannot read at offset %lu: %s", offset, strerror(-err));
}
