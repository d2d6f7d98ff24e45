/* Runs the audio ops. Unless they fix the shape, each file's header is read first to find it. */
#include "base/cleanup.h"
#include "base/options.h"
#include "base/parallel.h"
#include "codec/video/video.h"
#include "op/audio/render.h"
#include "pipeline/image/shapes.h"
#include "pipeline/media/media_field.h"

/* Far above the numbers that image ops derive their keys from. */
#define AUDIO_DRAWS (UINT64_MAX - 1)

/* What FFmpeg or libFLAC holds, beside the samples. */
#define DECODER_BYTES MIB

/* A table's durations may be rounded down to whole seconds, and then slowed to half the speed. */
#define ROUGH_DURATION 2

/* What a row's plan found. It is 0 until then. */
union note {
	uint64_t bits;
	struct {
		uint64_t length : 37, rate : 20, channels : 7;
	};
};

struct audio_step {
	struct pipeline_step step;
	struct audio_chain chain;
	struct media_field field;
	long values, length,
		rate; /* the first has the files' notes, the second the results' lengths */
	long dims;    /* NO_FIELD unless the result is ragged */
	bool is_fixed;
	bool is_soundtrack; /* of a video that is decoded too, from whose first frame time counts */
	struct audio_scratch threads[MAX_PARALLEL_THREADS];
};

/* It mustn't be moved. */
struct opened {
	struct media_file file;
	struct sound sound;
	struct audio_plan plan;
	uint64_t key, footprint;
};

static void opened_close(struct opened *it)
{
	sound_close(&it->sound);
	media_file_close(&it->file);
}

/* Returns how many dimensions it has. */
static uint32_t dims_of(const struct audio_chain *chain, struct audio_shape shape, uint64_t dims[2])
{
	bool has_rows = chain->log_mel || !chain->is_mono;

	dims[0] = shape.rows;
	dims[has_rows] = shape.length;
	return 1U + has_rows;
}

static int check_shape(struct audio_shape shape, int code)
{
	if (shape.rows * shape.length <= MAX_AUDIO_VALUES)
		return 0;
	return fail(code,
		    "the audio comes to more than the limit of %d values; add trim or random_span",
		    MAX_AUDIO_VALUES);
}

static int add_outputs(struct audio_step *it, struct schema *schema)
{
	const struct audio_chain *chain = &it->chain;
	struct field values = { .dtype = RF_FLOAT32 };
	double seconds = audio_chain_fixed_seconds(chain);
	struct audio_shape shape = audio_shape_of(chain, seconds, 0, 0);

	it->is_fixed = seconds > 0 && chain->rate && chain->is_mono;
	schema->has_unknown_sizes |= !it->is_fixed;
	shape.length = it->is_fixed ? shape.length : 0;
	values.ndim = dims_of(chain, shape, values.shape);
	values.ragged = chain->is_ragged && !it->is_fixed && it->field.binding->for_batches;
	it->rate = it->dims = NO_FIELD;
	if (check_shape(shape, EINVAL) < 0)
		return -EINVAL;
	if ((it->values = media_field_add_result(&it->field, schema, values)) < 0)
		return (int)it->values;
	if (values.ragged &&
	    (it->dims = add_beside(
		     schema, it->values, DIMS_SUFFIX,
		     (struct field){ .dtype = RF_INT64, .ndim = 1, .shape = { values.ndim } })) < 0)
		return (int)it->dims;
	it->length = add_beside(schema, it->values, ".length", (struct field){ .dtype = RF_INT64 });
	if (it->length < 0 || chain->rate)
		return (int)MIN(it->length, 0);
	it->rate = add_beside(schema, it->values, ".rate", (struct field){ .dtype = RF_INT64 });
	return (int)MIN(it->rate, 0);
}

static int bind_to_video(struct audio_step *it, const struct schema *schema)
{
	it->is_soundtrack = schema->entries.at[it->field.columns[0]].decoded_as & 1U << FILE_VIDEO;
	for (uint32_t i = 0; it->is_soundtrack && i < it->chain.count; i++)
		if (it->chain.ops[i].kind == AUDIO_RANDOM_SPAN)
			return fail(EINVAL,
				    "audio: random_span wouldn't keep in step with the video; "
				    "give both the same span");
	return 0;
}

/* Under any name, as text, tokens or bytes. A single number cannot be one. */
static bool may_have_transcript(const struct schema *schema)
{
	for (size_t i = 0; i < schema->dataset->columns.count; i++) {
		const struct field *field = schema_field(schema, i);

		if (schema->entries.at[i].is_delivered && (field->ragged || field->ndim) &&
		    !same_text(field->name, KEY_FIELD))
			return true;
	}
	return false;
}

