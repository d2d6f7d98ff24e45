/* The elements of a COCO file's three arrays, as they are read, in any order. */
#pragma once

#include "format/images/annotations.h"

/* An id is a whole number, or else the hash of a string. */
struct coco_image {
	int64_t id;
	bool has_number; /* for an id */
	struct size size;
	uint64_t name_at;
};

struct coco_annotation {
	int64_t image;
	struct stored_object object;
	uint32_t keypoints;
	uint64_t at; /* of those, with the shape after them */
};

struct coco_category {
	int64_t id;
	uint64_t name_at;
};

struct coco {
	VEC(struct coco_image) images;
	VEC(struct coco_annotation) annotations;
	VEC(struct coco_category) categories;
	bool keypoints_differ;	   /* between categories */
	string_vec keypoint_names; /* of the first category that has any */
	byte_vec data;		   /* names, keypoints and shapes */
	VEC(double) numbers;
};

void coco_free(struct coco *coco);

/* An element_visitor. */
int coco_add_element(void *coco, const char *member, struct record element);
