/* A data file, as it was when the dataset was opened. */
#pragma once

#include <sys/stat.h>

#include "base/vec.h"

struct file_identity {
	uint64_t size;
	uint64_t modified_ns;
	uint64_t inode; /* 0 on FUSE, where inode numbers come and go */
};

struct file {
	char *path;
	struct file_identity identity;
	uint64_t size;	 /* of the content, which for a stand-in isn't the file's */
	int stand_in_fd; /* holds the content in a readable form (unpacked, say), or -1 */
	bool on_fuse;
};

typedef VEC(struct file) file_vec;

uint64_t files_size(const file_vec *files);

/* Opens a regular file and records what it is. Returns a descriptor for the caller to close. */
int file_open(struct file *file, const char *path);
void file_free(struct file *file);

/* From now on the content is read from `fd`, which the file then owns. */
void file_set_stand_in(struct file *file, int fd, uint64_t size);

/* Another descriptor for the content. Sets no message; -ESTALE if the file has changed. */
int file_reopen(const struct file *file, int flags);

/* Fails with -ESTALE, saying how, if the file has changed. With `fd` -1 it looks at the path. */
int file_verify(const struct file *file, int fd);
int file_identity_verify(const char *path, const struct file_identity *then,
			 const struct file_identity *now);

/* Reads exactly `length` bytes. Sets no message; -ENODATA if the file ends first. */
int read_fully(int fd, void *to, size_t length, uint64_t offset);
