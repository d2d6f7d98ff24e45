/* The benchmark's files. */
#include <err.h>
#include <fcntl.h>
#include <ftw.h>

#include "base/cleanup.h"
#include "bench.h"
#include "format/recordio/recordio.h"
#include "order/permutation.h"

static struct long_path folder;

static int remove_file(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	return remove(path);
}

static void remove_own_folder(void)
{
	nftw(folder.text, remove_file, 8, FTW_DEPTH | FTW_PHYS);
}

void empty_cache(void)
{
	nftw(own_path("ringfeed").text, remove_file, 8, FTW_DEPTH | FTW_PHYS);
}

void make_own_folder(const char *parent)
{
	must(make_absolute(path_join(parent, "bench-XXXXXX").text, folder.text));
	if (!mkdtemp(folder.text) || setenv("XDG_CACHE_HOME", folder.text, true) < 0)
		err(1, "%s", folder.text);
	atexit(remove_own_folder);
}

struct long_path own_path(const char *name)
{
	return path_join(folder.text, name);
}

void records_create(struct records *records, uint64_t total_bytes)
{
	size_t payload_size = sizeof(struct image_header) + records->size;
	scoped_free uint64_t *payload = malloc(align_up(payload_size, 8));
	scoped_stream FILE *index = fopen(own_path("equal.idx").text, "w");
	scoped_stream FILE *data = NULL;
	uint64_t offset = 0;

	records->path = own_path("equal.rec");
	data = fopen(records->path.text, "wx");
	if (!payload || !data || !index)
		err(1, "%s", records->path.text);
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
		err(1, "%s", records->path.text);
}

void records_evict(const struct records *records)
{
	scoped_fd int fd = open(records->path.text, O_RDONLY | O_CLOEXEC);

	if (fd < 0 || posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED) != 0)
		err(1, "%s", records->path.text);
}

void records_cache(const struct records *records)
{
	scoped_fd int fd = open(records->path.text, O_RDONLY | O_CLOEXEC);
	scoped_free void *buffer = malloc(MIB);
	ssize_t got = -1;

	while (fd >= 0 && buffer && (got = read(fd, buffer, MIB)) > 0)
		;
	if (got < 0)
		err(1, "%s", records->path.text);
}
