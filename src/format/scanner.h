/* A window on a file that is being opened, for reading headers and walking records. */
#pragma once

#include "base/log.h"
#include "io/file.h"

/* Who is opening a dataset. */
struct opener {
	const struct rf_options *options;
	struct logger log;
	/* Called before touching `path`, and as that goes on. May be NULL. */
	void (*working_on)(void *context, const char *path);
	void *context;
};

static inline void opener_beat(const struct opener *opener, const char *path)
{
	if (opener->working_on)
		opener->working_on(opener->context, path);
}

struct scanner {
	const struct opener *opener;
	struct file *file;
	int fd;
	byte_vec window;
	uint64_t window_start;
	size_t reach; /* how much the next refill reads */
};

/* Takes `fd`, which file_open() gave for `file`. */
struct scanner scanner_make(const struct opener *opener, struct file *file, int fd);
void scanner_free(struct scanner *scanner);

/* Points at `length` bytes of the content, until the next call. Fails past the end. */
int scanner_peek(struct scanner *scanner, uint64_t offset, size_t length, const uint8_t **bytes);

/* Makes a memfd that could become a stand-in, after checking that memory has room for it. */
int stand_in_make(uint64_t size, const char *why);

/* Replaces the content with the first `size` bytes of `fd`, which it takes. */
void scanner_set_stand_in(struct scanner *scanner, int fd, uint64_t size);
