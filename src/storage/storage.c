#include "storage/storage.h"

/* Of chunks that a process keeps. A shuffle by blocks comes back to all those of its window. */
#define MIN_DECODED (32 * MIB)
#define MAX_DECODED (256 * MIB)

const struct storage_ops *const stores[STORES] = { &storage_object, &storage_named_object,
						   &storage_chunked, &storage_folder,
						   &storage_file };

unsigned store_of(const struct file *file)
{
	unsigned store = 0;

	while (store < STORES - 1 && !stores[store]->holds(file))
		store++;
	return store;
}

int storage_open(struct storage *storage, const file_vec *files, const struct read_plan *plan,
		 struct progress *progress)
{
	*storage = (struct storage){ files, .progress = progress,
				     .chunks.most_bytes = CLAMP(plan->window_bytes, MIN_DECODED,
								MAX_DECODED) };
	vec_each (file, files)
		if (file->remote && !storage->remote &&
		    remote_ranges_open(file->remote, plan, progress, &storage->remote) < 0)
			return -ENOMEM;
	return reader_open(files, plan, progress, &storage->reader);
}

void storage_close(struct storage *storage)
{
	reader_close(storage->reader);
	remote_ranges_close(storage->remote);
	chunk_cache_free(&storage->chunks);
	vec_free(&storage->chunk_reads.reads);
	*storage = (struct storage){ 0 };
}

void fetch_clear(struct fetch *fetch, struct arena *scratch)
{
	for (size_t i = 0; i < STORES; i++) {
		fetch->lists[i].reads.count = 0;
		fetch->lists[i].scratch = scratch;
		fetch->lists[i].widening = (struct widening){ 0 };
	}
}

void fetch_submit(struct fetch *fetch, struct storage *storage)
{
	for (size_t i = 0; i < STORES; i++)
		if (fetch->lists[i].reads.count)
			stores[i]->submit(storage, &fetch->lists[i]);
}

int fetch_wait(struct fetch *fetch, struct storage *storage)
{
	int err = 0;

	for (size_t i = 0; i < STORES; i++)
		if (fetch->lists[i].reads.count)
			err = stores[i]->wait(storage, &fetch->lists[i]) ?: err;
	return err;
}

void fetch_free(struct fetch *fetch)
{
	for (size_t i = 0; i < STORES; i++)
		vec_free(&fetch->lists[i].reads);
}

void storage_submit_to_engine(struct storage *storage, struct read_list *list)
{
	reader_submit(storage->reader, list);
}

int storage_wait_for_engine(struct storage *storage, struct read_list *list)
{
	return reader_wait(storage->reader, list);
}
