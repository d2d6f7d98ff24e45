#include "format/sources.h"

#include <limits.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "format/braces.h"
#include "format/listing.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."

int sources_add(source_vec *sources, const char *name, const char *path)
{
	struct source source = { .name = strdup(name), .path = strdup(path) };

	if (source.name && source.path && vec_push(sources, source) == 0)
		return 0;
	free(source.name);
	free(source.path);
	return fail_no_memory();
}

void sources_free(source_vec *sources)
{
	vec_each (source, sources) {
		free(source->name);
		free(source->path);
	}
	vec_free(sources);
}

static bool exists(const char *path)
{
	struct stat status;

	return lstat(path, &status) == 0;
}

/* Not realpath(): a symlink's sidecar is beside the link. */
static int add_file(source_vec *sources, const char *name, const char *path)
{
	scoped_free char *folder = NULL;
	char absolute[2 * PATH_MAX];

	if (path[0] == '/')
		return sources_add(sources, name, path);
	folder = getcwd(NULL, 0);
	if (!folder)
		return fail_errno("%s: cannot find the current directory", path);
	while (strncmp(path, "./", 2) == 0)
		path += 2;
	snprintf(absolute, sizeof(absolute), "%s/%s", folder[1] ? folder : "", path);
	return sources_add(sources, name, absolute);
}

static bool is_document(const char *name, const char *stem)
{
	const char *rest = name + strlen(stem);

	return strncmp(name, stem, strlen(stem)) == 0 &&
	       (!*rest || same_text(rest, ".md") || same_text(rest, ".txt") ||
		same_text(rest, ".rst"));
}

/* What a wildcard or a folder sweeps up along with the data. Anything else must be data. */
static bool accompanies_data(const char *path)
{
	const char *slash = strrchr(path, '/');
	const char *name = slash ? slash + 1 : path;
	char data[PATH_MAX + 8];

	if (name[0] == '.' || same_text(name, "property") || is_document(name, "README") ||
	    is_document(name, "LICENSE"))
		return true;
	if (!text_ends_with(path, ".idx") && !text_ends_with(path, ".lst"))
		return false;
	snprintf(data, sizeof(data), "%.*s.rec", (int)strlen(path) - 4, path);
	return exists(data);
}

static int add_folder(source_vec *sources, const char *name, const char *folder,
		      const struct opener *opener)
{
	scoped(strings_free) string_vec entries = { 0 };
	const char *subfolder = NULL;
	size_t before = sources->count;
	int err = folder_list(folder, &entries);

	for (size_t i = 0; err == 0 && i < entries.count; i++) {
		char path[2 * PATH_MAX];

		snprintf(path, sizeof(path), "%s%s%s", folder,
			 text_ends_with(folder, "/") ? "" : "/", entries.at[i]);
		if (accompanies_data(path))
			continue;
		if (path_is_folder(path))
			subfolder = subfolder ? subfolder : entries.at[i];
		else
			err = add_file(sources, name, path);
	}
	if (err == 0 && sources->count == before)
		return fail(ENOENT, "%s: the folder holds no data files%s", folder,
			    subfolder ? "; if it is an image folder, 'ringfeed pack' makes it one"
				      : "");
	if (err == 0 && subfolder)
		log_line(&opener->log, RF_LOG_WARNING,
			 "%s: its subfolders, such as %s, aren't read", folder, subfolder);
	return err;
}

static int add_path(source_vec *sources, const char *name, const char *path,
		    const struct opener *opener)
{
	return path_is_folder(path) ? add_folder(sources, name, path, opener)
				    : add_file(sources, name, path);
}

static int add_matches(source_vec *sources, const char *name, const char *pattern,
		       const struct opener *opener)
{
	scoped(strings_free) string_vec matches = { 0 };
	size_t before = sources->count;
	int err = glob_list(pattern, &matches);

	for (size_t i = 0; err == 0 && i < matches.count; i++)
		if (!accompanies_data(matches.at[i]))
			err = add_path(sources, name, matches.at[i], opener);
	if (err == 0 && sources->count == before)
		return fail(ENOENT, "%s: no data file matches", pattern);
	return err;
}

/* Text that names a file is taken as that, before any reading as a pattern or as NAME=PATH. */
static int add_pattern(source_vec *sources, const char *name, const char *pattern,
		       const struct opener *opener)
{
	scoped(strings_free) string_vec paths = { 0 };
	int err = exists(pattern) ? strings_add(&paths, "%s", pattern)
				  : braces_expand(pattern, &paths);

	if (err < 0)
		return fail_within(err, "%s", pattern);
	vec_each (path, &paths) {
		opener_beat(opener, *path);
		if (strpbrk(*path, "*?[") && !exists(*path))
			err = add_matches(sources, name, *path, opener);
		else
			err = add_path(sources, name, *path, opener);
		if (err < 0)
			return err;
	}
	return 0;
}

/* As in split=train/part-*.npy, where the '=' belongs to a folder's name. */
static bool begins_with_folder(const char *spec)
{
	char first[PATH_MAX];

	snprintf(first, sizeof(first), "%.*s", (int)strcspn(spec, "/"), spec);
	return exists(first);
}

static int add_spec(source_vec *sources, const char *spec, const struct opener *opener)
{
	size_t length = strspn(spec, NAME_CHARACTERS);
	char name[SOURCE_NAME_MAX] = "";

	opener_beat(opener, spec);
	if (length && spec[length] == '=' && !begins_with_folder(spec)) {
		if (length >= sizeof(name) || strncmp(spec, "__", 2) == 0)
			return fail(
				EINVAL,
				"%s: a name has at most %zu characters and doesn't begin with __",
				spec, sizeof(name) - 1);
		memcpy(name, spec, length);
		spec += length + 1;
	}
	if (!*spec)
		return fail(EINVAL, "the source%s%s has an empty path", *name ? " " : "", name);
	return add_pattern(sources, name, spec, opener);
}

int sources_check_given(const char *const *specs, size_t count)
{
	bool given = specs && count;

	for (size_t i = 0; given && i < count; i++)
		given = specs[i];
	return given ? 0 : fail(EINVAL, "no source was given");
}

int sources_resolve(source_vec *sources, const char *const *specs, size_t count,
		    const struct opener *opener)
{
	for (size_t i = 0; i < count; i++) {
		int err = add_spec(sources, specs[i], opener);

		if (err < 0)
			return err;
	}
	return 0;
}
