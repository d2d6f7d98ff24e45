/* The step that runs a chain of ops on a field of images. */
#include "base/cleanup.h"
#include "base/options.h"
#include "base/parallel.h"
#include "batch/step.h"
#include "dataset/hint_file.h"
#include "format/images/image_folder.h"
#include "op/chain.h"

#define DIMS_SUFFIX ".dims"

struct image_step {
	struct pipeline_step step;
	struct op_chain *chain;
	VEC(uint32_t) columns; /* each sample's image is in one; the result replaces the first */
	struct image_input layout; /* of raw pixels, or zeroed */
	struct image_output output;
	long pixels, dims, crop; /* the outputs; the last two may be NO_FIELD */
	struct image_scratch *scratches[MAX_PARALLEL_THREADS];
	unsigned threads;
	struct hint_file hint_file; /* zeroed if there is to be none */
};

struct sample_hints {
	struct hints hints; /* first, for its callbacks to find the rest */
	struct hint_file *file;
	uint64_t sample;
	uint8_t *data;
};

static bool is_channel_count(uint64_t extent)
{
	return extent == 1 || extent == 3 || extent == 4;
}

/* Whether the field could hold images. Raw ones are [h,w], [h,w,c] or else [c,h,w]. */
static bool find_layout(const struct field *field, struct image_input *layout)
{
	const uint64_t *shape = field->shape;
	bool planar = field->ndim == 3 && !is_channel_count(shape[2]);

	*layout = (struct image_input){ 0 };
	if (field->ragged)
		return field->opaque;
	if (field->dtype != RF_UINT8 || field->ndim < 2 || field->ndim > 3 ||
	    (planar && !is_channel_count(shape[0])) || !field_bytes(field) ||
	    shape[planar] * shape[planar + 1] > MAX_PIXELS)
		return false;
	layout->size = field_bytes(field);
	layout->raw_size = (struct size){ (uint32_t)shape[planar + 1], (uint32_t)shape[planar] };
	layout->raw_channels = field->ndim == 2 ? 1 : (uint32_t)shape[planar ? 0 : 2];
	layout->raw_is_planar = planar;
	return true;
}

static bool is_extension(const char *name)
{
	struct phrase file = { "" };

	text_append(file.text, sizeof(file.text), ".%s", name);
	return !strchr(name, '.') && has_image_extension(file.text);
}

