/* Decodes the frames that are chosen, and runs the image ops on each with its clip's draws. */
#include "base/cleanup.h"
#include "base/options.h"
#include "base/parallel.h"
#include "codec/video/video.h"
#include "op/video/video_chain.h"
#include "pipeline/image/shapes.h"
#include "pipeline/image/soft_labels.h"
#include "pipeline/media/media_field.h"
#include "pipeline/media/packet_cache.h"

#define CHOICE_DRAWS UINT64_MAX

/* A decoder may hold 17 frames of 1.5 bytes for each pixel, with their motion, and one in RGB. */
#define BYTES_FOR_A_PIXEL 40
#define PIXELS_IF_UNKNOWN (1920UL * 1080)

struct video_step {
	struct pipeline_step step;
	struct video_chain chain;
	struct media_field field;
	struct image_output form;
	long values, times;
	struct soft_labels labels;
	struct image_scratch *threads[MAX_PARALLEL_THREADS];
};

/* One row's work. It mustn't be moved. */
struct job {
	struct frame_sink sink;
	struct video_step *step;
	struct draft *draft;
	size_t row;
	struct image_scratch **scratch;
	struct quota_claim claim;
	struct media_file file;
	struct video video;
	uint32_t chosen[MAX_FRAMES_TAKEN];
};

static void job_end(struct job *job)
{
	video_close(&job->video);
	media_file_close(&job->file);
	quota_release(&job->claim);
}

/* Returns how many dimensions the frames' own axes take, before those of an image. */
static uint32_t shape_of(const struct video_step *it, struct size size, uint64_t shape[5])
{
	uint32_t axes = 1U + (it->chain.sampling == SAMPLING_CLIPS);

	shape[0] = it->chain.count;
	shape[axes - 1] = it->chain.frames;
	shape[axes + (it->form.hwc ? 2 : 0)] = it->form.channels;
	shape[axes + !it->form.hwc] = size.height;
	shape[axes + !it->form.hwc + 1] = size.width;
	return axes;
}

static struct size size_in(const struct video_step *it, const struct draft *draft)
{
	const struct layout_field *layout = &draft->fields.at[it->values].layout;
	const uint64_t *sides = layout->shape + layout->ndim - 2 - it->form.hwc;

	return (struct size){ (uint32_t)sides[1], (uint32_t)sides[0] };
}

static int add_outputs(struct video_step *it, const struct step_binding *binding)
{
	const struct chain_settings *settings = &it->chain.image->settings;
	struct field values = { .dtype = it->form.dtype }, times = { .dtype = RF_FLOAT64 };

	times.ndim = shape_of(it, it->form.size, values.shape);
	values.ndim = times.ndim + 3;
	memcpy(times.shape, values.shape, times.ndim * sizeof(uint64_t));
	binding->schema->has_unknown_sizes |= !it->form.size.width;
	if ((it->values = media_field_add_result(&it->field, binding->schema, values)) < 0)
		return (int)it->values;
	if ((it->times = add_beside(binding->schema, it->values, ".times", times)) < 0)
		return (int)it->times;
	if (!(settings->flags & SETTINGS_OF_MIXING) || !binding->for_batches)
		return 0;
	return it->form.hwc && settings->flags & SETTING_CUTMIX
		       ? fail(EINVAL, "video: cutmix cannot go with hwc")
		       : soft_labels_bind(&it->labels, binding->schema, &settings->mixing);
}

static int bind(struct pipeline_step *step, const struct step_binding *binding)
{
	const struct named_options *named = named_options(binding->options);
	struct video_step *it = (struct video_step *)step;
	int err;

	if (!named->video)
		return named->video_field ? fail(EINVAL, "video_field is set, but video isn't") : 0;
	it->labels.column = it->labels.output = NO_FIELD;
	err = video_chain_parse(&it->chain, named->video)
		      ?: chain_output(it->chain.image, &(struct image_input){ 0 }, &it->form)
		      ?: media_field_bind(&it->field, binding, FILE_VIDEO, named->video_field,
					  &it->chain.span)
		      ?: add_outputs(it, binding);
	if (err < 0)
		return err;
	step->table = binding->schema->dataset->columns.at[it->field.columns[0]].table;
	return 1;
}

static void close_step(struct pipeline_step *step)
{
	struct video_step *it = (struct video_step *)step;

	for (size_t i = 0; i < MAX_PARALLEL_THREADS; i++)
		image_scratch_free(it->threads[i]);
	video_chain_free(&it->chain);
}

static int find_packets(struct job *job)
{
	struct cache *cache = &job->draft->schema->dataset->catalog.cache;
	bool is_worth_keeping = job->file.file && !job->video.has_index;
	int err;

	if (is_worth_keeping && packet_cache_get(cache, &job->file, &job->video.frames))
		return 0;
	if ((err = video_scan(&job->video)) == 0 && is_worth_keeping)
		packet_cache_put(cache, &job->file, &job->video.frames);
	return err;
}

static uint64_t footprint_of(struct size size)
{
	return BYTES_FOR_A_PIXEL *
	       (size.width ? (uint64_t)size.width * size.height : PIXELS_IF_UNKNOWN);
}

static int open_row(struct job *job)
{
	return media_field_open(&job->step->field, job->draft, job->row, &job->file)
		       ?: video_open(&job->video, &job->file.input)
		       ?: quota_take(&job->claim, job->step->field.binding->decoders, footprint_of(job->video.size))
		       ?: find_packets(job)
		       ?: video_list_frames(&job->video);
}

