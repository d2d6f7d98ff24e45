#include "format/images/folder.h"

#include "base/cleanup.h"
#include "format/file_list.h"
#include "format/images/image_folder.h"
#include "io/listing.h"

/* A lone image, sound or video is read as a folder of one. */
static bool folder_probe(const struct probe_data *probe)
{
	return probe->size && sample_kind_of(strrchr(probe->path, '/') + 1) != FILE_OTHER;
}

/* Naming the class after the folder lets a glob over class folders label them apart. */
static int add_flat_class(struct file_list_builder *builder, const char *root)
{
	builder->header.is_flat = true;
	return file_list_add_class(builder, folder_name(root).text);
}

static int add_listing(struct file_list_builder *builder, struct scanner *scanner, const char *root)
{
	scoped(image_folder_free) struct image_folder listing = { 0 };
	int err = image_folder_walk(&listing, root, scanner->kind, scanner_depend_on, scanner);

	if (err == 0 && listing.left_out && !scanner->options->format)
		return fail(EINVAL,
			    "it has %s files, and others such as %s, which would be left out; give "
			    "a file list, or set format=folder if that is meant",
			    file_kind_name(scanner->kind), listing.left_out);
	if (err == 0 && scanner->kind == FILE_IMAGE &&
	    listing.other_media >= MAX(listing.paths.count, 1))
		scanner_warn(scanner,
			     "only its images are read, and not its %zu audio or video files; the "
			     "options audio and video take those",
			     listing.other_media);
	if (err == 0 && !listing.classes.count)
		err = add_flat_class(builder, root);
	for (size_t i = 0; err == 0 && i < listing.classes.count; i++)
		err = file_list_add_class(builder, listing.classes.at[i]);
	for (size_t i = 0; err == 0 && i < listing.paths.count; i++)
		err = file_list_add_file(builder, listing.paths.at[i], listing.labels.at[i]);
	return err;
}

static int index_folder(struct scanner *scanner, struct shard *shard)
{
	scoped(file_list_builder_free) struct file_list_builder builder = { 0 };
	const struct file *source = scanner->file;
	scoped_free char *root = NULL;
	int err = file_list_root(source, &format_folder, scanner->options, &root);

	if (err == 0 && source->is_folder)
		err = add_listing(&builder, scanner, root);
	else if (err == 0 && (err = add_flat_class(&builder, root)) == 0)
		err = file_list_add_file(&builder, strrchr(source->path, '/') + 1, 0);
	return err < 0 ? err : file_list_finish_classes(&builder, scanner, root, shard);
}

static bool lies_in_litter(const char *path)
{
	for (size_t length; *path; path += length + (path[length] == '/'))
		if (is_litter(path, length = strcspn(path, "/")))
			return true;
	return false;
}

static int heartbeat(void *scanner, const char *path)
{
	return scanner_heartbeat(scanner);
}

int folder_is_covered(struct scanner *scanner, const struct shard *shard)
{
	scoped(image_folder_free) struct image_folder listing = { 0 };
	int err = image_folder_walk(&listing, scanner->file->path, scanner->kind, heartbeat,
				    scanner);
	size_t found = 0;

	for (uint64_t i = 0; err == 0 && i < shard->count; i++) {
		const char *name = sample_file_name(shard, i);

		if (lies_in_litter(name))
			return false;
		found += found < listing.paths.count && same_text(name, listing.paths.at[found]);
	}
	return err < 0 ? err : found == listing.paths.count;
}

const struct format_ops format_folder = { "folder",	    folder_probe,
					  index_folder,	    file_list_parse,
					  file_list_locate, .has_file_per_sample = true };
