#include "storage/chunks.h"

#include "base/cleanup.h"

#define MAX_LOADED 4096

int chunk_list_add(struct chunk_list *list, uint64_t start, uint64_t offset, const void *note,
		   size_t note_size)
{
	if (list->chunks.count && list->chunks.at[list->chunks.count - 1].start == start)
		list->notes.count = list->chunks.at[--list->chunks.count].note_at;
	if (vec_push(&list->chunks, (struct chunk){ start, offset, list->notes.count }) < 0)
		return -ENOMEM;
	return bytes_append(&list->notes, note, note_size);
}

void chunk_list_free(struct chunk_list *list)
{
	vec_free(&list->chunks);
	vec_free(&list->notes);
}

int chunk_list_store(const struct chunk_list *list, const char *format, byte_vec *stored)
{
	struct chunks_header header = { .count = list->chunks.count - 1 };

	snprintf(header.format, sizeof(header.format), "%s", format);
	return bytes_append(stored, &header, sizeof(header))
		       ?: bytes_append(stored, list->chunks.at,
				       list->chunks.count * sizeof(struct chunk))
		       ?: bytes_append(stored, list->notes.at, list->notes.count);
}

static const struct chunks_header *header_of(const struct file *file)
{
	return (const struct chunks_header *)file->chunks.at;
}

static const struct chunk *chunks_of(const struct file *file)
{
	return (const struct chunk *)(header_of(file) + 1);
}

static bool are_sound(const struct file *file)
{
	size_t room = file->chunks.count - sizeof(struct chunks_header);
	const struct chunk *chunk = chunks_of(file), *end;

	if (file->chunks.count < sizeof(struct chunks_header) ||
	    header_of(file)->count >= room / sizeof(*chunk) || chunk->start)
		return false;
	for (end = chunk + header_of(file)->count; chunk < end; chunk++)
		if (chunk[1].start <= chunk->start || chunk[1].start - chunk->start > CHUNK_MAX ||
		    chunk[1].offset < chunk->offset || chunk[1].note_at < chunk->note_at)
			return false;
	return end->offset <= file->identity.size &&
	       end->note_at <= room - (header_of(file)->count + 1) * sizeof(*chunk);
}

int file_set_chunks(struct file *file, byte_vec stored, chunk_loader *load)
{
	file->chunks = stored;
	if (!load || !are_sound(file))
		return fail(EBADMSG, "its index is damaged");
	file->load_chunk = load;
	file->size = chunks_of(file)[header_of(file)->count].start;
	return 0;
}

static const struct chunk *find_chunk(const struct file *file, uint64_t start)
{
	const struct chunk *low = chunks_of(file);

	for (size_t count = header_of(file)->count; count > 1; count -= count / 2)
		low += low[count / 2].start <= start ? count / 2 : 0;
	return low;
}

void chunks_locate(const struct file *file, uint64_t *start, uint64_t *end)
{
	*end = *start < *end ? find_chunk(file, *end - 1)[1].offset : 0;
	*start = find_chunk(file, *start)->offset;
}

void chunk_cache_free(struct chunk_cache *cache)
{
	vec_each (loaded, &cache->loaded)
		free(loaded->content);
	vec_free(&cache->loaded);
	vec_free(&cache->stored);
	cache->bytes = 0;
}

static void drop_oldest(struct chunk_cache *cache)
{
	struct loaded_chunk *oldest = cache->loaded.at;

	vec_each (loaded, &cache->loaded)
		oldest = loaded->used < oldest->used ? loaded : oldest;
	cache->bytes -= oldest->size;
	free(oldest->content);
	*oldest = cache->loaded.at[--cache->loaded.count];
}

static int load(struct chunk_cache *cache, const struct file *file, struct chunk_source source,
		const struct chunk *chunk)
{
	const uint8_t *notes = (const uint8_t *)(chunks_of(file) + header_of(file)->count + 1);
	uint64_t size = chunk[1].start - chunk->start, stored = chunk[1].offset - chunk->offset;
	scoped_free uint8_t *content = NULL;
	int err;

	while (cache->loaded.count == MAX_LOADED ||
	       (cache->loaded.count && cache->bytes + size > cache->most_bytes))
		drop_oldest(cache);
	content = malloc(size);
	if (!content || vec_resize(&cache->stored, stored) < 0 ||
	    vec_reserve(&cache->loaded, cache->loaded.count + 1) < 0)
		return fail_no_memory();
	err = source.read(source.context, cache->stored.at, stored, chunk->offset);
	if (err < 0)
		return err;
	if (!file->load_chunk(&(struct stored_chunk){ cache->stored.at, stored,
						      notes + chunk->note_at,
						      chunk[1].note_at - chunk->note_at },
			      content, size))
		return fail(ESTALE, "%s: at offset %lu it no longer unpacks as it did when indexed",
			    file->path, chunk->offset);
	cache->bytes += size;
	cache->loaded.at[cache->loaded.count++] = (struct loaded_chunk){ chunk, take(content),
									 size };
	return 0;
}

static struct loaded_chunk *find_loaded(const struct chunk_cache *cache, const struct chunk *chunk)
{
	vec_each (loaded, &cache->loaded)
		if (loaded->chunk == chunk)
			return loaded;
	return NULL;
}

int chunks_read(struct chunk_cache *cache, const struct file *file, struct chunk_source source,
		uint8_t *to, uint64_t length, uint64_t start)
{
	uint64_t end = start + length;

	for (const struct chunk *chunk = find_chunk(file, start); start < end; chunk++) {
		struct loaded_chunk *loaded = find_loaded(cache, chunk);
		int err = loaded ? 0 : load(cache, file, source, chunk);

		if (err < 0)
			return err;
		loaded = loaded ?: &cache->loaded.at[cache->loaded.count - 1];
		loaded->used = ++cache->uses;
		to = mempcpy(to, loaded->content + (start - chunk->start),
			     MIN(end, chunk[1].start) - start);
		start = chunk[1].start;
	}
	return 0;
}
