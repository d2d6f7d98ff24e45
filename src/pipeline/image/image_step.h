/* The step that runs lists of ops on fields of images. Masks, boxes and keypoints follow the first.
 */
#pragma once

#include "base/parallel.h"
#include "batch/step.h"
#include "dataset/aspect.h"
#include "dataset/hint_file.h"
#include "op/recipe.h"
#include "pipeline/image/fields.h"
#include "pipeline/image/mask_fields.h"
#include "pipeline/image/object_fields.h"
#include "pipeline/image/soft_labels.h"

#define SIZE_SUFFIX ".size"
#define MASK_SUFFIX ".mask"

struct image_result {
	const struct op_chain *chain;
	size_t source;
	uint32_t draws; /* results with the same number draw alike */
	struct image_output form;
	struct shaped pixels;
	long crop, size, mask; /* each may be NO_FIELD, as may the pixels' `dims` */
};

struct image_thread {
	struct image_scratch *scratch;
	struct given_objects given;
};

struct image_step {
	struct pipeline_step step;
	struct recipe recipe;
	VEC(struct image_field) sources;
	VEC(struct image_result) results;
	mask_fields masks;
	struct object_fields objects;
	struct soft_labels labels;
	struct aspect_buckets buckets; /* if an op needs them */

	struct image_thread threads[MAX_PARALLEL_THREADS];
	unsigned usual_threads;
	struct hint_file hint_file; /* for the first source; zeroed if there is to be none */
};

int image_step_bind(struct pipeline_step *step, const struct step_binding *binding);

/* Returns how many dimensions it has. */
static inline uint32_t result_shape(const struct image_result *result, struct size size,
				    uint64_t shape[4])
{
	bool hwc = result->form.hwc, has_views = result->form.views;

	shape[0] = result->form.views;
	shape[has_views + (hwc ? 2 : 0)] = result->form.channels;
	shape[has_views + !hwc] = size.height;
	shape[has_views + !hwc + 1] = size.width;
	return 3 + has_views;
}
