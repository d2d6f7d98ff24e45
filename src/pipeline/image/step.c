/* Sizes each sample's results, from its header alone, and then makes them. */
#include "base/cleanup.h"
#include "pipeline/image/image_step.h"

struct sample_hints {
	struct hints hints; /* first, for its callbacks to find the rest */
	struct hint_file *file;
	uint64_t sample;
	uint8_t *data;
};

/* One of a row's sources, once it is open. It mustn't be moved. */
struct opened {
	struct image_step *step;
	struct draft *draft;
	size_t row, number;
	struct image_thread *thread;
	struct image_input input;
	struct lazy_image source;
};

static void free_thread(struct image_thread *thread)
{
	image_scratch_free(take(thread->scratch));
	given_objects_free(&thread->given);
}

static void close_step(struct pipeline_step *step)
{
	struct image_step *it = (struct image_step *)step;

	for (size_t i = 0; i < MAX_PARALLEL_THREADS; i++)
		free_thread(&it->threads[i]);
	hint_file_close(&it->hint_file);
	vec_each (source, &it->sources)
		vec_free(&source->columns);
	vec_free(&it->sources);
	vec_free(&it->results);
	vec_free(&it->masks);
	object_fields_free(&it->objects);
	recipe_free(&it->recipe);
}

/* The last steps of a window take from neighbouring buckets, and all get the middle one's size. */
static struct size bucket_of(const struct image_step *it, const struct draft *draft)
{
	const piece_vec *pieces = &draft->indices.pieces;
	size_t counts[MAX_ASPECT_BUCKETS] = { 0 }, bucket = 0;

	if (!pieces->count)
		return it->buckets
			.at[draft->schema->dataset->lengths.at[draft->indices.samples.at[0]]];
	vec_each (piece, pieces)
		counts[piece->length]++;
	for (size_t seen = counts[0]; seen <= pieces->count / 2; seen += counts[bucket])
		bucket++;
	return it->buckets.at[bucket];
}

static int open_source(struct opened *it)
{
	const struct image_step *step = it->step;
	int err = image_field_read(&step->sources.at[it->number], it->draft, it->row, &it->input);

	if (err == 0 && !it->number && has_objects(&step->objects)) {
		err = object_fields_read(&step->objects, it->draft, it->row, &it->thread->given);
		it->input.objects = &it->thread->given.objects;
	}
	if (step->buckets.count)
		it->input.bucket = bucket_of(step, it->draft);
	return err
		       ?: chain_open(step->results.at->chain, &it->thread->scratch, &it->input,
				     &it->source);
}

/* The numbers are far above those of an op's own streams. */
static uint64_t key_of(const struct opened *it, const struct image_result *result, uint32_t view)
{
	uint64_t key = draft_key(it->draft, it->row, KEY_FOR_OPS);

	return result->draws || view ? key_derive(key, (uint64_t)(result->draws + 1) << 32 | view)
				     : key;
}

static struct moved_image moved_by_first(const struct opened *it, struct size size)
{
	const struct image_result *first = it->step->results.at;

	return (struct moved_image){ first->chain, &it->source, key_of(it, first, 0), size,
				     it->step->objects.boxes == NO_FIELD
					     ? NULL
					     : &it->thread->scratch->objects };
}

/* With no op that fixes the size, the first image sets it for the batch, unless all count. */
static bool needs_plan(const struct image_step *it, const struct image_result *result, size_t row)
{
	bool has_ragged_targets = has_objects(&it->objects);

	vec_each (mask, &it->masks)
		has_ragged_targets |= mask->kind == MASK_OF_OBJECTS;
	return (result == it->results.at && has_ragged_targets) ||
	       (!result->form.size.width &&
		(!row || result->form.is_ragged || result->form.is_padded));
}

