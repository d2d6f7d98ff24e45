#include "dataset/sources/image_run.h"

#include "base/cleanup.h"
#include "dataset/index/index_file.h"
#include "format/file_kind.h"
#include "format/file_list.h"
#include "io/listing.h"

#define each_image(name, source) \
	for (const char *(name) = (const char *)(source)->images.at; \
	     (name) < (const char *)(source)->images.at + (source)->images.count; \
	     (name) += strlen(name) + 1)

/* Less the last slash. */
static size_t folder_length(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? (size_t)(slash - path) : 0;
}

static size_t root_length(const struct source *source)
{
	return source->path[1] ? strlen(source->path) : 0;
}

/* Moves the source's folder up to its first `length` bytes. */
static int raise_root(struct source *source, size_t length)
{
	scoped(bytes_free) byte_vec before = source->images;
	const char *dropped = source->path + length + 1;

	source->images = (byte_vec){ 0 };
	each_image (name, &(struct source){ .images = before })
		if (bytes_append(&source->images, dropped, strlen(dropped)) < 0 ||
		    bytes_append(&source->images, "/", 1) < 0 ||
		    bytes_append(&source->images, name, strlen(name) + 1) < 0)
			return -ENOMEM;
	source->path[MAX(length, 1)] = '\0';
	return 0;
}

static int append_image(struct source *source, const char *path)
{
	size_t length = root_length(source);
	int err = 0;

	while (length && (strncmp(source->path, path, length) != 0 || path[length] != '/'))
		length = (size_t)((char *)memrchr(source->path, '/', length) - source->path);
	if (length < root_length(source))
		err = raise_root(source, length);
	path += length + strspn(path + length, "/");
	return err < 0 ? err : bytes_append(&source->images, path, strlen(path) + 1);
}

/* An index file of version 1 may have an entry for each image. */
static bool are_indexed_apart(const source_vec *sources, const char *index)
{
	scoped(index_file_close) struct index_file file = { 0 };

	if (sources->count && has_sample_extension(sources->at[sources->count - 1].path))
		return true;
	if (index_file_open(&file, index) == 0)
		vec_each (entry, &file.entries)
			if (has_sample_extension(entry->path))
				return true;
	return false;
}

int image_run_add(source_vec *sources, const char *name, const char *path, bool may_continue,
		  const struct rf_options *options)
{
	const struct source *last = sources->count ? &sources->at[sources->count - 1] : NULL;
	int err = 0;

	if (!has_sample_extension(path) ||
	    (options->format && !same_text(options->format, "folder")))
		return 0;
	if (last && (url_root_length(last->path) != url_root_length(path) ||
		     strncmp(last->path, path, url_root_length(path)) != 0))
		may_continue = false;
	if (!may_continue || !last || !last->images.count ||
	    file_kind_of((const char *)last->images.at) != file_kind_of(path) ||
	    !same_text(last->name, name)) {
		scoped_free char *folder = strndup(path, MAX(folder_length(path), 1));

		if (path_stat(path, &(struct stat){ 0 }) < 0 || path_is_folder(path) ||
		    (options->index && !is_url(options->index) &&
		     are_indexed_apart(sources, options->index)))
			return 0;
		err = folder ? sources_add(sources, name, folder) : fail_no_memory();
	}
	if (err == 0)
		err = append_image(&sources->at[sources->count - 1], path);
	return err < 0 ? err : 1;
}

/* Neighbours are mostly in one folder, so this returns whether `name` is in another than `last`. */
static bool find_class(const char *root, const char *name, const char *last,
		       struct folder_name *class)
{
	size_t length = folder_length(name);
	char folder[2 * PATH_MAX];

	if (last && folder_length(last) == length && memcmp(last, name, length) == 0)
		return false;
	snprintf(folder, sizeof(folder), "%s/%.*s", root, (int)length, name);
	*class = folder_name(folder);
	return true;
}

int image_run_open(const struct source *source, struct scanner *scanner, struct shard *shard)
{
	scoped(file_list_builder_free) struct file_list_builder builder = { .header.is_flat =
										    true };
	scoped(strings_free) string_vec classes = { 0 };
	struct folder_name class;
	const char *last = NULL;
	uint32_t label = 0;
	int err = 0;

	each_image (name, source) {
		if (find_class(source->path, name, last, &class) &&
		    strings_add(&classes, "%s", class.text) < 0)
			return -ENOMEM;
		last = name;
	}
	strings_sort_unique(&classes);
	for (size_t i = 0; err == 0 && i < classes.count; i++)
		err = file_list_add_class(&builder, classes.at[i]);
	last = NULL;
	each_image (name, source) {
		if (find_class(source->path, name, last, &class))
			label = (uint32_t)strings_search(&classes, class.text);
		if (err < 0 || (err = file_list_add_file(&builder, name, label)) < 0)
			return err;
		last = name;
	}
	shard->format = &format_folder;
	return file_list_finish_classes(&builder, scanner, source->path, shard);
}

bool image_run_is(const struct source *source, const struct shard *shard)
{
	uint64_t record = 0;

	each_image (name, source)
		if (record == shard->count || !same_text(name, sample_file_name(shard, record++)))
			return false;
	return record == shard->count && file_list_header(shard)->is_flat;
}
