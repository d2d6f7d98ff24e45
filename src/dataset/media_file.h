/* A sample's file, or a part of a data file, of which a decoder reads only what it needs. */
#pragma once

#include "codec/media/input.h"
#include "format/format.h"

/* It mustn't be moved. On failure it still needs closing, which a zeroed one allows. */
struct media_file {
	struct media_input input;
	const struct file *file; /* or NULL, if the bytes are in memory */
	struct file own;
	uint64_t start;
	int fd;
};

/* Of a shard that lists files, counting from `root`. -EBADMSG if it isn't there. */
int media_file_open_sample(struct media_file *it, const char *root, const struct shard *shard,
			   uint64_t record);
int media_file_open_part(struct media_file *it, const struct file *file, uint64_t start,
			 uint64_t size);
void media_file_close(struct media_file *it);

/* Makes `input` point at a copy of all of it. */
int media_file_load(struct media_file *it, byte_vec *buffer);
