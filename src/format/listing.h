/* Folders, in the order that Python's sorted() gives, whatever the locale. */
#pragma once

#include "base/vec.h"

void strings_sort(string_vec *strings);

/* Appends the names in a folder, sorted, without "." and "..". */
int folder_list(const char *folder, string_vec *names);

bool path_is_folder(const char *path);
