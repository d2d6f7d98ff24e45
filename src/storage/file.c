/* Ranges of a local file, or of its cached copy. */
#include "storage/storage.h"

static bool holds(const struct file *file)
{
	return !file->is_folder;
}

static void prefetch(struct storage *storage, uint32_t file, uint64_t start, uint64_t end)
{
	reader_ask_for(storage->reader, file, start, end);
}

const struct storage_ops storage_file = { holds, NULL, storage_submit_to_engine,
					  storage_wait_for_engine, prefetch };
