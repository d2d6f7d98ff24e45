/* Hugging Face's layouts of folders, and the split that is chosen from any folder. */
#pragma once

#include "dataset/sources/layout.h"

/* In each of these, `split` is the one that is wanted, or NULL. It is made NULL once it is found.
 */

/* Appends the files of a folder from save_to_disk. Returns 1, or 0 if it is no such folder. */
int hub_list_saved(const char *folder, const char **split, string_vec *paths);

/* Finds the subfolder that stands for the folder, if any does. */
int hub_find_subfolder(const struct layout *layout, const char **split, const char **subfolder);

/* Leaves only the split's files. Returns 1 if it picked some. Several need a split to be given. */
int hub_pick_files(struct layout *layout, const char **split);

/* A folder with no splits is all for training, unless its own name says otherwise. */
int hub_check_unsplit(const struct layout *layout, const char *split);

/* The name of the table that lists the folder's images, or NULL. */
const char *hub_find_metadata(const struct layout *layout);
