#include "dataset/index/handoff.h"

#include <fcntl.h>

#include "base/cleanup.h"
#include "base/os/memfd.h"
#include "format/cached_copy.h"

void handoff_free(struct handoff *handoff)
{
	vec_each (fd, &handoff->fds)
		close(*fd);
	vec_free(&handoff->fds);
	vec_free(&handoff->sources);
}

static bool has_unnamed_copy(const struct entry *entry)
{
	return entry->shard.file == SHARED_COPY ||
	       (entry->file.copy_fd >= 0 && !entry->file.copy_path);
}

/* A folder may have changed by the time that a worker is replaced, and its cached index with it. */
static bool is_handed(const struct entry *entry)
{
	return !entry->is_mapped || has_unnamed_copy(entry) || shard_lists_files(&entry->shard);
}

/* Takes `fd`, which may be an error. */
static int add_fd(struct handoff *handoff, int fd, uint32_t *number)
{
	*number = (uint32_t)handoff->fds.count;
	if (fd < 0)
		return fail_errno("cannot share the dataset with the workers");
	if (vec_push(&handoff->fds, fd) == 0)
		return 0;
	close(fd);
	return -ENOMEM;
}

int handoff_make(struct handoff *handoff, const struct entry *entries, size_t count, int shared_fd)
{
	uint32_t shared;
	int err = add_fd(handoff, memfd_make("ringfeed-index", 0), &shared);

	if (err == 0 && shared_fd >= 0)
		err = add_fd(handoff, fcntl(shared_fd, F_DUPFD_CLOEXEC, 0), &shared);
	for (const struct entry *entry = entries; err == 0 && entry < entries + count; entry++) {
		struct handed_source source = { (uint64_t)(entry - entries), NO_HANDED_FILE,
						entry->shard.file == SHARED_COPY, entry->shard.base,
						entry->file.size };

		if (source.is_shared)
			source.file = shared;
		else if (has_unnamed_copy(entry))
			err = add_fd(handoff, fcntl(entry->file.copy_fd, F_DUPFD_CLOEXEC, 0),
				     &source.file);
		if (err == 0 && is_handed(entry))
			err = vec_push(&handoff->sources, source);
	}
	if (err == 0 && (err = index_file_write(handoff->fds.at[0], &(byte_vec){ 0 }, entries,
						count, is_handed)) < 0)
		return fail_within(err, "cannot share the index with the workers");
	return err;
}

static int compare_positions(const void *position, const void *source)
{
	uint64_t a = *(const size_t *)position,
		 b = ((const struct handed_source *)source)->position;

	return (a > b) - (a < b);
}

const struct handed_source *handoff_find(const struct handoff *handoff, size_t position)
{
	return handoff && handoff->sources.count
		       ? bsearch(&position, handoff->sources.at, handoff->sources.count,
				 sizeof(struct handed_source), compare_positions)
		       : NULL;
}
