#include "dataset/index/cached_index.h"

#include "base/cleanup.h"
#include "base/crc32c.h"
#include "cache/space.h"
#include "dataset/lengths.h"

/* A quarter of the mappings that a process may have by default. */
#define MAX_MAPPINGS 16384
#define SMALLEST_MAPPED (16 * KIB)

/* Nodes that share the cache may each have their own file at one path, so they differ in version.
 */
static struct cache_path path_of(const struct index_cache *indexes, const struct source *source,
				 const struct entry *entry)
{
	const char *name = lengths_wanted(indexes->options) ? source->name : "";
	uint32_t images = crc32c(0, source->images.at, source->images.count);
	scoped(bytes_free) byte_vec key = { 0 };
	char ending[32] = "";

	if (bytes_append(&key, indexes->stored_options->at, indexes->stored_options->count) < 0 ||
	    bytes_append(&key, source->path, strlen(source->path) + 1) < 0 ||
	    bytes_append(&key, &images, sizeof(images)) < 0 ||
	    bytes_append(&key, name, strlen(name)) < 0 ||
	    (source->kind && bytes_append(&key, &source->kind, sizeof(source->kind)) < 0) ||
	    (source->part && bytes_append(&key, source->part, strlen(source->part) + 1) < 0))
		return (struct cache_path){ "" };
	text_append(ending, sizeof(ending), "%s.index",
		    cache_hash(&entry->validators.version, sizeof(entry->validators.version)).text);
	return cache_path(indexes->cache, &key, ending);
}

static bool is_worth_mapping(struct index_cache *indexes, int fd)
{
	return lseek(fd, 0, SEEK_END) >= (off_t)SMALLEST_MAPPED &&
	       indexes->mappings++ < MAX_MAPPINGS;
}

bool cached_index_get(struct index_cache *indexes, const struct source *source, struct entry *entry)
{
	scoped_fd int fd = cache_get(path_of(indexes, source, entry).text);

	if (fd >= 0 && index_file_load(&entry->index, fd, is_worth_mapping(indexes, fd)) == 0 &&
	    entry->index.entries.count == 1 &&
	    same_bytes(&entry->index.options, indexes->stored_options))
		return true;
	index_file_close(&entry->index);
	return false;
}

static void move_into(struct entry *entry, struct index_file *index)
{
	struct shard *shard = &entry->shard;

	free(shard->offsets.capacity ? shard->offsets.at : NULL);
	free(shard->notes.capacity ? shard->notes.at : NULL);
	shard->offsets = index->entries.at->offsets;
	shard->notes = index->entries.at->notes;
	entry->index = *index;
	entry->is_mapped = true;
	*index = (struct index_file){ 0 };
}

int cached_index_put(struct index_cache *indexes, const struct source *source, struct entry *entry)
{
	scoped(cache_draft_close) struct cache_draft draft = { .fd = -1 };
	scoped(index_file_close) struct index_file written = { 0 };
	const struct shard *shard = &entry->shard;
	struct cache *cache = indexes->cache;
	struct cache_path path = path_of(indexes, source, entry);
	int err;

	if (entry->validators.is_too_fresh ||
	    !(indexes->takes_headers || entry->file.remote || shard->offsets.count ||
	      shard->notes.count || shard->format->columnar || shard->lengths.count ||
	      entry->validators.rewritings.count))
		return 0;
	if (!cache_draft_open(&draft, cache, path.text))
		return *cache->folder ? fail_errno("%s", cache->folder)
				      : fail(ENOENT, "HOME isn't set");
	err = index_file_write(draft.fd, indexes->stored_options, entry, 1, NULL);
	if (err < 0)
		return fail_within(err, "%s", cache->folder);
	if (!cache_reserve(&draft, (uint64_t)lseek(draft.fd, 0, SEEK_END), CLAIM_FOR_INDEX))
		return fail(ENOSPC, "%s is full at its cache_size of %s", cache->folder,
			    size_phrase(cache->limit).text);
	if (!cache_put(&draft, path.text, true))
		return fail_errno("%s", path.text);
	if (is_worth_mapping(indexes, draft.fd) && index_file_load(&written, draft.fd, true) == 0)
		move_into(entry, &written);
	return 0;
}
