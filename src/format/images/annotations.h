/*
 * The objects in a file list's images. After a file's name the index holds, unaligned: the header,
 * a uint16_t for each keypoint that says which it becomes in a mirror, and the objects. Each has
 * three floats for each keypoint after it, and then its shape, as codec/outlines.h has that.
 */
#pragma once

#include "format/file_list.h"
#include "simd/picture.h"

/* Begins a mirror order, if no one order suits every class. */
#define NO_MIRROR_ORDER UINT16_MAX

/* A shard's fields. YOLO has the first three. */
enum annotation_field {
	ANNOTATION_IMAGE,
	ANNOTATION_BOXES,
	ANNOTATION_LABELS,
	ANNOTATION_IMAGE_ID,
	ANNOTATION_CROWDS, /* without it, they are left out */
	ANNOTATION_KEYPOINTS,
	ANNOTATION_MASKS,
	ANNOTATION_CLASS_MASK,
	ANNOTATION_FIELDS,
};

#define FIRST_EXTRA_ANNOTATION ANNOTATION_CROWDS
#define MAX_KEYPOINTS 1024

struct annotations_header {
	int64_t id;
	struct size size;    /* or 0 by 0 */
	uint32_t keypoints;  /* of each object */
	uint32_t has_shapes; /* somewhere in the shard */
};

struct stored_object {
	int64_t label;
	float box[4]; /* its corners */
	uint32_t is_crowd, shape_size;
};

struct annotations {
	struct annotations_header header;
	const uint8_t *mirror_order, *at, *end;
};

/* Zeroed for any other kind of shard, or if the index is damaged. */
struct annotations annotations_of(const struct shard *shard, uint64_t record);

/* Takes what has been added to the builder's names since its last file as that one's. */
int annotations_end_file(struct file_list_builder *builder);

int annotations_finish(struct file_list_builder *builder, struct scanner *scanner, uint32_t fields,
		       struct shard *shard);

int annotations_parse(const struct shard *shard, struct record record, struct sink *sink);
bool annotations_can_parse(const struct shard *shard);
