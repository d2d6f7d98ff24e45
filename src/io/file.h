/* A data file, as it was when the dataset was opened. */
#pragma once

#include <sys/stat.h>

#include "remote/reader.h"

struct file_identity {
	uint64_t size;
	uint64_t modified_ns;
	uint64_t inode; /* 0 on FUSE, where inode numbers come and go */
};

struct stored_chunk {
	const uint8_t *data;
	size_t size;
	const uint8_t *note;
	size_t note_size;
};

/* Decodes exactly `size` bytes. False if it cannot. */
typedef bool chunk_loader(const struct stored_chunk *chunk, uint8_t *to, size_t size);

/* Index files hold this. Only a leaf behind a URL has more than the first two. */
struct row_group {
	uint64_t first_row, rows;
	uint64_t offset, size; /* of its pages */
	uint64_t decoded_size; /* roughly */
	uint8_t recipe[RECIPE_SIZE];
};

/* What is fetched together. It holds its samples' records whole, up to the next range's first. */
struct file_range {
	uint64_t first_sample;
	uint64_t offset, size;
	const struct row_group *group; /* or NULL */
};

struct file {
	char *path;
	struct file_identity identity;
	uint64_t size;	 /* of the content, which for a cached copy isn't the file's */
	int copy_fd;	 /* holds the content in a readable form (unpacked, say), or -1 */
	char *copy_path; /* where the cache has the same, or NULL */
	struct file_identity copy_identity;
	byte_vec chunks;	  /* in place of a copy: see storage/chunks.h */
	chunk_loader *load_chunk; /* NULL without them */
	uint64_t changed_ns;	  /* any write moves it, and no program can set it back */
	uint32_t fingerprint;	  /* which whoever opens it fills in */
	bool on_fuse;
	bool is_partly_wanted; /* so it isn't read ahead as a whole */
	bool is_folder; /* of sample files, which may come and go, so it has no content to check */

	/* For a URL, whose version is both its inode and its time. */
	struct remote *remote;
	enum item_kind content; /* what the fetcher makes of it */
	struct remote_reader *reader;
	VEC(struct file_range) ranges;
};

typedef VEC(struct file) file_vec;

/* Of what the engines read. */
static inline uint64_t file_stored_size(const struct file *file)
{
	return file->load_chunk ? file->identity.size : file->size;
}

uint64_t files_size(const file_vec *files);
uint64_t files_stored_size(const file_vec *files);

/*
 * Opens a regular file and records what it is. Returns a descriptor for the caller to close. That
 * of a URL is of an empty file, and only file_read() gives its bytes.
 */
int file_open(struct file *file, const char *path);
int file_open_or_folder(struct file *file, const char *path);
void file_free(struct file *file);

/* For a URL whose identity is known, so that it needn't be looked up. */
int file_open_known(struct file *file, const char *url, struct file_identity identity);

/* Reads exactly `length` bytes as they are stored, or of a URL's `content`. */
int file_read(const struct file *file, int fd, void *to, size_t length, uint64_t offset);

/* Lets go of what was fetched for those reads. */
void file_end_reading(const struct file *file);

/* From now on a URL's content is what it unpacks to. Unless `size` is given, that is fetched. */
int file_use_unpacked(struct file *file, uint64_t size);

/* The last that begins at or before the sample. */
const struct file_range *file_range_of(const struct file *file, uint64_t sample);
struct remote_item file_range_item(const struct file *file, const struct file_range *range);
struct remote_item row_group_item(const struct file *file, const struct row_group *group);

/* Of what the fetcher makes of it. */
static inline uint64_t file_range_size(const struct file_range *range)
{
	return range->group ? range->group->decoded_size : range->size;
}

struct file_identity file_identify(const struct stat *status, bool on_fuse);

/* From now on the content is read from `fd`, which the file then owns. `path` may be NULL. */
int file_set_copy(struct file *file, int fd, uint64_t size, const char *path);

static inline bool file_has_copy(const struct file *file)
{
	return file->copy_fd >= 0 || file->copy_path;
}

static inline bool file_is_fetched(const struct file *file)
{
	return file->remote && !file_has_copy(file);
}

/* Another descriptor for the content. Sets no message; -ESTALE if the file has changed. */
int file_reopen(const struct file *file, int flags);

/*
 * Fails with -ESTALE, saying how, if the file has changed. With `fd` -1 it looks at the path.
 * `seen_ns` starts as 0, and keeps the last change time at which the fingerprint was the same.
 */
int file_verify(const struct file *file, int fd, uint64_t *seen_ns);
int file_identity_verify(const char *path, const struct file_identity *then,
			 const struct file_identity *now);

/* A checksum of some of its bytes, which survives a copy. */
int fingerprint_take(const struct file *file, int fd, uint32_t *fingerprint);

/* Reads exactly `length` bytes. Sets no message; -ENODATA if the file ends first. */
int read_fully(int fd, void *to, size_t length, uint64_t offset);

/* Gives read_fully()'s failure the message that it needs while a file is being opened. */
int fail_reading(int err, uint64_t offset);
