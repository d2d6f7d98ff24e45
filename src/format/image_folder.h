/* A folder with a subfolder of images for each class, in torchvision's order. */
#pragma once

#include "base/vec.h"

struct image_folder {
	string_vec classes;
	string_vec paths; /* below the folder */
	VEC(uint32_t) labels;
};

/* On failure it still needs freeing. */
int image_folder_list(struct image_folder *listing, const char *folder);
void image_folder_free(struct image_folder *listing);