static int bind(struct pipeline_step *step, const struct step_binding *binding)
{
	const struct named_options *named = named_options(binding->options);
	struct audio_step *it = (struct audio_step *)step;
	int err;

	if (!named->audio)
		return named->audio_field ? fail(EINVAL, "audio_field is set, but audio isn't") : 0;
	err = audio_chain_parse(&it->chain, named->audio)
		      ?: media_field_bind(&it->field, binding, FILE_AUDIO, named->audio_field,
					  &it->chain.span)
		      ?: bind_to_video(it, binding->schema)
		      ?: add_outputs(it, binding->schema);
	if (err < 0)
		return err;
	it->chain.may_have_transcript = may_have_transcript(binding->schema);
	step->table = binding->schema->dataset->columns.at[it->field.columns[0]].table;
	return 1;
}

static void close_step(struct pipeline_step *step)
{
	struct audio_step *it = (struct audio_step *)step;

	for (size_t i = 0; i < MAX_PARALLEL_THREADS; i++)
		audio_scratch_free(&it->threads[i]);
	audio_chain_free(&it->chain);
}

static int plan_sound(const struct audio_step *it, struct time_span span, struct opened *opened)
{
	const struct sound *sound = &opened->sound;
	double seconds = sound->length == UNKNOWN_LENGTH ? INFINITY
							 : (double)sound->length / sound->rate;
	double video_start = NAN, delay;
	int err = it->is_soundtrack ? video_find_start(&opened->file.input, &video_start) : 0;

	delay = isnan(sound->start - video_start) ? 0 : sound->start - video_start;
	if (err == 0 && fabs(delay) > MAX_MEDIA_SECONDS)
		return fail_too_long();
	err = err
		      ?: audio_chain_plan(&it->chain, span, seconds + delay, opened->key,
					  &opened->plan);
	opened->plan.start -= delay;
	return err;
}

static int open_row(const struct audio_step *it, const struct draft *draft, size_t row,
		    union note known, struct opened *opened)
{
	struct sound *sound = &opened->sound;
	struct time_span span;
	int64_t result = media_field_span(&it->field, draft, row, &span)
				 ?: media_field_open(&it->field, draft, row, &opened->file)
				 ?: sound_open(sound, &opened->file.input);

	if (result == 0 && known.length && sound->length == UNKNOWN_LENGTH)
		sound->length = known.length;
	if (result < 0 ||
	    (audio_chain_needs_length(&it->chain) && (result = sound_measure(sound)) < 0))
		return (int)result;
	opened->key = key_derive(draft_key(draft, row, KEY_FOR_OPS), AUDIO_DRAWS);
	result = plan_sound(it, span, opened) ?: audio_footprint(&it->chain, &opened->plan, sound);
	opened->footprint = (uint64_t)result + DECODER_BYTES;
	return (int)MIN(result, 0);
}

static union note note_of(const struct sound *sound)
{
	return (union note){ .length = sound->length == UNKNOWN_LENGTH ? 0 : sound->length,
			     .rate = sound->rate,
			     .channels = sound->channels };
}

/* The rows that have been planned all agree, so any one stands for them. */
static union note any_note(const struct draft_field *values)
{
	vec_each (note, &values->notes)
		if (*note)
			return (union note){ *note };
	return (union note){ 0 };
}

static int check_agrees(const struct audio_chain *chain, const struct sound *sound,
			union note other)
{
	if (other.bits && !chain->rate && other.rate != sound->rate)
		return fail(EINVAL,
			    "it is at %u Hz, but others in its batch are at %u; add an op such as "
			    "resample(%u)",
			    sound->rate, (uint32_t)other.rate, (uint32_t)other.rate);
	if (other.bits && !chain->is_mono && other.channels != sound->channels)
		return fail(EINVAL, "it has %u channels, but others in its batch have %u; add mono",
			    sound->channels, (uint32_t)other.channels);
	return 0;
}

