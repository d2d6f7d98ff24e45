/* Hugging Face's layouts of folders, and the split that is chosen from any folder. */
#pragma once

#include "dataset/sources/layout.h"
#include "format/words.h"

/* On the way down from the folder that was given. */
struct split_choice {
	const char *wanted; /* NULL if none is, or once it has been found */
	struct word own;    /* that the last folder to name one has named, or "" */
};

void hub_enter(struct split_choice *choice, const char *folder);

/* Appends the files of a folder from save_to_disk. Returns 1, or 0 if it is no such folder. */
int hub_list_saved(const char *folder, struct split_choice *choice, string_vec *paths);

/* Finds the subfolder that stands for the folder, if any does. */
int hub_find_subfolder(const struct layout *layout, struct split_choice *choice,
		       const char **subfolder);

/* Leaves only the split's files. Returns 1 if it picked some. Several need a split to be given. */
int hub_pick_files(struct layout *layout, struct split_choice *choice, const struct opener *opener);

/* A folder with no splits is all for training, unless a folder's name has said otherwise. */
int hub_check_unsplit(const struct layout *layout, const struct split_choice *choice);

/* Files such as train-00001-of-00003.parquet must all be there, once each. */
int hub_check_shards(const struct layout *layout);

/* The name of the table that lists the folder's files, or NULL. */
const char *hub_find_metadata(const struct layout *layout, const struct rf_options *options);

/* Appends the training shards that go with a held-out table, if there are any. */
int hub_find_training(const char *path, string_vec *paths);
