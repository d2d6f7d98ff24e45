/*
 * A sparse file in the cache, with the same room for each sample's hints (see codec/codec.h). Any
 * number of processes share it without locks, since whoever reads hints checks them.
 */
#pragma once

#include "dataset/dataset.h"

#define MAX_HINTS (64 * KIB)

/* Starts as { dataset }. Nothing is made until a sample's hints are read. Threads may share it. */
struct hint_file {
	struct dataset *dataset;
	_Atomic int state;
	int fd, read_flags;
	size_t room;
};

void hint_file_close(struct hint_file *file);

/* Starts to bring a sample's hints into memory. */
void hint_file_prefetch(struct hint_file *file, uint64_t sample);

/* Returns the sample's room, which it has filled in `to`, or 0 if that can't be had at once. */
size_t hint_file_read(struct hint_file *file, uint64_t sample, uint8_t to[MAX_HINTS]);

/* Follows a read that succeeded. */
void hint_file_write(const struct hint_file *file, uint64_t sample, const void *data, size_t size);