static bool is_usual_name(const char *name)
{
	static const char *const names[] = { "image", "images", "img", "image/encoded" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (same_text_in_any_case(name, names[i]))
			return true;
	return is_extension(name) || text_ends_with(name, ".image");
}

static int find_named(struct image_step *it, const struct dataset *dataset, const char *name)
{
	vec_each (column, &dataset->columns) {
		if (!same_text_in_any_case(column->field.name, name))
			continue;
		if (!find_layout(&column->field, &it->layout))
			return fail(EINVAL,
				    "image_field: %s is %s, but images are encoded bytes, or uint8 "
				    "[h,w], [h,w,c] or [c,h,w]",
				    name, field_phrase(&column->field).text);
		return vec_push(&it->columns, (uint32_t)(column - dataset->columns.at));
	}
	return fail(EINVAL, "image_field: no field named %s is delivered", name);
}

/* An archive made from a folder has jpg for some samples and png for others. */
static bool are_alternatives(const struct image_step *it, const struct dataset *dataset)
{
	vec_each (number, &it->columns) {
		const struct field *field = &dataset->columns.at[*number].field;

		if (!field->optional || !is_extension(field->name))
			return false;
	}
	return true;
}

static int find_obvious(struct image_step *it, struct dataset *dataset)
{
	char names[256] = "";

	for (int by_name = 1; by_name >= 0 && !it->columns.count; by_name--) {
		vec_each (column, &dataset->columns) {
			struct image_input layout;

			if ((by_name && !is_usual_name(column->field.name)) ||
			    !find_layout(&column->field, &layout))
				continue;
			it->layout = layout;
			text_append(names, sizeof(names), "%s%s", *names ? ", " : "",
				    column->field.name);
			if (vec_push(&it->columns, (uint32_t)(column - dataset->columns.at)) < 0)
				return -ENOMEM;
		}
	}
	if (!it->columns.count)
		return fail(EINVAL, "image is set, but no field holds bytes, or uint8 [h,w], "
				    "[h,w,c] or [c,h,w]");
	if (it->columns.count == 1)
		return 0;
	if (!are_alternatives(it, dataset))
		return fail(EINVAL, "any of %s could be the image; set image_field", names);
	strcpy(dataset->columns.at[it->columns.at[0]].field.name, "image");
	return 0;
}

/* Only the first of several images that lie end to end would be decoded. */
static int check_is_single(const struct dataset *dataset, const struct column *column)
{
	const field_vec *fields = &dataset->tables.at[column->table].fields;
	char name[FIELD_NAME_MAX + sizeof(".lengths")];

	snprintf(name, sizeof(name), "%s.lengths", fields->at[column->value].name);
	if (column->field.opaque && fields_find(fields, name, strlen(name), 0) >= 0)
		return fail(EINVAL, "image ops take one image for each sample, but %s has a list",
			    column->field.name);
	return 0;
}

static void shape_of(const struct image_step *it, struct size size, uint64_t shape[3])
{
	bool hwc = it->output.hwc;

	shape[hwc ? 2 : 0] = it->output.channels;
	shape[!hwc] = size.height;
	shape[!hwc + 1] = size.width;
}

static struct size size_of(const struct image_step *it, const uint64_t shape[3])
{
	return (struct size){ (uint32_t)shape[!it->output.hwc + 1],
			      (uint32_t)shape[!it->output.hwc] };
}

static int add_outputs(struct image_step *it, struct schema *schema)
{
	static const struct field dims = { .dtype = RF_INT64, .ndim = 1, .shape = { 3 } };
	static const struct field crop = { .dtype = RF_FLOAT32,
					   .ndim = 1,
					   .shape = { CROP_NUMBERS } };
	static const struct field affine = { .dtype = RF_FLOAT32, .ndim = 2, .shape = { 2, 3 } };
	const char *name = schema_field(schema, it->columns.at[0])->name;
	struct field pixels = { .dtype = it->output.dtype,
				.ragged = it->output.is_ragged,
				.ndim = 3 };

	shape_of(it, it->output.size, pixels.shape);
	schema->has_unknown_sizes |= !it->output.size.width;
	it->dims = it->crop = NO_FIELD;
	if ((it->pixels = schema_replace(schema, it->columns.at[0], pixels, FROM_SAMPLE_STEP)) < 0)
		return (int)it->pixels;
	if (pixels.ragged &&
	    (it->dims = schema_add(schema, field_named_after(dims, name, DIMS_SUFFIX),
				   FROM_SAMPLE_STEP)) < 0)
		return (int)it->dims;
	if (it->output.keeps_crop &&
	    (it->crop = schema_add(schema,
				   it->output.crop_is_affine
					   ? field_named_after(affine, name, AFFINE_SUFFIX)
					   : field_named_after(crop, name, CROP_SUFFIX),
				   FROM_SAMPLE_STEP)) < 0)
		return (int)it->crop;
	return 1;
}

static int bind(struct pipeline_step *step, const struct step_binding *binding)
{
	struct image_step *it = (struct image_step *)step;
	const struct rf_options *options = binding->options;
	struct dataset *dataset = binding->schema->dataset;
	int err;

	if (!options->image)
		return options->image_field ? fail(EINVAL, "image_field is set, but image isn't")
					    : 0;
	err = chain_parse(options->image, &it->chain);
	if (err == 0)
		err = options->image_field ? find_named(it, dataset, options->image_field)
					   : find_obvious(it, dataset);
	if (err < 0 ||
	    (err = check_is_single(dataset, &dataset->columns.at[it->columns.at[0]])) < 0 ||
	    (err = chain_output(it->chain, &it->layout, &it->output)) < 0)
		return err;
	it->output.is_ragged &= binding->for_batches;
	step->table = dataset->columns.at[it->columns.at[0]].table;
	if (named_options(options)->jpeg_hints && !it->layout.raw_channels)
		it->hint_file.dataset = dataset;
	step->is_cheap = it->layout.raw_channels;
	it->threads = binding->threads;
	return add_outputs(it, binding->schema);
}

static void close_step(struct pipeline_step *step)
{
	struct image_step *it = (struct image_step *)step;

	for (size_t i = 0; i < MAX_PARALLEL_THREADS; i++)
		image_scratch_free(it->scratches[i]);
	hint_file_close(&it->hint_file);
	vec_free(&it->columns);
	free(it->chain);
}

static int find_input(const struct image_step *it, const struct draft *draft, size_t row,
		      struct image_input *input)
{
	*input = it->layout;
	input->size = 0;
	input->key = draft_key(draft, row, KEY_FOR_OPS);
	vec_each (column, &it->columns) {
		struct slice value = draft_value(&draft->fields.at[*column], row);

		if (value.size && input->size)
			return fail(EBADMSG, "it has a %s and another image; set image_field",
				    draft->fields.at[*column].layout.name);
		if (!input->size) {
			input->data = value.data;
			input->size = value.size;
		}
	}
	return 0;
}

static int measure(struct image_step *it, const struct image_input *input, unsigned thread,
		   uint64_t shape[3])
{
	struct size size;
	int err = chain_measure(it->chain, &it->scratches[thread], input, &size);

	shape_of(it, size, shape);
	return err;
}

/* With no op that fixes the size, the first image sets it for the batch, unless it is ragged. */
static int plan(struct pipeline_step *step, struct draft *draft, size_t row)
{
	struct image_step *it = (struct image_step *)step;
	struct draft_field *pixels = &draft->fields.at[it->pixels];
	struct image_input input;
	uint64_t shape[3];
	int err;

	hint_file_prefetch(&it->hint_file, (uint64_t)draft->indices.samples.at[row]);
	if (it->output.size.width || (row && !pixels->is_ragged))
		return 0;
	if ((err = find_input(it, draft, row, &input)) < 0 ||
	    (err = measure(it, &input, 0, shape)) < 0)
		return err;
	if (pixels->is_ragged) {
		pixels->slices.at[row].size = shape[0] * shape[1] * shape[2] *
					      rf_dtype_size(it->output.dtype);
	} else if (memcmp(pixels->layout.shape, shape, sizeof(shape)) != 0) {
		draft_set_shape(pixels, 3, shape);
		draft->has_reshaped = true;
	}
	return 0;
}

static void *output_of(const struct draft *draft, long field, size_t row)
{
	return field == NO_FIELD ? NULL : draft_value(&draft->fields.at[field], row).data;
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

static int run(struct pipeline_step *step, struct draft *draft, size_t row, unsigned thread)
{
	struct image_step *it = (struct image_step *)step;
	uint64_t *dims = output_of(draft, it->dims, row);
	uint8_t buffer[MAX_HINTS];
	struct sample_hints hints = { { load_hints, store_hints },
				      &it->hint_file,
				      (uint64_t)draft->indices.samples.at[row],
				      buffer };
	struct image_input input;
	int err = find_input(it, draft, row, &input);

	input.hints = it->hint_file.dataset ? &hints.hints : NULL;
	if (err < 0 || (dims && (err = measure(it, &input, thread, dims)) < 0))
		return err;
	return chain_run(it->chain, &it->scratches[thread], &input,
			 size_of(it, dims ?: draft->fields.at[it->pixels].layout.shape),
			 output_of(draft, it->pixels, row), output_of(draft, it->crop, row));
}

/* A first batch has more threads than those that follow. */
static void free_spare_scratches(struct pipeline_step *step, struct draft *draft)
{
	struct image_step *it = (struct image_step *)step;

	for (size_t i = it->threads; i < MAX_PARALLEL_THREADS; i++)
		image_scratch_free(take(it->scratches[i]));
}

const struct step_ops step_image = { sizeof(struct image_step), bind,
				     .close = close_step,	.plan_sample = plan,
				     .run_sample = run,		.run_batch = free_spare_scratches };
