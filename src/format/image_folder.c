#include "format/image_folder.h"

#include <limits.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "format/listing.h"

/* The folders that the walk is inside, to notice a symlink that leads back to one. */
struct ancestor {
	const struct ancestor *parent;
	dev_t device;
	ino_t inode;
};

static bool is_image_name(const char *name)
{
	static const char *const extensions[] = { ".jpg", ".jpeg", ".png",  ".ppm", ".bmp",
						  ".pgm", ".tif",  ".tiff", ".webp" };

	/* macOS leaves ._name.jpg beside each file, holding its attributes. */
	for (size_t i = 0; i < ARRAY_SIZE(extensions); i++)
		if (text_ends_with(name, extensions[i]))
			return strncmp(name, "._", 2) != 0;
	return false;
}

static bool enter(struct ancestor *here, const char *path)
{
	struct stat status;

	if (stat(path, &status) < 0 || !S_ISDIR(status.st_mode))
		return false;
	here->device = status.st_dev;
	here->inode = status.st_ino;
	for (const struct ancestor *above = here->parent; above; above = above->parent)
		if (above->device == here->device && above->inode == here->inode)
			return false;
	return true;
}

static int walk(const char *root, const char *folder, const struct ancestor *parent,
		string_vec *paths)
{
	scoped(strings_free) string_vec names = { 0 };
	scoped_free char *full = NULL;
	int err = asprintf(&full, "%s/%s", root, folder) < 0 ? fail_no_memory()
							     : folder_list(full, &names);

	for (size_t i = 0; err == 0 && i < names.count; i++) {
		struct ancestor here = { parent };
		char path[PATH_MAX];

		if (snprintf(path, sizeof(path), "%s/%s", full, names.at[i]) >= (int)sizeof(path))
			return fail(ENAMETOOLONG, "%s: a path below it is too long", full);
		if (enter(&here, path))
			err = walk(root, path + strlen(root) + 1, &here, paths);
		else if (is_image_name(names.at[i]) && !here.inode)
			err = strings_add(paths, "%s", path + strlen(root) + 1);
	}
	return err;
}

/* By folder first, then by name, which isn't the order of the whole paths. */
static int compare_paths(const void *a, const void *b)
{
	const char *left = *(char *const *)a;
	const char *right = *(char *const *)b;
	size_t left_folder = (size_t)(strrchr(left, '/') - left);
	size_t right_folder = (size_t)(strrchr(right, '/') - right);
	int order = memcmp(left, right, MIN(left_folder, right_folder));

	if (order || left_folder != right_folder)
		return order ? order : (left_folder > right_folder) - (left_folder < right_folder);
	return strcmp(left, right);
}

static int add_class(struct image_folder *listing, const char *folder, const char *name,
		     const struct ancestor *here)
{
	size_t first = listing->paths.count;
	int err = walk(folder, name, here, &listing->paths);

	if (err < 0)
		return err;
	if (listing->paths.count == first)
		return fail(ENOENT, "%s/%s: the class has no images", folder, name);
	qsort((void *)(listing->paths.at + first), listing->paths.count - first, sizeof(char *),
	      compare_paths);
	while (listing->labels.count < listing->paths.count)
		if (vec_push(&listing->labels, (uint32_t)listing->classes.count) < 0)
			return -ENOMEM;
	return strings_add(&listing->classes, "%s", name);
}

int image_folder_list(struct image_folder *listing, const char *folder)
{
	scoped(strings_free) string_vec names = { 0 };
	struct ancestor root = { 0 };
	int err = folder_list(folder, &names);

	*listing = (struct image_folder){ 0 };
	enter(&root, folder);
	for (size_t i = 0; err == 0 && i < names.count; i++) {
		struct ancestor here = { &root };
		char path[2 * PATH_MAX];

		snprintf(path, sizeof(path), "%s/%s", folder, names.at[i]);
		/* If it was a class, leaving it out would change every later label. */
		if (access(path, F_OK) < 0 && errno != ELOOP)
			return fail_errno("%s", path);
		if (enter(&here, path))
			err = add_class(listing, folder, names.at[i], &here);
	}
	if (err < 0 || listing->classes.count)
		return err;

	/* With no subfolders, the images are all of one class. */
	vec_each (name, &names)
		if (is_image_name(*name) && (strings_add(&listing->paths, "%s", *name) < 0 ||
					     vec_push(&listing->labels, 0) < 0))
			return -ENOMEM;
	return listing->paths.count
		       ? 0
		       : fail(ENOENT, "%s: the folder has no images, nor subfolders of them",
			      folder);
}

void image_folder_free(struct image_folder *listing)
{
	strings_free(&listing->classes);
	strings_free(&listing->paths);
	vec_free(&listing->labels);
}
