/* Ranges of content that is decoded from a local file's chunks as they are wanted. */
#include "storage/storage.h"

struct turn {
	struct storage *storage;
	const struct read *read;
};

static bool holds(const struct file *file)
{
	return file->load_chunk;
}

static void prefetch(struct storage *storage, uint32_t file, uint64_t start, uint64_t end)
{
	chunks_locate(&storage->files->at[file], &start, &end);
	reader_ask_for(storage->reader, file, start, end);
}

static int compare_reads(const void *left, const void *right)
{
	const struct read *a = left, *b = right;

	if (a->file != b->file)
		return a->file < b->file ? -1 : 1;
	return (a->offset > b->offset) - (a->offset < b->offset);
}

/* In order, a batch decodes no chunk twice. */
static void submit(struct storage *storage, struct read_list *list)
{
	qsort(list->reads.at, list->reads.count, sizeof(struct read), compare_reads);
	vec_each (read, &list->reads)
		prefetch(storage, read->file, read->offset, read->offset + read->length);
}

static int read_stored(void *context, uint8_t *to, uint64_t length, uint64_t offset)
{
	const struct turn *turn = context;
	struct read_list *list = &turn->storage->chunk_reads;
	struct read read = {
		.offset = offset, .to = to, .sample = turn->read->sample, .file = turn->read->file
	};

	list->reads.count = 0;
	if (read_list_add(list, &read, length) < 0)
		return -ENOMEM;
	reader_submit(turn->storage->reader, list);
	return reader_wait(turn->storage->reader, list);
}

static int wait_for(struct storage *storage, struct read_list *list)
{
	vec_each (read, &list->reads) {
		struct turn turn = { storage, read };
		int err;

		progress_at(storage->progress, read->sample, read->file);
		err = chunks_read(&storage->chunks, &storage->files->at[read->file],
				  (struct chunk_source){ read_stored, &turn }, read->to,
				  read->length, read->offset);
		if (err < 0)
			return err;
	}
	return 0;
}

const struct storage_ops storage_chunked = { holds, NULL, submit, wait_for, prefetch };
