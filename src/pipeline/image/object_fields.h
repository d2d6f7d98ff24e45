/* The fields of boxes and keypoints, and those that have values for each box. */
#pragma once

#include "op/lazy/objects.h"
#include "pipeline/image/shapes.h"

struct box_values {
	long column, output;
};

struct object_fields {
	long boxes, points; /* the columns, or NO_FIELD */
	enum box_format stored_as, wanted_as;
	uint32_t point_size; /* 2 or 3 numbers */
	VEC(uint16_t) mirror_order;
	struct shaped box_output, point_output;
	VEC(struct box_values) labels;
};

/* A sample's, as they are stored. */
struct given_objects {
	struct objects objects;
	VEC(double) numbers;
	size_t count;		     /* of boxes */
	size_t points_each;	     /* for a box, or in all if there are none */
	const uint8_t *mirror_order; /* a uint16_t for each of those, or NULL */
};

/* `finds_boxes` is false if the user has the ops' geometry, with which to move them. */
int object_fields_find(struct object_fields *it, struct schema *schema,
		       const struct rf_options *options, bool finds_boxes);
int object_fields_bind(struct object_fields *it, struct schema *schema, enum box_format wanted);
void object_fields_free(struct object_fields *it);

static inline bool has_objects(const struct object_fields *fields)
{
	return fields->boxes != NO_FIELD || fields->points != NO_FIELD;
}

int object_fields_read(const struct object_fields *it, const struct draft *draft, size_t row,
		       struct given_objects *given);
void given_objects_free(struct given_objects *given);

/* `left` are those that the ops have left, in an image of `size`. */
void object_fields_plan(const struct object_fields *it, struct draft *draft, size_t row,
			const struct given_objects *given, const struct objects *left);
int object_fields_check(const struct object_fields *it, const struct given_objects *given,
			const struct objects *left);
void object_fields_write(const struct object_fields *it, const struct draft *draft, size_t row,
			 const struct given_objects *given, const struct objects *left,
			 struct size size);

/* The COCO field that a column is, or else ANNOTATION_IMAGE. */
uint32_t column_annotation(const struct schema *schema, long column);
