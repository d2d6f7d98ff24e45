#include <err.h>
#include <fcntl.h>

#include "base/cleanup.h"
#include "bench.h"
#include "format/recordio/recordio.h"
#include "order/permutation.h"

void records_create(struct records *records, const char *folder, uint64_t total_bytes)
{
	size_t payload_size = sizeof(struct image_header) + records->size;
	scoped_free uint64_t *payload = malloc(align_up(payload_size, 8));
	char index_path[PATH_MAX];
	scoped_stream FILE *index = NULL;
	scoped_stream FILE *data = NULL;
	uint64_t offset = 0;

	snprintf(records->path, sizeof(records->path), "%s/bench-%d-%zu.rec", folder, getpid(),
		 records->size);
	snprintf(index_path, sizeof(index_path), "%s/bench-%d-%zu.idx", folder, getpid(),
		 records->size);
	data = fopen(records->path, "wx");
	index = fopen(index_path, "wx");
	if (!payload || !data || !index)
		err(1, "%s", records->path);
	records->stride = RECORDIO_PART_HEADER + payload_size;
	records->count = total_bytes / records->stride;
	for (uint64_t record = 0; record < records->count; record++) {
		/* The mask keeps out the magic word, which would split the record. */
		for (size_t word = 0; word < divide_up(payload_size, 8); word++)
			payload[word] = key_derive(record, word) & 0x7fffffff7fffffff;
		memcpy(payload, &(struct image_header){ .id = record },
		       sizeof(struct image_header));
		fprintf(index, "%lu\t%lu\n", record, offset);
		recordio_write(data, (const uint8_t *)payload, payload_size, &offset);
	}
	if (fflush(index) != 0 || fflush(data) != 0 || ferror(data) || fsync(fileno(data)) < 0)
		err(1, "%s", records->path);
}

void records_remove(const struct records *records)
{
	char index_path[PATH_MAX];

	snprintf(index_path, sizeof(index_path), "%.*sidx", (int)strlen(records->path) - 3,
		 records->path);
	unlink(index_path);
	unlink(records->path);
}

void records_evict(const struct records *records)
{
	scoped_fd int fd = open(records->path, O_RDONLY | O_CLOEXEC);

	if (fd < 0 || posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED) != 0)
		err(1, "%s", records->path);
}

void records_cache(const struct records *records)
{
	scoped_fd int fd = open(records->path, O_RDONLY | O_CLOEXEC);
	scoped_free void *buffer = malloc(MIB);
	ssize_t got = -1;

	while (fd >= 0 && buffer && (got = read(fd, buffer, MIB)) > 0)
		;
	if (got < 0)
		err(1, "%s", records->path);
}
