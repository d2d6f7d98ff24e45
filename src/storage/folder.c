#include "storage/folder.h"

#include <liburing.h>

#include "base/cleanup.h"
#include "io/listing.h"
#include "storage/storage.h"

#define OPEN_FLAGS (O_RDONLY | O_CLOEXEC | O_NOCTTY)

enum stage {
	BEGINNING,
	OPENING,
	READING,
	CLOSING,
};

static bool has_ended(const struct read *read, uint32_t done, ssize_t last)
{
	return !last || done + 1 >= read->length;
}

static int note_result(struct read *read, int result)
{
	read->got = result;
	return result < 0 && !sample_file_is_missing(result) ? result : 0;
}

static int read_blocking(struct read *read, int folder)
{
	scoped_fd int fd = openat(folder, read->name, OPEN_FLAGS);
	uint32_t done = 0;
	ssize_t got;

	if (fd < 0)
		return note_result(read, negative_errno());
	do {
		got = pread(fd, read->to + done, read->length - done, done);
		if (got < 0 && errno != EINTR)
			return note_result(read, negative_errno());
		done += (uint32_t)MAX(got, 0);
	} while (got < 0 || !has_ended(read, done, got));
	return note_result(read, (int)done);
}

static int queue_stage(struct transfer *transfer, struct io_uring *ring, enum stage stage)
{
	struct io_uring_sqe *sqe = io_uring_get_sqe(ring);
	const struct read *read = transfer->read;

	transfer->stage = stage;
	if (stage == OPENING)
		io_uring_prep_openat(sqe, transfer->fd, read->name, OPEN_FLAGS, 0);
	else if (stage == READING)
		io_uring_prep_read(sqe, transfer->fd, read->to + transfer->done,
				   read->length - transfer->done, transfer->done);
	else
		io_uring_prep_close(sqe, transfer->fd);
	io_uring_sqe_set_data(sqe, transfer);
	return 1;
}

static int advance(struct transfer *transfer, struct io_uring *ring, int result)
{
	struct read *read = transfer->read;

	if (transfer->stage == BEGINNING)
		return queue_stage(transfer, ring, OPENING);
	if (transfer->stage == CLOSING)
		return note_result(read, read->got);
	if (result == -EINTR)
		return queue_stage(transfer, ring, transfer->stage);
	if (transfer->stage == OPENING) {
		transfer->fd = result;
		return result < 0 ? note_result(read, result)
				  : queue_stage(transfer, ring, READING);
	}
	transfer->done += (uint32_t)MAX(result, 0);
	read->got = result < 0 ? result : (int32_t)transfer->done;
	return queue_stage(transfer, ring,
			   result < 0 || has_ended(read, transfer->done, result) ? CLOSING
										 : READING);
}

static bool holds(const struct file *file)
{
	return file->is_folder;
}

static int queue(struct read_list *list, const struct extent *extent, struct read read)
{
	static const struct read_method whole_files = { read_blocking, advance };

	list->method = &whole_files;
	read.name = extent->name;
	read.length = (uint32_t)extent->size + 1;
	return extent->name ? read_list_push(list, &read) : 0;
}

static int stat_file(const struct storage *storage, const struct extent *extent, uint64_t *size)
{
	const char *folder = *extent->name == '/' ? "" : storage->files->at[extent->file].path;
	struct stat status;

	if (stat(path_join(folder, extent->name).text, &status) < 0)
		return negative_errno();
	*size = (uint64_t)status.st_size;
	return 0;
}

const struct storage_ops storage_folder = { holds, queue, storage_submit_to_engine,
					    storage_wait_for_engine, .stat = stat_file };
