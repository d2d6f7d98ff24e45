#include "pipeline/imaging.h"

#include "base/cleanup.h"
#include "format/images/image_folder.h"

void imaging_free(struct imaging *imaging)
{
	free(take(imaging->chain));
	vec_free(&imaging->columns);
}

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

static int find_named(struct imaging *imaging, const struct dataset *dataset, const char *name)
{
	vec_each (column, &dataset->columns) {
		if (!same_text_in_any_case(column->field.name, name))
			continue;
		if (!find_layout(&column->field, &imaging->layout))
			return fail(EINVAL,
				    "image_field: %s is %s, but images are encoded bytes, or uint8 "
				    "[h,w], [h,w,c] or [c,h,w]",
				    name, field_phrase(&column->field).text);
		return vec_push(&imaging->columns, (uint32_t)(column - dataset->columns.at));
	}
	return fail(EINVAL, "image_field: no field named %s is delivered", name);
}

/* An archive made from a folder has jpg for some samples and png for others. */
static bool are_alternatives(const struct imaging *imaging, const struct dataset *dataset)
{
	vec_each (number, &imaging->columns) {
		const struct field *field = &dataset->columns.at[*number].field;

		if (!field->optional || !is_extension(field->name))
			return false;
	}
	return true;
}

static int find_obvious(struct imaging *imaging, struct dataset *dataset)
{
	char names[256] = "";

	for (int by_name = 1; by_name >= 0 && !imaging->columns.count; by_name--) {
		vec_each (column, &dataset->columns) {
			struct image_input layout;

			if ((by_name && !is_usual_name(column->field.name)) ||
			    !find_layout(&column->field, &layout))
				continue;
			imaging->layout = layout;
			text_append(names, sizeof(names), "%s%s", *names ? ", " : "",
				    column->field.name);
			if (vec_push(&imaging->columns, (uint32_t)(column - dataset->columns.at)) <
			    0)
				return -ENOMEM;
		}
	}
	if (!imaging->columns.count)
		return fail(EINVAL, "image is set, but no field holds bytes, or uint8 [h,w], "
				    "[h,w,c] or [c,h,w]");
	if (imaging->columns.count == 1)
		return 0;
	if (!are_alternatives(imaging, dataset))
		return fail(EINVAL, "any of %s could be the image; set image_field", names);
	strcpy(dataset->columns.at[imaging->columns.at[0]].field.name, "image");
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

int imaging_init(struct imaging *imaging, struct dataset *dataset, const struct rf_options *options)
{
	int err;

	*imaging = (struct imaging){ 0 };
	if (!options->image)
		return options->image_field ? fail(EINVAL, "image_field is set, but image isn't")
					    : 0;
	err = chain_parse(options->image, &imaging->chain);
	if (err == 0)
		err = options->image_field ? find_named(imaging, dataset, options->image_field)
					   : find_obvious(imaging, dataset);
	if (err == 0)
		err = check_is_single(dataset, &dataset->columns.at[imaging->columns.at[0]]);
	return err < 0 ? err : chain_output(imaging->chain, &imaging->layout, &imaging->output);
}

int imaging_input(const struct imaging *imaging, const struct target *target, size_t row,
		  struct image_input *input)
{
	*input = imaging->layout;
	input->size = 0;
	vec_each (column, &imaging->columns) {
		const struct layout_field *field = &target->fields[*column];
		size_t size;
		const uint8_t *data = target_value(target, field, row, &size);

		if (size && input->size)
			return fail(EBADMSG, "it has a %s and another image; set image_field",
				    field->name);
		if (!input->size) {
			input->data = data;
			input->size = size;
		}
	}
	return 0;
}

uint64_t imaging_bytes(const struct imaging *imaging, struct size size)
{
	return (uint64_t)size.width * size.height * imaging->output.channels *
	       rf_dtype_size(imaging->output.dtype);
}

void imaging_shape(const struct imaging *imaging, struct size size, uint64_t shape[3])
{
	bool hwc = imaging->output.hwc;

	shape[hwc ? 2 : 0] = imaging->output.channels;
	shape[!hwc] = size.height;
	shape[!hwc + 1] = size.width;
}

void imaging_describe(const struct imaging *imaging, struct size size, uint64_t at, size_t rows,
		      struct layout_field *field)
{
	field->dtype = imaging->output.dtype;
	field->ndim = 3;
	imaging_shape(imaging, size, field->shape);
	field->data_at = at;
	field->bytes = rows * imaging_bytes(imaging, size);
	field->offsets_at = 0;
}

struct field imaging_shape_field(const struct imaging *imaging, const struct dataset *dataset)
{
	struct field field = { .dtype = RF_INT64, .ndim = 1, .shape = { 3 } };

	text_append(field.name, sizeof(field.name), "%s" DIMS_SUFFIX,
		    dataset->columns.at[imaging->columns.at[0]].field.name);
	return field;
}

struct field imaging_crop_field(const struct imaging *imaging, const struct dataset *dataset)
{
	bool is_affine = imaging->output.crop_is_affine;
	struct field field = { .dtype = RF_FLOAT32, .ndim = 1, .shape = { CROP_NUMBERS } };

	if (is_affine)
		field = (struct field){ .dtype = RF_FLOAT32, .ndim = 2, .shape = { 2, 3 } };
	text_append(field.name, sizeof(field.name), "%s%s",
		    dataset->columns.at[imaging->columns.at[0]].field.name,
		    is_affine ? AFFINE_SUFFIX : CROP_SUFFIX);
	return field;
}
