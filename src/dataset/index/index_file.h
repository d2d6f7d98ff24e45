/*
 * What scanning a dataset found, as the cache keeps it and `ringfeed index` writes it. The layout
 * is in docs/formats.md.
 */
#pragma once

#include "cache/validators.h"
#include "format/format.h"

/* One source as an index has it. All of it lies in the mapping, and has no capacity. */
struct indexed {
	const struct stored_entry *stored;
	uint32_t version; /* of its file */
	const char *path;
	const char *part; /* or NULL */
	const char *format;
	struct validators validators;
	byte_vec fields, notes, lengths, chunks, groups;
	offset_vec offsets;
};

struct index_file {
	void *map;
	size_t size;
	bool is_on_heap;
	byte_vec options; /* each one's name and value, ending in NUL */
	VEC(struct indexed) entries;
};

/* One source, opened. */
struct entry {
	char *part; /* its source's */
	struct file file;
	struct shard shard;
	struct validators validators;
	struct index_file index; /* its own, from the cache */
	bool is_mapped;		 /* from a file that other processes can map too */
	bool is_open;
};

/* Maps and checks it. On failure it still needs closing. Messages don't name the file. */
int index_file_open(struct index_file *index, const char *path);
int index_file_load(struct index_file *index, int fd, bool maps);

/* A zeroed one is ignored. */
void index_file_close(struct index_file *index);

/* Fills in the first half of a zeroed shard, which then needs the index to stay open. */
int indexed_shard(const struct indexed *indexed, struct shard *shard);

/* The options that are set, of those that a scan depends on. */
int index_options(const struct rf_options *options, byte_vec *text);

/* Writes from the start of an empty file. `takes` may be NULL, for every entry. */
int index_file_write(int fd, const byte_vec *options, const struct entry *entries, size_t count,
		     bool (*takes)(const struct entry *entry));