static uint64_t key_of(const struct job *job, uint64_t use)
{
	return key_derive(key_derive(draft_key(job->draft, job->row, KEY_FOR_OPS), CHOICE_DRAWS),
			  use);
}

static int open_frame(const struct job *job, const void *frame, struct image_input *input,
		      struct lazy_image *source)
{
	*input = (struct image_input){ frame, .codec = &codec_video_frame };
	return chain_open(job->step->chain.image, job->scratch, input, source);
}

static int note_size(struct frame_sink *sink, uint32_t number, const void *frame)
{
	const struct job *job = (struct job *)sink;
	struct image_input input;
	struct lazy_image source;
	struct size size;

	return open_frame(job, frame, &input, &source)
		       ?: chain_plan(job->step->chain.image, &source, key_of(job, 0), &size)
		       ?: draft_note(&job->draft->fields.at[job->step->values], 0,
				     (uint64_t)size.height << 32 | size.width);
}

/* With no op that fixes the size, the first video sets it for the batch. */
static int plan_sample(struct pipeline_step *step, struct draft *draft, size_t row)
{
	struct video_step *it = (struct video_step *)step;
	int result = soft_labels_check(&it->labels, draft, row);

	if (result == 0 && !row && !it->form.size.width) {
		within_media_remote(it->field.binding);
		scoped(job_end) struct job job = { { note_size }, it, draft, row, it->threads };

		result = open_row(&job) ?: FRAMES_RELISTED;
		while (result == FRAMES_RELISTED)
			result = video_read(&job.video, (uint32_t[]){ 0 }, 1, &job.sink);
	}
	return result;
}

static void plan_batch(struct pipeline_step *step, struct draft *draft)
{
	const struct video_step *it = (struct video_step *)step;
	const struct draft_field *values = &draft->fields.at[it->values];
	uint64_t shape[5];

	if (values->notes.count)
		output_reshape(draft, it->values,
			       3 + shape_of(it,
					    (struct size){ (uint32_t)*values->notes.at,
							   (uint32_t)(*values->notes.at >> 32) },
					    shape),
			       shape);
}

static int write_frame(struct frame_sink *sink, uint32_t number, const void *frame)
{
	const struct job *job = (struct job *)sink;
	const struct video_step *it = job->step;
	uint32_t frames = it->chain.frames, places = it->chain.count * frames;
	size_t size = job->draft->fields.at[it->values].row_size / places;
	uint8_t *to = draft_value(&job->draft->fields.at[it->values], job->row).data;
	double *times = output_of(job->draft, it->times, job->row);
	int err = 0;

	for (uint32_t i = 0; err == 0 && i < places; i++, to += size) {
		struct image_input input;
		struct lazy_image source;

		if (job->chosen[i] != number)
			continue;
		times[i] = frame_seconds(&job->video.frames, number);
		if (i % frames && job->chosen[i - 1] == number)
			memcpy(to, to - size, size);
		else
			err = open_frame(job, frame, &input, &source)
				      ?: chain_write(it->chain.image, &source,
						     key_of(job, i / frames),
						     &(struct placement){
							     to, size_in(it, job->draft) });
	}
	return err;
}

static int choose_and_read(struct job *job, struct time_span span)
{
	const struct video_chain *chain = &job->step->chain;
	size_t places = (size_t)chain->count * chain->frames, count = 0;
	uint32_t sorted[MAX_FRAMES_TAKEN];
	int err = video_chain_choose(chain, &job->video.frames, span,
				     &(struct rng){ key_of(job, CHOICE_DRAWS) }, job->chosen);

	if (err < 0)
		return err;
	qsort(memcpy(sorted, job->chosen, places * sizeof(*sorted)), places, sizeof(*sorted),
	      compare_frame_numbers);
	for (size_t i = 0; i < places; i++)
		if (!count || sorted[i] != sorted[count - 1])
			sorted[count++] = sorted[i];
	return video_read(&job->video, sorted, count, &job->sink);
}

static int run_sample(struct pipeline_step *step, struct draft *draft, size_t row, unsigned thread)
{
	struct video_step *it = (struct video_step *)step;
	within_media_remote(it->field.binding);
	scoped(job_end) struct job job = { { write_frame }, it, draft, row, &it->threads[thread] };
	struct time_span span;
	int result = media_field_span(&it->field, draft, row, &span) ?: open_row(&job) ?: FRAMES_RELISTED;

	while (result == FRAMES_RELISTED)
		result = choose_and_read(&job, span);
	return result;
}

/* All of a sample's frames are mixed alike, as if they were its channels. */
static void run_batch(struct pipeline_step *step, struct draft *draft)
{
	const struct video_step *it = (struct video_step *)step;

	if (it->labels.column != NO_FIELD)
		soft_labels_write(
			&it->labels, draft,
			&(struct tensor){ draft->fields.at[it->values].data, it->form.dtype,
					  it->form.channels * it->chain.count * it->chain.frames,
					  .room = size_in(it, draft) });
}

const struct step_ops step_video = {
	sizeof(struct video_step), bind,
	.close = close_step,	   .plan_sample = plan_sample,
	.plan_batch = plan_batch,  .run_sample = run_sample,
	.run_batch = run_batch,
};
