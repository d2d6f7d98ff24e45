#include "op/video/video_chain.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "op/table.h"

/* More than frame_at() allows for rounding, so that a frame which starts at an end is left out. */
#define BEFORE_THE_END 0.0011

static const char *const measures[] = { "frame", "time", NULL };

static bool read_measure(const struct argument *argument, void *to)
{
	*(bool *)to = find_word(argument, measures) == 1;
	return find_word(argument, measures) >= 0;
}

static bool read_fps(const struct argument *argument, void *to)
{
	*(double *)to = argument->numbers[0];
	return argument->count == 1 && are_within(argument, 0.001, 1000);
}

static const struct argument_type measure_type = { read_measure, "frame or time", measures },
				  fps_type = { read_fps, "a number from 0.001 to 1000" };

#define FRAMES MEMBER_PARAMETER(video_chain, frames, side, NULL)
#define CLIP \
	FRAMES, MEMBER_PARAMETER(video_chain, stride, side, "none"), \
		MEMBER_PARAMETER(video_chain, fps, fps, "none")

static const struct {
	const char *name;
	struct parameter parameters[5];
} samplers[] = {
	[SAMPLING_FIRST_CLIP] = { "clip", { CLIP } },
	[SAMPLING_CENTER_CLIP] = { "center_clip", { CLIP } },
	[SAMPLING_RANDOM_CLIP] = { "random_clip", { CLIP } },
	[SAMPLING_CLIPS] = { "clips", { MEMBER_PARAMETER(video_chain, count, side, NULL), CLIP } },
	[SAMPLING_UNIFORM] = { "uniform_frames",
			       { FRAMES, MEMBER_PARAMETER(video_chain, by, measure, "frame") } },
};

static int read_sampler(struct video_chain *chain, const struct call *call)
{
	struct suggestion suggestion = { call->name };

	for (size_t i = SAMPLING_FIRST_CLIP; i < ARRAY_SIZE(samplers); i++) {
		suggestion_offer(&suggestion, samplers[i].name);
		chain->sampling = same_text(call->name, samplers[i].name) ? i : chain->sampling;
	}
	if (!chain->sampling)
		return fail(
			EINVAL,
			"it begins by choosing frames, with clip, center_clip, random_clip, clips "
			"or uniform_frames, not with '%s'%s",
			call->name,
			op_find(call->name, &(const struct op_ops *){ 0 }) < 0
				? suggestion_phrase(&suggestion).text
				: "");
	chain->count = 1;
	if (parameters_read(samplers[chain->sampling].parameters, call, chain, NULL) < 0)
		return fail_within(-EINVAL, "%s", call->name);
	if (chain->stride && chain->fps > 0)
		return fail(EINVAL, "%s: give stride or fps, not both", call->name);
	chain->stride = chain->stride ?: 1;
	if (chain->count * chain->frames > MAX_FRAMES_TAKEN)
		return fail(EINVAL, "%s: that is over the limit of %d frames for a sample",
			    call->name, MAX_FRAMES_TAKEN);
	return 0;
}

static int check_image_ops(const struct op_chain *chain)
{
	const uint32_t for_images = SETTING_VIEWS | SETTING_SAME_DRAWS | SETTING_PAD_BATCH |
				    SETTING_KEEP_CROP | SETTING_KEEP_AFFINE | SETTING_RAGGED;
	bool is_unfit = chain->settings.flags & for_images;

	for (uint32_t i = 0; i < chain->count; i++)
		is_unfit |= chain->ops[i].ops->needs_buckets || chain->ops[i].ops->needs_boxes;
	if (is_unfit)
		return fail(EINVAL, "views, same_draws, pad_batch, ragged, keep_crop, keep_affine, "
				    "bucket_crop and the ops for boxes are only for images");
	return chain_check_targets(chain, false, false, false);
}

static int parse(struct video_chain *chain, const char *text)
{
	struct call call;
	int err = call_take(&text, &call);

	if (err > 0 && same_text(call.name, "span"))
		err = span_op_read(&chain->span, &call) < 0 ? fail_within(-EINVAL, "span")
							    : call_take(&text, &call);
	if (err < 0 || (err = read_sampler(chain, &call)) < 0 ||
	    (err = chain_parse(text[strspn(text, " \t\r\n")] ? text : "decode", &chain->image)) < 0)
		return err;
	/* Its frames are like views in that all have one size. */
	chain->image->settings.views = chain->frames;
	return check_image_ops(chain->image);
}

int video_chain_parse(struct video_chain *chain, const char *text)
{
	int err = parse(chain, text);

	return err < 0 ? fail_within(err, "video") : 0;
}

void video_chain_free(struct video_chain *chain)
{
	free(take(chain->image));
}

/* The frames of a span. */
struct stretch {
	const struct frame_table *table;
	uint32_t first, last;
};

static uint32_t frame_within(const struct stretch *it, double seconds)
{
	return CLAMP(frame_at(it->table, seconds), it->first, it->last);
}

static void choose_evenly(const struct video_chain *chain, const struct stretch *it,
			  uint32_t *numbers)
{
	double start = frame_seconds(it->table, it->first);
	double length = frame_seconds(it->table, it->last) - start;

	for (uint64_t i = 0; i < chain->frames; i++) {
		uint64_t part = chain->frames > 1 ? i : 1, parts = chain->frames - 1 ?: 2;

		numbers[i] =
			chain->by ? frame_within(it, start + length * (double)part / (double)parts +
							     1e-9)
				  : it->first + (uint32_t)((it->last - it->first) * part / parts);
	}
}

/* How many frames later than the first a clip may begin, and still be whole. */
static uint32_t slack_of(const struct video_chain *chain, const struct stretch *it)
{
	uint64_t reach = (uint64_t)(chain->frames - 1) * chain->stride;

	if (chain->fps > 0)
		return frame_within(it, frame_seconds(it->table, it->last) -
						(chain->frames - 1) / chain->fps) -
		       it->first;
	return it->last - it->first - (uint32_t)MIN(reach, it->last - it->first);
}

static uint32_t start_of(const struct video_chain *chain, uint32_t clip, uint32_t slack,
			 struct rng *rng)
{
	if (chain->sampling == SAMPLING_RANDOM_CLIP)
		return rng_below(rng, slack + 1);
	if (chain->count > 1)
		return (uint32_t)((uint64_t)slack * clip / (chain->count - 1));
	return chain->sampling == SAMPLING_FIRST_CLIP ? 0 : slack / 2;
}

int video_chain_choose(const struct video_chain *chain, const struct frame_table *table,
		       struct time_span span, struct rng *rng, uint32_t *numbers)
{
	struct stretch it = { table, frame_at(table, span.start),
			      frame_at(table, span.start + span.duration - BEFORE_THE_END) };

	if (span.start > 0 && span.start >= frame_table_seconds(table))
		return fail_past_the_end(span.start);
	it.last = MAX(it.first, it.last);
	if (chain->sampling == SAMPLING_UNIFORM) {
		choose_evenly(chain, &it, numbers);
		return 0;
	}
	for (uint32_t clip = 0; clip < chain->count; clip++) {
		uint32_t start = it.first + start_of(chain, clip, slack_of(chain, &it), rng);

		for (uint32_t i = 0; i < chain->frames; i++)
			*numbers++ = chain->fps > 0
					     ? frame_within(&it, frame_seconds(table, start) +
									 i / chain->fps)
					     : (uint32_t)MIN(start + (uint64_t)i * chain->stride,
							     it.last);
	}
	return 0;
}
