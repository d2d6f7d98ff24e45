/* A data file, as it was when the dataset was opened. */
#pragma once

#include <sys/stat.h>

#include "base/vec.h"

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
};

typedef VEC(struct file) file_vec;

/* Of what the engines read. */
static inline uint64_t file_stored_size(const struct file *file)
{
	return file->load_chunk ? file->identity.size : file->size;
}

uint64_t files_size(const file_vec *files);
uint64_t files_stored_size(const file_vec *files);

/* Opens a regular file and records what it is. Returns a descriptor for the caller to close. */
int file_open(struct file *file, const char *path);
int file_open_or_folder(struct file *file, const char *path);
void file_free(struct file *file);

struct file_identity file_identify(const struct stat *status, bool on_fuse);

/* From now on the content is read from `fd`, which the file then owns. `path` may be NULL. */
int file_set_copy(struct file *file, int fd, uint64_t size, const char *path);

static inline bool file_has_copy(const struct file *file)
{
	return file->copy_fd >= 0 || file->copy_path;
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
