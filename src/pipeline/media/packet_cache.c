/* A file holds a checksum of the packets, and then the packets. */
#include "pipeline/media/packet_cache.h"

#include "base/cleanup.h"
#include "base/crc32c.h"
#include "base/os/memfd.h"
#include "cache/space.h"

/* In the key. Another layout of the file, or of a packet, takes the next. */
#define VERSION 1

static struct cache_path path_of(const struct cache *cache, const struct media_file *video)
{
	const uint64_t numbers[] = { VERSION, video->start };
	const struct file *file = video->file;
	scoped(bytes_free) byte_vec key = { 0 };
	struct phrase ending = phrase_of("%s.packets",
					 cache_hash(&file->identity, sizeof(file->identity)).text);

	if (bytes_append(&key, numbers, sizeof(numbers)) < 0 ||
	    bytes_append(&key, file->path, strlen(file->path)) < 0)
		return (struct cache_path){ "" };
	return cache_path(cache, &key, ending.text);
}

static size_t size_of(const struct frame_table *table)
{
	return table->packets.count * sizeof(struct packet_entry);
}

static uint32_t checksum_of(const struct media_file *video, const struct frame_table *table)
{
	return crc32c((uint32_t)video->input.size, table->packets.at, size_of(table));
}

bool packet_cache_get(const struct cache *cache, const struct media_file *video,
		      struct frame_table *table)
{
	scoped_fd int fd = cache_get(path_of(cache, video).text);
	uint64_t count = fd < 0 ? 0
				: (uint64_t)lseek(fd, 0, SEEK_END) / sizeof(struct packet_entry);
	uint32_t checksum;

	if (fd >= 0 && count <= MAX_FRAMES && vec_resize(&table->packets, count) == 0 &&
	    read_fully(fd, &checksum, sizeof(checksum), 0) == 0 &&
	    read_fully(fd, table->packets.at, size_of(table), sizeof(checksum)) == 0 &&
	    checksum == checksum_of(video, table))
		return true;
	vec_free(&table->packets);
	return false;
}

void packet_cache_put(struct cache *cache, const struct media_file *video,
		      const struct frame_table *table)
{
	scoped(cache_draft_close) struct cache_draft draft = { .fd = -1 };
	struct cache_path path = path_of(cache, video);
	uint32_t checksum = checksum_of(video, table);
	uint64_t size = sizeof(checksum) + size_of(table);

	if (size <= memfd_size_limit() && cache_draft_open(&draft, cache, path.text) &&
	    cache_reserve(&draft, size, CLAIM_FOR_INDEX) &&
	    write_fully(draft.fd, &checksum, sizeof(checksum)) == 0 &&
	    write_fully(draft.fd, table->packets.at, size_of(table)) == 0)
		cache_put(&draft, path.text, true);
}
