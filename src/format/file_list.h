/*
 * Shards in which each record is a file of its own. Their notes hold a header, 16 bytes for each
 * file, and then the names: the classes' first, and each file's followed by any numbers it has.
 */
#pragma once

#include "format/format.h"

/* A shard's variant. Index files hold these numbers. */
enum file_list_labels {
	LABELS_NONE,
	LABELS_CLASS,	/* `label` is one of the shard's classes */
	LABELS_WHOLE,	/* an int64 follows the name */
	LABELS_FLOATS,	/* `label` floats follow the name */
	LABELS_OBJECTS, /* `label` bytes follow it: see images/annotations.h */
};

struct file_list_header {
	uint64_t bytes;
	uint32_t classes;
	uint16_t is_flat; /* its classes are only the names of the folders that its files are in */
	uint16_t has_versions; /* its files are objects, and 8 bytes before each name say which */
};

struct sample_file {
	uint32_t size; /* when it was listed */
	uint32_t label;
	uint64_t name_at;
};

struct file_list_builder {
	struct file_list_header header;
	VEC(struct sample_file) files;
	byte_vec names;
};

void file_list_builder_free(struct file_list_builder *builder);

/* Classes come before any file. */
int file_list_add_class(struct file_list_builder *builder, const char *name);
int file_list_add_file(struct file_list_builder *builder, const char *name, uint32_t label);

/* Finds the files' sizes, counting their names from `root`, and adds a field named for their kind.
 */
int file_list_finish(struct file_list_builder *builder, struct scanner *scanner, const char *root,
		     struct shard *shard);

/* The same for files in classes, which also have a `label`. */
int file_list_finish_classes(struct file_list_builder *builder, struct scanner *scanner,
			     const char *root, struct shard *shard);

/* What names count from: a list's `root` option, or else the source's folder. */
int file_list_root(const struct file *source, const struct format_ops *format,
		   const struct rf_options *options, char **root);

/* Notes from an index file are checked once, so that what follows needs no checks of its own. */
int file_list_check(const struct shard *shard);

/* Whether most of a few of its files are in this folder, at their sizes. */
bool file_list_seem_to_be_in(const struct shard *shard, int folder);

static inline const struct file_list_header *file_list_header(const struct shard *shard)
{
	return (const struct file_list_header *)shard->notes.at;
}

static inline const struct sample_file *sample_file(const struct shard *shard, uint64_t record)
{
	return (const struct sample_file *)(file_list_header(shard) + 1) + record;
}

static inline const char *file_list_names(const struct shard *shard)
{
	return (const char *)sample_file(shard, shard->count);
}

static inline size_t file_list_names_size(const struct shard *shard)
{
	return (size_t)((const char *)shard->notes.at + shard->notes.count -
			file_list_names(shard));
}

/* The names end in NUL, so a damaged position gives "". */
static inline const char *sample_file_name(const struct shard *shard, uint64_t record)
{
	return file_list_names(shard) +
	       MIN(sample_file(shard, record)->name_at, file_list_names_size(shard) - 1);
}

/* A file isn't read for its label, which is in the index. */
void file_list_locate(const struct shard *shard, uint64_t record, const struct field *const *wanted,
		      struct extent *extent);
int file_list_parse(const struct shard *shard, struct record record, struct sink *sink);
