/* The stores for URLs. Named extents, which are sample files and rows, have a list of their own. */
#include "storage/storage.h"

static bool holds_ranges(const struct file *file)
{
	return file_is_fetched(file) && !file->is_folder && file->content != ITEM_ROWS;
}

/* Reads aren't joined, since neighbours may lie in different ranges. */
static int queue_range(struct read_list *list, const struct extent *extent, struct read read)
{
	for (uint64_t left = extent->size; left; left -= read.length) {
		read.length = (uint32_t)MIN(left, GIB);
		if (read_list_push(list, &read) < 0)
			return -ENOMEM;
		read.offset += read.length;
		read.to += read.length;
	}
	return 0;
}

/* As with local sample files: see folder.h. */
static int queue_named(struct read_list *list, const struct extent *extent, struct read read)
{
	read.name = extent->name;
	read.length = (uint32_t)extent->size + 1;
	return extent->name ? read_list_push(list, &read) : 0;
}

/* The ranges are already on their way, and asking for them now would only hold them for longer. */
static void submit(struct storage *storage, struct read_list *list)
{
}

static int wait_for(struct storage *storage, struct read_list *list)
{
	return remote_ranges_read(storage->remote, storage->files, list);
}

const struct storage_ops storage_object = { holds_ranges, queue_range, submit, wait_for };
const struct storage_ops storage_named_object = { file_is_fetched, queue_named, submit, wait_for };
