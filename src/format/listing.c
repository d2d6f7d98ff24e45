#include "format/listing.h"

#include <dirent.h>
#include <sys/stat.h>

static int compare_strings(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

void strings_sort(string_vec *strings)
{
	if (strings->count)
		qsort((void *)strings->at, strings->count, sizeof(char *), compare_strings);
}

int folder_list(const char *folder, string_vec *names)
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
			err = strings_add(names, "%s", entry->d_name);
	}
	closedir(stream);
	strings_sort(names);
	return err;
}

bool path_is_folder(const char *path)
{
	struct stat status;

	return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}
