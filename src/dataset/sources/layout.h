/* What lies directly in a folder, and whether reading it in the usual way would lose any data. */
#pragma once

#include "base/vec.h"
#include "format/file_kind.h"
#include "format/opener.h"

typedef VEC(const char *) name_vec;

struct layout {
	const char *folder;
	string_vec entries;		    /* sorted; the rest are names from among them */
	name_vec subfolders, files, images; /* less whatever accompanies data */
	const char *annotation;		    /* a file that is named as an image is */
	bool has_shards;		    /* in a binary format */
	bool has_only_previews;		    /* among its images, if it has any */
	enum file_kind kind;		    /* of what count as its images */
};

/* `opener` may be NULL. On failure it still needs freeing. */
int layout_read(struct layout *layout, const char *folder, const struct opener *opener);
void layout_free(struct layout *layout);

/* Whether the files of that kind among these names or paths are only a few examples of the dataset.
 */
bool are_only_previews(const char *const *names, size_t count, enum file_kind kind);

/* If it is a folder of audio or video files, takes those for its images. */
int layout_find_media(struct layout *layout, const struct rf_options *options);

/* Of the sample files that are anywhere below it, or FILE_OTHER. `options` may be NULL. */
enum file_kind folder_find_kind(const char *folder, const struct rf_options *options);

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
