/* The `video` option: which frames to take, and then image ops. */
#pragma once

#include "codec/video/frame_table.h"
#include "op/chain.h"
#include "op/time_span.h"

#define MAX_FRAMES_TAKEN 4096

enum sampling {
	SAMPLING_NONE,
	SAMPLING_FIRST_CLIP,
	SAMPLING_CENTER_CLIP,
	SAMPLING_RANDOM_CLIP,
	SAMPLING_CLIPS,
	SAMPLING_UNIFORM,
};

/* It doesn't change once it is parsed, so threads share it. */
struct video_chain {
	struct span_op span;
	enum sampling sampling;
	uint32_t count, frames; /* of clips, and in each */
	uint32_t stride;
	double fps; /* in place of the stride, unless 0 */
	bool by;    /* time, for frames that are evenly spaced */
	struct op_chain *image;
};

/* Takes a zeroed chain, which on failure still needs freeing. */
int video_chain_parse(struct video_chain *chain, const char *text);
void video_chain_free(struct video_chain *chain);

/* Gives each clip's frames in turn. A video that is too short repeats its last. */
int video_chain_choose(const struct video_chain *chain, const struct frame_table *table,
		       struct time_span span, struct rng *rng, uint32_t *numbers);
