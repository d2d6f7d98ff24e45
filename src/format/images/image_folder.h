/* A folder with a subfolder of images for each class, in torchvision's order. */
#pragma once

#include "base/vec.h"

struct image_folder {
	string_vec classes; /* none if it has no subfolders */
	string_vec paths;   /* below the folder */
	VEC(uint32_t) labels;
};

/* Called before each folder is read. */
typedef int folder_visitor(void *context, const char *path);

/* On failure it still needs freeing. Only the first of these allows a class with no images. */
int image_folder_walk(struct image_folder *listing, const char *folder, folder_visitor *visit,
		      void *context);
int image_folder_list(struct image_folder *listing, const char *folder);
void image_folder_free(struct image_folder *listing);

/* Finds the classes alone, and so reads next to nothing below them. */
int image_folder_classes(const char *folder, string_vec *classes);

/* Stops at the first. */
bool folder_has_images(const char *folder);

bool has_image_extension(const char *name);

/* The same, but false for a hidden file. */
bool is_image_name(const char *name);
