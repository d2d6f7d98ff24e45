/* What lies directly in a folder, and whether reading it in the usual way would lose any data. */
#pragma once

#include "base/vec.h"
#include "format/opener.h"

typedef VEC(const char *) name_vec;

struct layout {
	const char *folder;
	string_vec entries;		    /* sorted; the rest are names from among them */
	name_vec subfolders, files, images; /* less whatever accompanies data */
	const char *annotation;		    /* a file that is named as an image is */
	bool has_shards;		    /* in a binary format */
	bool has_only_previews;		    /* among its images, if it has any */
};

/* `opener` may be NULL. On failure it still needs freeing. */
int layout_read(struct layout *layout, const char *folder, const struct opener *opener);
void layout_free(struct layout *layout);

/* Whether the images among these names or paths are only a few pictures of the dataset. */
bool are_only_previews(const char *const *names, size_t count);

bool layout_is_of_images(const struct layout *layout);

/* Each of these fails with the cause and a remedy. */
int layout_check_classes(const struct layout *layout);
int layout_check_images_are_all(const struct layout *layout);
int layout_check_files_are_all(const struct layout *layout);

/* Of the subfolders that aren't for logs, figures or the like. The first may be NULL. */
const char *layout_first_subfolder(const struct layout *layout);
size_t layout_count_subfolders(const struct layout *layout);

/* Whether a file is named as a table or a shard is. */
bool layout_has_data_files(const struct layout *layout);
