#include "format/scanner.h"

#include <fcntl.h>

#include "base/cleanup.h"
#include "base/host.h"
#include "base/memfd.h"
#include "base/text.h"

#define LEAST_REACH 512
#define MOST_REACH (256 * KIB)

/* Reading through a gap this small is cheaper than another system call or seek. */
#define SMALL_GAP (16 * KIB)

struct scanner scanner_make(const struct opener *opener, struct file *file, int fd)
{
	/* The scanner decides how far to read, and the kernel can't guess better. */
	posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
	return (struct scanner){ .opener = opener, .file = file, .fd = fd, .reach = LEAST_REACH };
}

void scanner_free(struct scanner *scanner)
{
	close_fd(&scanner->fd);
	vec_free(&scanner->window);
}

static int refill(struct scanner *scanner, uint64_t offset, size_t length)
{
	const struct file *file = scanner->file;
	uint64_t window_end = scanner->window_start + scanner->window.count;
	bool walking = scanner->window.count && offset >= scanner->window_start &&
		       offset <= window_end + SMALL_GAP;
	int fd = file->stand_in_fd >= 0 ? file->stand_in_fd : scanner->fd;
	size_t reach = walking ? MIN(scanner->reach * 4, MOST_REACH) : LEAST_REACH;
	size_t size = MIN(MAX(length, reach), file->size - offset);
	int err = vec_reserve(&scanner->window, MAX(size, 1));

	if (err < 0)
		return err;
	if ((reach == MOST_REACH) != (scanner->reach == MOST_REACH))
		posix_fadvise(fd, 0, 0,
			      reach == MOST_REACH ? POSIX_FADV_SEQUENTIAL : POSIX_FADV_RANDOM);
	scanner->reach = reach;
	scanner->window.count = 0;
	opener_beat(scanner->opener, file->path);
	err = read_fully(fd, scanner->window.at, size, offset);
	if (err == -ENODATA)
		return fail(ESTALE, "truncated while it was being opened");
	if (err < 0)
		return fail(-err, "cannot read at offset %lu: %s", offset, strerror(-err));
	scanner->window_start = offset;
	scanner->window.count = size;
	return 0;
}

int scanner_peek(struct scanner *scanner, uint64_t offset, size_t length, const uint8_t **bytes)
{
	if (!range_fits(offset, length, scanner->file->size))
		return fail(EBADMSG,
			    "truncated: it has %lu bytes, but %zu are needed at offset %lu",
			    scanner->file->size, length, offset);
	if (!scanner->window.count || offset < scanner->window_start ||
	    !range_fits(offset - scanner->window_start, length, scanner->window.count)) {
		int err = refill(scanner, offset, length);

		if (err < 0)
			return err;
	}
	*bytes = scanner->window.at + (offset - scanner->window_start);
	return 0;
}

int stand_in_make(uint64_t size, const char *why)
{
	struct host host;
	uint64_t room;

	host_init(&host, "/proc");
	room = host_memory(&host).room;
	if (size > room / 2)
		return fail(ENOMEM, "%s takes %s of memory, over half of the %s that is free", why,
			    size_phrase(size).text, size_phrase(room).text);
	return memfd_make("ringfeed-data", size);
}

void scanner_set_stand_in(struct scanner *scanner, int fd, uint64_t size)
{
	file_set_stand_in(scanner->file, fd, size);
	scanner->window.count = 0;
}