static int plan_result(const struct opened *it, const struct image_result *result)
{
	struct draft_field *pixels = &it->draft->fields.at[result->pixels.values];
	const struct image_step *step = it->step;
	struct size size;
	int err = chain_plan(result->chain, &it->source, key_of(it, result, 0), &size);

	if (err < 0 ||
	    (err = draft_note(pixels, it->row, (uint64_t)size.height << 32 | size.width)) < 0)
		return err;
	if (pixels->is_ragged)
		output_plan(it->draft, result->pixels.values, it->row,
			    (uint64_t)size.width * size.height * result->form.channels);
	if (result != step->results.at)
		return 0;
	if (has_objects(&step->objects))
		object_fields_plan(&step->objects, it->draft, it->row, &it->thread->given,
				   &it->thread->scratch->objects);
	return mask_fields_plan(&step->masks, it->draft, it->row,
				(struct moved_image[]){ moved_by_first(it, size) });
}

static int plan_sample(struct pipeline_step *step, struct draft *draft, size_t row)
{
	struct image_step *it = (struct image_step *)step;
	int err = soft_labels_check(&it->labels, draft, row);

	hint_file_prefetch(&it->hint_file, (uint64_t)draft->indices.samples.at[row]);
	vec_each (result, &it->results) {
		if (err == 0 && needs_plan(it, result, row)) {
			struct opened opened = { it, draft, row, result->source, it->threads };

			err = open_source(&opened) ?: plan_result(&opened, result);
		}
	}
	return err;
}

static struct size noted_size(uint64_t note)
{
	return (struct size){ (uint32_t)note, (uint32_t)(note >> 32) };
}

static struct size find_room(const struct image_result *result, const struct draft_field *pixels)
{
	struct size room = noted_size(pixels->notes.at[0]);
	uint32_t multiple = result->chain->settings.pad_batch.multiple;

	if (!result->form.is_padded)
		return room;
	vec_each (note, &pixels->notes)
		room = (struct size){ MAX(room.width, noted_size(*note).width),
				      MAX(room.height, noted_size(*note).height) };
	return (struct size){ (uint32_t)divide_up(room.width, multiple) * multiple,
			      (uint32_t)divide_up(room.height, multiple) * multiple };
}

static void plan_batch(struct pipeline_step *step, struct draft *draft)
{
	struct image_step *it = (struct image_step *)step;

	vec_each (result, &it->results) {
		const struct draft_field *pixels = &draft->fields.at[result->pixels.values];
		uint64_t shape[4];
		struct size room;

		if (result->form.size.width || pixels->is_ragged || !pixels->notes.count)
			continue;
		room = find_room(result, pixels);
		output_reshape(draft, result->pixels.values, result_shape(result, room, shape),
			       shape);
		output_reshape(draft, result->mask, 2, (uint64_t[]){ room.height, room.width });
		if (result == it->results.at)
			mask_fields_reshape(&it->masks, draft, room);
	}
}

static struct size room_of(const struct image_result *result, const struct draft *draft, size_t row)
{
	const struct draft_field *pixels = &draft->fields.at[result->pixels.values];
	const uint64_t *sides = pixels->layout.shape + (result->form.views > 0) + !result->form.hwc;

	return pixels->is_ragged ? noted_size(pixels->notes.at[row])
				 : (struct size){ (uint32_t)sides[1], (uint32_t)sides[0] };
}

static void write_sizes(const struct opened *it, const struct image_result *result,
			struct size size, struct size room)
{
	uint8_t *mask = output_of(it->draft, result->mask, it->row);
	uint64_t shape[4];

	result_shape(result, size, shape);
	if (result->pixels.dims != NO_FIELD)
		shaped_begin(&result->pixels, it->draft, it->row, shape);
	if (result->size != NO_FIELD)
		memcpy(output_of(it->draft, result->size, it->row),
		       (int64_t[]){ size.height, size.width }, 2 * sizeof(int64_t));
	for (uint32_t y = 0; mask && y < room.height; y++, mask += room.width) {
		size_t used = y < size.height ? size.width : 0;

		memset((uint8_t *)memset(mask, true, used) + used, false, room.width - used);
	}
}

static void *view_of(const struct opened *it, long field, uint32_t view, uint32_t views)
{
	return field == NO_FIELD ? NULL
				 : (uint8_t *)output_of(it->draft, field, it->row) +
					   it->draft->fields.at[field].row_size / views * view;
}

