#include "format/images/image_folder.h"

#include <limits.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "io/listing.h"
#include "remote/namespace.h"

/* The folders that the walk is inside, to notice a symlink that leads back to one. */
struct ancestor {
	const struct ancestor *parent;
	dev_t device;
	ino_t inode;
};

struct walk {
	const char *root;
	enum file_kind kind; /* FILE_OTHER takes every file */
	string_vec *paths;
	size_t enough; /* paths to stop at, or 0 */
	folder_visitor *visit;
	void *context;
	struct image_folder *listing; /* for what is passed over; may be NULL */
};

static bool enter(struct ancestor *here, const char *path)
{
	struct stat status;

	if (path_stat(path, &status) < 0 || !S_ISDIR(status.st_mode))
		return false;
	if (is_url(path))
		return true;
	here->device = status.st_dev;
	here->inode = status.st_ino;
	for (const struct ancestor *above = here->parent; above; above = above->parent)
		if (above->device == here->device && above->inode == here->inode)
			return false;
	return true;
}

static bool is_loop(const char *path)
{
	return !is_url(path) && access(path, F_OK) < 0 && errno == ELOOP;
}

static int read_folder(const struct walk *walk, const char *path, string_vec *files,
		       string_vec *others)
{
	int err = walk->visit ? walk->visit(walk->context, path) : 0;

	if (err == 0 && (err = folder_list_apart(path, files, others)) == 0 && walk->visit &&
	    is_url(path))
		remote_list_ahead(path, others);
	return err;
}

static int add_file(const struct walk *walk, const char *name, const char *path)
{
	enum file_kind kind = sample_kind_of(name);
	bool would_decode = walk->kind == FILE_AUDIO
				    ? kind == FILE_VIDEO
				    : walk->kind == FILE_VIDEO && kind == FILE_IMAGE &&
					      same_text_in_any_case(strrchr(name, '.'), ".gif");

	if (walk->listing && kind != walk->kind && kind != FILE_IMAGE && kind != FILE_OTHER)
		walk->listing->other_media++;
	if (would_decode && walk->listing && !walk->listing->left_out)
		return (walk->listing->left_out = strdup(path)) ? 0 : fail_no_memory();
	return kind == walk->kind || walk->kind == FILE_OTHER ? strings_add(walk->paths, "%s", path)
							      : 0;
}

static int walk_below(const struct walk *walk, const char *folder, const struct ancestor *parent)
{
	scoped(strings_free) string_vec files = { 0 };
	scoped(strings_free) string_vec others = { 0 };
	scoped_free char *full = strdup(path_join(walk->root, folder).text);
	int err = full ? read_folder(walk, full, &files, &others) : fail_no_memory();

	for (size_t i = 0; err == 0 && i < files.count + others.count; i++) {
		const char *name = i < files.count ? files.at[i] : others.at[i - files.count];
		struct ancestor here = { parent };
		char path[PATH_MAX], below[PATH_MAX];

		if (walk->enough && walk->paths->count >= walk->enough)
			break;
		if (is_litter(name, strlen(name)))
			continue;
		if (snprintf(path, sizeof(path), "%s/%s", full, name) >= (int)sizeof(path) ||
		    snprintf(below, sizeof(below), "%s/%s", folder, name) >= (int)sizeof(below))
			return fail(ENAMETOOLONG, "%s: a path below it is too long", full);
		if (i >= files.count && enter(&here, path))
			err = walk_below(walk, below, &here);
		else if (!here.inode && (i < files.count || !is_loop(path)))
			err = add_file(walk, name, below);
	}
	return err;
}

static int walk_until(const char *folder, enum file_kind kind, string_vec *paths, size_t enough)
{
	struct ancestor root = { 0 };

	return enter(&root, folder)
		       ? walk_below(&(struct walk){ folder, kind, paths, enough }, ".", &root)
		       : 0;
}

bool folder_has_kind(const char *folder, enum file_kind kind)
{
	scoped(strings_free) string_vec paths = { 0 };

	return walk_until(folder, kind, &paths, 1) == 0 && paths.count;
}

int folder_first_files(const char *folder, string_vec *paths, size_t enough)
{
	return walk_until(folder, FILE_OTHER, paths, enough);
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

static int find_classes(const struct walk *walk, string_vec *classes, string_vec *files)
{
	scoped(strings_free) string_vec others = { 0 };
	struct ancestor root = { 0 };
	int err = read_folder(walk, walk->root, files, &others);

	enter(&root, walk->root);
	for (size_t i = 0; err == 0 && i < others.count; i++) {
		const char *name = others.at[i];
		struct ancestor here = { &root };
		const struct long_path joined = path_join(walk->root, name);
		const char *path = joined.text;

		if (is_litter(name, strlen(name)) || is_loop(path))
			continue;
		/* If it was a class, leaving it out would change every later label. */
		if (!is_url(path) && access(path, F_OK) < 0)
			return fail_errno("%s", path);
		if (!enter(&here, path))
			err = here.inode ? 0 : strings_add(files, "%s", name);
		else
			err = strings_add(classes, "%s", name);
	}
	strings_sort(files);
	return err;
}

int image_folder_classes(const char *folder, string_vec *classes)
{
	scoped(strings_free) string_vec files = { 0 };

	return find_classes(&(struct walk){ folder }, classes, &files);
}

static int label_the_rest(struct image_folder *listing, size_t class)
{
	while (listing->labels.count < listing->paths.count)
		if (vec_push(&listing->labels, (uint32_t)class) < 0)
			return -ENOMEM;
	return 0;
}

static int add_class(struct image_folder *listing, const struct walk *walk, size_t class)
{
	size_t first = listing->paths.count;
	struct ancestor root = { 0 }, here = { &root };
	int err;

	enter(&root, walk->root);
	enter(&here, path_join(walk->root, listing->classes.at[class]).text);
	err = walk_below(walk, listing->classes.at[class], &here);
	if (err < 0 || listing->paths.count == first)
		return err;
	qsort((void *)(listing->paths.at + first), listing->paths.count - first, sizeof(char *),
	      compare_paths);
	return label_the_rest(listing, class);
}

int image_folder_walk(struct image_folder *listing, const char *folder, enum file_kind kind,
		      folder_visitor *visit, void *context)
{
	const struct walk walk = { folder, kind, &listing->paths, 0, visit, context, listing };
	scoped(strings_free) string_vec files = { 0 };
	int err;

	*listing = (struct image_folder){ 0 };
	err = find_classes(&walk, &listing->classes, &files);
	for (size_t i = 0; err == 0 && i < listing->classes.count; i++)
		err = add_class(listing, &walk, i);
	/* With no subfolders, the images are all of one class. */
	for (size_t i = 0; err == 0 && !listing->classes.count && i < files.count; i++)
		err = add_file(&walk, files.at[i], files.at[i]);
	if (err == 0 && !listing->paths.count && !listing->classes.count)
		return fail(ENOENT, "%s: the folder has no images, nor subfolders of them", folder);
	return err < 0 ? err : label_the_rest(listing, 0);
}

int image_folder_list(struct image_folder *listing, const char *folder)
{
	int err = image_folder_walk(listing, folder, FILE_IMAGE, NULL, NULL);
	size_t next = 0;

	vec_each (label, &listing->labels)
		next += *label == next;
	if (err == 0 && next < listing->classes.count)
		return fail(ENOENT, "%s/%s: the class has no images", folder,
			    listing->classes.at[next]);
	return err;
}

void image_folder_free(struct image_folder *listing)
{
	strings_free(&listing->classes);
	strings_free(&listing->paths);
	vec_free(&listing->labels);
	free(take(listing->left_out));
}
