/*
 * Content that is stored in chunks, each of which can be decoded by itself and may hold many
 * records. A file's `chunks` is a header, the chunks, one more for where the last ends, and notes.
 */
#pragma once

#include "io/file.h"

/* A shuffled record costs a whole chunk's decoding. */
#define CHUNK_MAX (8 * MIB)

/* Index files hold these two. */
struct chunks_header {
	char format[16]; /* whose load_chunk() decodes them */
	uint64_t count;
};

struct chunk {
	uint64_t start;	  /* in the content */
	uint64_t offset;  /* in the file */
	uint64_t note_at; /* of what else the format needs to decode it */
};

struct chunk_list {
	VEC(struct chunk) chunks;
	byte_vec notes;
};

/* Begins a chunk, in place of the last if that is empty. The final call only ends the last. */
int chunk_list_add(struct chunk_list *list, uint64_t start, uint64_t offset, const void *note,
		   size_t note_size);
void chunk_list_free(struct chunk_list *list);
int chunk_list_store(const struct chunk_list *list, const char *format, byte_vec *stored);

/* Checks what was stored, takes it, and makes the file's content that of the chunks. */
int file_set_chunks(struct file *file, byte_vec stored, chunk_loader *load);

/* The chunks that were decoded last. A zeroed one is empty. */
struct chunk_cache {
	VEC(struct loaded_chunk) loaded;
	uint64_t most_bytes; /* but the latest is always kept */
	uint64_t bytes, uses;
	byte_vec stored;
};

struct loaded_chunk {
	const struct chunk *chunk;
	uint8_t *content;
	uint64_t size, used;
};

void chunk_cache_free(struct chunk_cache *cache);

/* Reads bytes of the file as it is stored. */
struct chunk_source {
	int (*read)(void *context, uint8_t *to, uint64_t length, uint64_t offset);
	void *context;
};

/* The range lies within the content. */
int chunks_read(struct chunk_cache *cache, const struct file *file, struct chunk_source source,
		uint8_t *to, uint64_t length, uint64_t start);

/* Changes a range of the content to that of the file which holds it. */
void chunks_locate(const struct file *file, uint64_t *start, uint64_t *end);
