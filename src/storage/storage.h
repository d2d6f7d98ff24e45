/* A store brings bytes of the files that it holds into memory. */
#pragma once

#include "storage/chunks.h"
#include "storage/remote.h"

/* Where a record's bytes are. */
struct extent {
	uint32_t file;
	const char *name; /* if `file` is a folder: the file in it, which was listed with `size` */
	uint64_t offset, size;
};

/* One process's way to all of a dataset's files. One thread at a time uses it. */
struct storage {
	const file_vec *files;
	struct reader *reader;
	struct progress *progress;
	struct chunk_cache chunks;
	struct read_list chunk_reads;
	struct remote_ranges *remote; /* NULL if all files are local */
};

struct storage_ops {
	bool (*holds)(const struct file *file);

	/* Adds to a list that is this store's alone. NULL if its extents are plain ranges. */
	int (*queue)(struct read_list *list, const struct extent *extent, struct read read);

	/* The list has at least one read, and its memory stays in use until wait() returns. */
	void (*submit)(struct storage *storage, struct read_list *list);

	/* Success means that every byte arrived, from files that haven't changed. */
	int (*wait)(struct storage *storage, struct read_list *list);

	/* Has a range brought nearer, without waiting for it. May be NULL. */
	void (*prefetch)(struct storage *storage, uint32_t file, uint64_t start, uint64_t end);

	/* The size that a named extent has now. Sets no message. NULL if it cannot grow. */
	int (*stat)(const struct storage *storage, const struct extent *extent, uint64_t *size);
};

extern const struct storage_ops storage_object, storage_named_object, storage_chunked,
	storage_folder, storage_file;

#define STORES 5

/* The first that holds a file reads it. */
extern const struct storage_ops *const stores[STORES];

/* Its place in that table. */
unsigned store_of(const struct file *file);

/* On failure it still needs closing, which a zeroed one allows. */
int storage_open(struct storage *storage, const file_vec *files, const struct read_plan *plan,
		 struct progress *progress);
void storage_close(struct storage *storage);

/* One batch's reads, from whichever stores. A zeroed one is empty. */
struct fetch {
	struct read_list lists[STORES];
};

void fetch_clear(struct fetch *fetch, struct arena *scratch);

/* `read` has all but its source and length. */
static inline __attribute__((always_inline)) int fetch_queue(struct fetch *fetch, unsigned store,
							     const struct extent *extent,
							     struct read *read)
{
	read->file = extent->file;
	read->offset = extent->offset;
	if (stores[store]->queue)
		return stores[store]->queue(&fetch->lists[store], extent, *read);
	return read_list_add(&fetch->lists[store], read, extent->size);
}

void fetch_submit(struct fetch *fetch, struct storage *storage);

/* No read is in flight afterwards, even if it fails. */
int fetch_wait(struct fetch *fetch, struct storage *storage);
void fetch_free(struct fetch *fetch);

/* For stores whose files an engine reads as they are. */
void storage_submit_to_engine(struct storage *storage, struct read_list *list);
int storage_wait_for_engine(struct storage *storage, struct read_list *list);