/* A batch that was filled by a wrong duration could be many times too large. */
static int check_is_as_listed(const struct audio_step *it, const struct draft *draft, size_t row,
			      double seconds)
{
	const struct step_binding *binding = it->field.binding;
	const char *field = binding->options->length_field;
	double listed;

	if (!binding->for_batches || named_options(binding->options)->max_seconds == RF_NONE)
		return 0;
	listed = draft->schema->dataset->lengths.at[draft->indices.samples.at[row]] / 1000.0;
	if (seconds <= listed + (field || it->is_soundtrack ? ROUGH_DURATION : 0.002))
		return 0;
	if (field)
		return fail(EBADMSG, "it comes to %g s, but its %s allows for %g", seconds, field,
			    listed);
	return fail(ESTALE,
		    "it comes to %g s, but the index allows for %g, so it has changed; run "
		    "'ringfeed cache clear', or make the index file again",
		    seconds, listed);
}

static int plan_sample(struct pipeline_step *step, struct draft *draft, size_t row)
{
	const struct audio_step *it = (struct audio_step *)step;
	struct draft_field *values = &draft->fields.at[it->values];
	struct draft_field *lengths = &draft->fields.at[it->length];
	within_media_remote(it->field.binding);
	scoped(opened_close) struct opened opened = { 0 };
	struct audio_shape shape;
	int err;

	if (it->is_fixed)
		return 0;
	err = draft_note(values, row, 0) ?: draft_note(lengths, row, 0)
		      ?: open_row(it, draft, row, (union note){ 0 }, &opened)
		      ?: check_agrees(&it->chain, &opened.sound, any_note(values)) ?: check_is_as_listed(it, draft, row, opened.plan.total);
	if (err < 0)
		return err;
	shape = audio_shape_of(&it->chain, opened.plan.total, opened.sound.rate,
			       opened.sound.channels);
	if (values->is_ragged)
		output_plan(draft, it->values, row,
			    MIN(shape.rows * shape.length, MAX_AUDIO_VALUES));
	return check_shape(shape, EBADMSG) ?: draft_note(values, row, note_of(&opened.sound).bits)
		       ?: draft_note(lengths, row, shape.length);
}

static void plan_batch(struct pipeline_step *step, struct draft *draft)
{
	const struct audio_step *it = (struct audio_step *)step;
	union note note = any_note(&draft->fields.at[it->values]);
	struct audio_shape shape;
	uint64_t dims[2];

	if (!note.bits || it->dims != NO_FIELD)
		return;
	shape = audio_shape_of(&it->chain, 0, (uint32_t)note.rate, (uint32_t)note.channels);
	vec_each (length, &draft->fields.at[it->length].notes)
		shape.length = MAX(shape.length, *length);
	output_reshape(draft, it->values, dims_of(&it->chain, shape, dims), dims);
}

static struct audio_output begin_output(const struct audio_step *it, const struct draft *draft,
					size_t row)
{
	const struct layout_field *layout = &draft->fields.at[it->values].layout;
	struct audio_output output = { output_of(draft, it->values, row) };
	uint64_t dims[2];

	if (it->dims == NO_FIELD) {
		output.stride = layout->shape[layout->ndim - 1];
		return output;
	}
	output.stride = draft->fields.at[it->length].notes.at[row];
	dims_of(&it->chain,
		(struct audio_shape){ draft_value_length(&draft->fields.at[it->values], row) /
					      output.stride,
				      output.stride },
		dims);
	shaped_begin(&(struct shaped){ it->values, it->dims }, draft, row, dims);
	return output;
}

static int run_sample(struct pipeline_step *step, struct draft *draft, size_t row, unsigned thread)
{
	struct audio_step *it = (struct audio_step *)step;
	const struct draft_field *values = &draft->fields.at[it->values];
	struct audio_output output = begin_output(it, draft, row);
	union note note = { it->is_fixed ? 0 : values->notes.at[row] };
	within_media_remote(it->field.binding);
	scoped(quota_release) struct quota_claim claim = { 0 };
	scoped(opened_close) struct opened opened = { 0 };
	int err = open_row(it, draft, row, note, &opened);

	if (err == 0 && note.bits && note.bits != note_of(&opened.sound).bits)
		return fail(ESTALE, "it changed while it was being read");
	err = err ?: quota_take(&claim, it->field.binding->decoders, opened.footprint)
		      ?: audio_render(&it->chain, &opened.plan, opened.key, &opened.sound,
				      &it->threads[thread], &output);
	*(int64_t *)output_of(draft, it->length, row) = (int64_t)output.signal;
	if (it->rate != NO_FIELD)
		*(int64_t *)output_of(draft, it->rate, row) = opened.sound.rate;
	return err;
}

const struct step_ops step_audio = {
	sizeof(struct audio_step), bind,
	.close = close_step,	   .plan_sample = plan_sample,
	.plan_batch = plan_batch,  .run_sample = run_sample,
};
