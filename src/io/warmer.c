#include "io/warmer.h"

#include <fcntl.h>

/* The whole dataset is asked for within this fraction of an epoch. */
#define LEAD 16

/* The kernel cuts one request short at the device's read-ahead size, which is at least this. */
#define PIECE (128 * KIB)

void warmer_ask_for(struct warmer *warmer, uint32_t file, uint64_t start, uint64_t end)
{
	int fd = fd_cache_pin(warmer->fds, file);

	if (fd < 0)
		return;
	for (uint64_t at = start; at < end; at += PIECE) {
		posix_fadvise(fd, (off_t)at, (off_t)MIN(PIECE, end - at), POSIX_FADV_WILLNEED);
		progress_heartbeat(warmer->progress);
	}
	fd_cache_unpin(warmer->fds, file);
}

void warmer_step(struct warmer *warmer, uint64_t cursor, uint64_t count, uint64_t samples)
{
	uint64_t lap = divide_up(samples, LEAD);
	uint64_t each = divide_up(warmer->bytes, lap);
	uint64_t start = cursor * each;
	uint64_t length = MIN(MIN(count, lap) * each, warmer->quota);

	if (cursor >= lap)
		return;
	warmer->quota -= length;
	for (uint32_t file = 0; length && file < warmer->files->count; file++) {
		uint64_t size = file_stored_size(&warmer->files->at[file]);
		uint64_t here = start < size ? MIN(length, size - start) : 0;

		if (here)
			warmer_ask_for(warmer, file, start, start + here);
		length -= here;
		start -= MIN(start, size);
	}
}
