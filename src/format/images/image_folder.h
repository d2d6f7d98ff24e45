/* A folder with a subfolder of images, audio or video for each class, in torchvision's order. */
#pragma once

#include "base/vec.h"
#include "format/file_kind.h"

struct image_folder {
	string_vec classes; /* none if it has no subfolders */
	string_vec paths;   /* below the folder */
	VEC(uint32_t) labels;
	char *left_out;	    /* a video among audio files, or a GIF among videos; or NULL */
	size_t other_media; /* audio and video files that are passed over */
};

/* Called before each folder is read. */
typedef int folder_visitor(void *context, const char *path);

/* On failure it still needs freeing. Only the first of these allows a class with no images. */
int image_folder_walk(struct image_folder *listing, const char *folder, enum file_kind kind,
		      folder_visitor *visit, void *context);
int image_folder_list(struct image_folder *listing, const char *folder);
void image_folder_free(struct image_folder *listing);

/* Finds the classes alone, and so reads next to nothing below them. */
int image_folder_classes(const char *folder, string_vec *classes);

/* Stops at the first. */
bool folder_has_kind(const char *folder, enum file_kind kind);

/* Adds files of any kind, as "./a/b", until there are enough. */
int folder_first_files(const char *folder, string_vec *paths, size_t enough);
