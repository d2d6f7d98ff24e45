/* Folders, local or behind URLs, in the order that Python's sorted() gives in any locale. */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "base/url.h"
#include "base/vec.h"

/* As stat(). A URL also leaves a message if it fails. Its inode and its time are its version. */
int path_stat(const char *path, struct stat *status);

/* A link counts even if it leads nowhere. */
bool path_exists(const char *path);

/* Appends the names in a folder, sorted, without "." and "..". */
int folder_list(const char *folder, string_vec *names);

/* The same, with those that the folder itself calls regular files apart, which saves a stat(). */
int folder_list_apart(const char *folder, string_vec *files, string_vec *others);

/* Appends a glob's matches, sorted. Unlike glob(), it fails where it isn't allowed to look. */
int glob_list(const char *pattern, string_vec *matches);

bool path_is_folder(const char *path);

/* Whether the name is hidden, or is that of a folder which a system keeps for itself. */
bool is_litter(const char *name, size_t length);

struct long_path {
	char text[2 * PATH_MAX];
};

/* Below a URL, "." and ".." are resolved, and a name that is a URL stands alone. */
struct long_path path_join(const char *folder, const char *name);

/* Not realpath(): a symlink's sidecar is beside the link. */
int make_absolute(const char *path, char absolute[2 * PATH_MAX]);

struct folder_name {
	char text[NAME_MAX + 1];
};

struct folder_path {
	char text[PATH_MAX];
};

/* Of an absolute path. Only one that ends in "." or ".." is resolved: a link has its own name. */
struct folder_name folder_name(const char *folder);
struct folder_path folder_parent(const char *folder);
