#include "io/stream.h"

#include "base/cleanup.h"
#include "io/file.h"

struct cookie {
	struct file file;
	uint64_t offset;
};

static ssize_t read_cookie(void *context, char *to, size_t size)
{
	struct cookie *cookie = context;
	int err;

	size = MIN(size, cookie->file.size - MIN(cookie->offset, cookie->file.size));
	if ((err = file_read(&cookie->file, -1, to, size, cookie->offset)) < 0) {
		errno = -err;
		return -1;
	}
	cookie->offset += size;
	return (ssize_t)size;
}

static int seek_cookie(void *context, off64_t *offset, int whence)
{
	struct cookie *cookie = context;

	*offset += (off64_t)(whence == SEEK_CUR	  ? cookie->offset
			     : whence == SEEK_END ? cookie->file.size
						  : 0);
	cookie->offset = (uint64_t)*offset;
	return 0;
}

static int close_cookie(void *cookie)
{
	file_free(&((struct cookie *)cookie)->file);
	free(cookie);
	return 0;
}

int stream_open(const char *path, FILE **stream)
{
	struct cookie *cookie = calloc(1, sizeof(*cookie));
	scoped_fd int fd = cookie ? file_open(&cookie->file, path) : fail_no_memory();

	*stream = NULL;
	if (fd >= 0 && cookie->file.remote) {
		cookie->file.reader->is_read_whole = true;
		*stream = fopencookie(
			cookie, "r",
			(cookie_io_functions_t){ read_cookie, NULL, seek_cookie, close_cookie });
		cookie = *stream ? NULL : cookie;
	} else if (fd >= 0 && (*stream = fdopen(fd, "r"))) {
		take_fd(&fd);
	}
	if (cookie)
		close_cookie(cookie);
	return *stream ? 0 : fd < 0 ? fd : fail_no_memory();
}
