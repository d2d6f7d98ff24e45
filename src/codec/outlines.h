/*
 * Objects' shapes, as COCO has them, with pycocotools' pixels. Index files hold this form, in which
 * every number is a varint with its sign in the lowest bit.
 *
 *	outlines: width, height, and for each object its label, the size of its shape, and that
 *	shape:	  parts, each a kind and a count, and then that many numbers
 *
 * A polygon's numbers are steps in x and y by turns, in fifths of a pixel. Runs are the height and
 * the width, and then the lengths of runs down the columns, outside and inside by turns.
 */
#pragma once

#include "simd/picture.h"

#define OUTLINE_GRAIN 5
#define MAX_OUTLINE_COORDINATE (1 << 18)

enum outline_part {
	OUTLINE_POLYGON,
	OUTLINE_RUNS,
	OUTLINE_DAMAGED, /* a whole shape, with no count */
};

int outline_put(byte_vec *to, int64_t number);

struct outline {
	const uint8_t *at, *end;
	int64_t label;
};

struct outlines {
	struct outline rest;
	struct size size;
};

/* -EBADMSG if they have no size. */
int outlines_open(struct outlines *outlines, const uint8_t *data, size_t size);
bool outlines_take(struct outlines *outlines, struct outline *outline);

/* Called for stretches of a column that are inside. Those of two parts may overlap. */
typedef void outline_painter(void *context, uint32_t x, uint32_t top, uint32_t bottom);

/* -EBADMSG for runs that don't fill an image of this size. */
int outline_trace(const struct outline *outline, struct size size, byte_vec *scratch,
		  outline_painter *paint, void *context);
