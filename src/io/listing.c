#include "io/listing.h"

#include <dirent.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/text.h"
#include "remote/namespace.h"

int path_stat(const char *path, struct stat *status)
{
	struct listed_name found;
	int err;

	if (!is_url(path))
		return stat(path, status);
	if ((err = remote_stat(path, &found)) < 0) {
		errno = -err;
		return -1;
	}
	*status = (struct stat){ .st_mode = found.version ? S_IFREG : S_IFDIR,
				 .st_ino = found.version ?: 1,
				 .st_size = (off_t)found.size,
				 .st_mtim = to_timespec(found.version) };
	return 0;
}

bool path_exists(const char *path)
{
	struct stat status;

	return (is_url(path) ? path_stat : lstat)(path, &status) == 0;
}

bool is_litter(const char *name, size_t length)
{
	static const char *const names[] = { "__MACOSX",
					     "__pycache__",
					     "@eaDir",
					     "$RECYCLE.BIN",
					     "#recycle",
					     "lost+found",
					     "System Volume Information" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (strlen(names[i]) == length && memcmp(name, names[i], length) == 0)
			return true;
	return *name == '.';
}

static int read_folder(const char *folder, string_vec *files, string_vec *others)
{
	DIR *stream = opendir(folder);
	int err = 0;

	if (!stream)
		return fail_errno("%s", folder);
	while (err == 0) {
		const struct dirent *entry;

		errno = 0;
		entry = readdir(stream);
		if (!entry) {
			err = errno ? fail_errno("%s", folder) : 0;
			break;
		}
		if (!same_text(entry->d_name, ".") && !same_text(entry->d_name, ".."))
			err = strings_add(entry->d_type == DT_REG ? files : others, "%s",
					  entry->d_name);
	}
	closedir(stream);
	return err;
}

int folder_list_apart(const char *folder, string_vec *files, string_vec *others)
{
	int err = (is_url(folder) ? remote_list : read_folder)(folder, files, others);

	strings_sort(files);
	if (others != files)
		strings_sort(others);
	return err;
}

int folder_list(const char *folder, string_vec *names)
{
	return folder_list_apart(folder, names, names);
}

static bool is_just_absent(int err)
{
	return err == -ENOENT || err == -ENOTDIR;
}

/* `found` is a path so far, and `rest` the pattern for what is below it. */
static int match_below(const char *found, const char *rest, string_vec *matches)
{
	scoped(strings_free) string_vec names = { 0 };
	size_t length = strcspn(rest, "/");
	char path[2 * PATH_MAX];
	char part[PATH_MAX];
	struct stat status;
	bool is_pattern;
	int err;

	if (!*rest && is_url(found)) {
		err = path_stat(found, &status) == 0 ? strings_add(matches, "%s", found)
						     : negative_errno();
		return is_just_absent(err) ? 0 : err;
	}
	if (!*rest) {
		err = lstat(found, &status) == 0 ? strings_add(matches, "%s", found)
						 : fail_errno("%s", found);
		return is_just_absent(err) ? 0 : err;
	}
	snprintf(part, sizeof(part), "%.*s", (int)length, rest);
	is_pattern = strpbrk(part, "*?[");
	err = is_pattern ? folder_list(*found ? found : ".", &names)
			 : strings_add(&names, "%s", part);
	for (size_t i = 0; err == 0 && i < names.count; i++) {
		if (!same_text(part, names.at[i]) && fnmatch(part, names.at[i], FNM_PERIOD) != 0)
			continue;
		if (is_pattern && strchr("*?", *part) &&
		    is_litter(names.at[i], strlen(names.at[i])))
			continue;
		snprintf(path, sizeof(path), "%s%s%s", found, names.at[i], rest[length] ? "/" : "");
		if (!rest[length] && is_pattern)
			err = strings_add(matches, "%s", path);
		else
			err = match_below(path, rest + length + strspn(rest + length, "/"),
					  matches);
	}
	return is_just_absent(err) ? 0 : err;
}

int glob_list(const char *pattern, string_vec *matches)
{
	size_t length = url_root_length(pattern);
	char root[PATH_MAX];
	int err;

	length += length && pattern[length];
	snprintf(root, sizeof(root), "%.*s", (int)length, pattern);
	err = strlen(pattern) < PATH_MAX ? match_below(root, pattern + length, matches)
					 : fail(ENAMETOOLONG, "the pattern is too long");
	/* That the bucket or repository is missing says more than that nothing matches. */
	if (err == 0 && length && !matches->count && path_stat(root, &(struct stat){ 0 }) < 0)
		err = negative_errno();
	strings_sort(matches);
	return err;
}

bool path_is_folder(const char *path)
{
	struct stat status;

	if (is_web_url(path))
		return text_ends_with(path, "/") || !path[url_root_length(path)];
	return path_stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static struct long_path url_join(const char *folder, const char *name)
{
	size_t root = url_root_length(folder), end;
	struct long_path url = { "" };

	text_append(url.text, PATH_MAX, "%s", folder);
	for (end = strlen(url.text); end > root && url.text[end - 1] == '/';)
		url.text[--end] = '\0';
	for (size_t length; *name; name += length + strspn(name + length, "/")) {
		length = strcspn(name, "/");
		if (length == 2 && strncmp(name, "..", 2) == 0)
			*(url.text[root] ? strrchr(url.text, '/') : url.text + root) = '\0';
		else if (length && (length > 1 || *name != '.'))
			text_append(url.text, sizeof(url.text), "/%.*s", (int)length, name);
	}
	return url;
}

struct long_path path_join(const char *folder, const char *name)
{
	struct long_path path;

	if (is_url(folder))
		return is_url(name) ? url_join(name, name + strlen(name)) : url_join(folder, name);
	snprintf(path.text, sizeof(path.text), "%s%s%s", folder,
		 text_ends_with(folder, "/") ? "" : "/", name);
	return path;
}

/* Returns where its last part begins. */
static char *tidy(const char *folder, struct folder_path *path)
{
	size_t end = (size_t)snprintf(path->text, sizeof(path->text), "%.*s", PATH_MAX - 1, folder);
	char resolved[PATH_MAX], *name;

	while (end > MAX(url_root_length(folder), 1) && path->text[end - 1] == '/')
		path->text[--end] = '\0';
	name = strrchr(path->text, '/') + 1;
	if ((same_text(name, ".") || same_text(name, "..")) && realpath(path->text, resolved))
		return tidy(resolved, path);
	return name;
}

struct folder_name folder_name(const char *folder)
{
	struct folder_name name;
	struct folder_path path;

	snprintf(name.text, sizeof(name.text), "%.*s", NAME_MAX, tidy(folder, &path));
	return name;
}

struct folder_path folder_parent(const char *folder)
{
	struct folder_path path;
	char *name = tidy(folder, &path);

	if (is_url(folder) && !path.text[url_root_length(folder)])
		return path;
	name[name > path.text + 1 ? -1 : 0] = '\0';
	return path;
}

static bool has_lost_a_slash(const char *path)
{
	size_t scheme = strcspn(path, ":/");

	return !is_url(path) && strncmp(path + scheme, ":/", 2) == 0 &&
	       is_url(phrase_of("%.*s://x", (int)MIN(scheme, 8), path).text) &&
	       access(path, F_OK) < 0;
}

int make_absolute(const char *path, char absolute[2 * PATH_MAX])
{
	char folder[PATH_MAX] = "";

	if (has_lost_a_slash(path))
		return fail(ENOENT,
			    "%s: a URL has two slashes after the colon; Python's Path drops one, "
			    "so give it as a str",
			    path);
	if (!is_absolute(path) && !getcwd(folder, sizeof(folder)))
		return fail_errno("%s: cannot find the current directory", path);
	while (strncmp(path, "./", 2) == 0)
		path += 2;
	snprintf(absolute, 2 * (size_t)PATH_MAX, "%s%s%s", folder, *folder && folder[1] ? "/" : "",
		 path);
	return 0;
}