static int write_result(const struct opened *it, const struct image_result *result)
{
	struct size room = room_of(result, it->draft, it->row);
	const struct image_step *step = it->step;
	uint32_t views = MAX(result->form.views, 1);
	struct placement placement = { 0 };

	for (uint32_t view = 0; view < views; view++) {
		int err;

		placement = (struct placement){ view_of(it, result->pixels.values, view, views),
						room, view_of(it, result->crop, view, views) };
		if ((err = chain_write(result->chain, &it->source, key_of(it, result, view),
				       &placement)) < 0)
			return err;
	}
	write_sizes(it, result, placement.size, room);
	if (result != step->results.at)
		return 0;
	if (object_fields_check(&step->objects, &it->thread->given, &it->thread->scratch->objects) <
	    0)
		return -EINVAL;
	if (has_objects(&step->objects))
		object_fields_write(&step->objects, it->draft, it->row, &it->thread->given,
				    &it->thread->scratch->objects, placement.size);
	return mask_fields_write(&step->masks, it->draft, it->row,
				 (struct moved_image[]){ moved_by_first(it, placement.size) });
}

/* For several views, it decodes all that they read, once. */
static int share_source(struct opened *it, struct shared_source *shared)
{
	uint32_t views = 0;
	int err = 0;

	vec_each (result, &it->step->results)
		views += result->source == it->number ? MAX(result->form.views, 1) : 0;
	if (views == 1 || it->input.raw_channels)
		return 0;
	it->source.shared = shared;
	vec_each (result, &it->step->results)
		for (uint32_t view = 0;
		     err == 0 && result->source == it->number && view < MAX(result->form.views, 1);
		     view++)
			err = chain_plan(result->chain, &it->source, key_of(it, result, view),
					 &(struct size){ 0 });
	return err ?: lazy_share(&it->source);
}

static uint8_t *load_hints(struct hints *hints, size_t *room)
{
	struct sample_hints *it = (struct sample_hints *)hints;

	*room = hint_file_read(it->file, it->sample, it->data);
	return *room ? it->data : NULL;
}

static void store_hints(struct hints *hints, size_t size)
{
	const struct sample_hints *it = (struct sample_hints *)hints;

	hint_file_write(it->file, it->sample, it->data, size);
}

static int run_sample(struct pipeline_step *step, struct draft *draft, size_t row, unsigned thread)
{
	struct image_step *it = (struct image_step *)step;
	uint8_t buffer[MAX_HINTS];
	struct sample_hints hints = { { load_hints, store_hints },
				      &it->hint_file,
				      (uint64_t)draft->indices.samples.at[row],
				      buffer };
	int err = 0;

	for (size_t number = 0; err == 0 && number < it->sources.count; number++) {
		struct opened opened = { it, draft, row, number, &it->threads[thread] };
		struct shared_source shared = { 0 };

		err = open_source(&opened);
		opened.input.hints = !number && it->hint_file.dataset ? &hints.hints : NULL;
		err = err ?: share_source(&opened, &shared);
		vec_each (result, &it->results)
			if (err == 0 && result->source == number)
				err = write_result(&opened, result);
		chain_close(&opened.thread->scratch, &opened.source);
	}
	return err;
}

static void run_batch(struct pipeline_step *step, struct draft *draft)
{
	struct image_step *it = (struct image_step *)step;
	const struct image_result *first = it->results.at;

	if (it->labels.column != NO_FIELD)
		soft_labels_write(&it->labels, draft,
				  &(struct tensor){ draft->fields.at[first->pixels.values].data,
						    first->form.dtype, first->form.channels,
						    first->form.hwc,
						    .room = room_of(first, draft, 0) });
	/* A first batch has more threads than those that follow. */
	for (size_t i = it->usual_threads; i < MAX_PARALLEL_THREADS; i++)
		free_thread(&it->threads[i]);
}

const struct step_ops step_image = {
	sizeof(struct image_step),  image_step_bind,	      .close = close_step,
	.plan_sample = plan_sample, .plan_batch = plan_batch, .run_sample = run_sample,
	.run_batch = run_batch,
};
