/* Works out which results there are, and adds their fields. */
#include "base/cleanup.h"
#include "pipeline/image/image_step.h"

/* Returns its number. */
static long find_source(struct image_step *it, struct schema *schema, const char *name)
{
	struct image_field found = { 0 };
	int err = image_field_find(&found, schema, name);

	vec_each (source, &it->sources) {
		if (err == 0 && source->columns.at[0] == found.columns.at[0]) {
			vec_free(&found.columns);
			return source - it->sources.at;
		}
	}
	if (err < 0 || (err = vec_push(&it->sources, found)) < 0)
		vec_free(&found.columns);
	return err ?: (long)it->sources.count - 1;
}

/* The first from a column takes its place. */
static long add_pixels(struct schema *schema, uint32_t column, const char *name,
		       struct field pixels)
{
	bool is_first = schema->entries.at[column].is_delivered;
	long number;

	if (is_first && (!*name || same_text_in_any_case(name, schema_field(schema, column)->name)))
		return schema_replace(schema, column, pixels, FROM_SAMPLE_STEP);
	if (!*name)
		return fail(EINVAL, "image_field: %s is named twice",
			    schema_field(schema, column)->name);
	schema_hide(schema, column);
	number = schema_add(schema, field_named_after(pixels, name, ""), FROM_SAMPLE_STEP);
	if (number >= 0)
		schema->entries.at[number].is_data = true;
	return number;
}

static int add_companions(struct image_result *it, struct schema *schema)
{
	struct field crop = { .dtype = RF_FLOAT32,
			      .ndim = it->form.views > 0,
			      .shape = { it->form.views } };
	const struct {
		long *number;
		bool is_wanted;
		const char *suffix;
		const struct field *field;
	} companions[] = {
		{ &it->pixels.dims, it->form.is_ragged, DIMS_SUFFIX,
		  &(struct field){ .dtype = RF_INT64, .ndim = 1, .shape = { 3 } } },
		{ &it->size, it->form.is_padded, SIZE_SUFFIX,
		  &(struct field){ .dtype = RF_INT64, .ndim = 1, .shape = { 2 } } },
		{ &it->mask, it->chain->settings.pad_batch.mask, MASK_SUFFIX,
		  &(struct field){ .dtype = RF_BOOL, .ndim = 2 } },
		{ &it->crop, it->form.keeps_crop,
		  it->form.crop_is_affine ? AFFINE_SUFFIX : CROP_SUFFIX, &crop },
	};

	if (it->form.crop_is_affine)
		crop.shape[crop.ndim++] = 2;
	crop.shape[crop.ndim++] = it->form.crop_is_affine ? 3 : CROP_NUMBERS;
	for (size_t i = 0; i < ARRAY_SIZE(companions); i++) {
		*companions[i].number = NO_FIELD;
		if (companions[i].is_wanted &&
		    (*companions[i].number = add_beside(schema, it->pixels.values,
							companions[i].suffix,
							*companions[i].field)) < 0)
			return (int)*companions[i].number;
	}
	return 0;
}

static int add_result(struct image_step *it, const struct step_binding *binding,
		      const struct named_chain *named, const char *field)
{
	struct schema *schema = binding->schema;
	bool is_first = !it->results.count, has_boxes = it->objects.boxes != NO_FIELD;
	struct image_result result = { named->chain };
	long source = find_source(it, schema, field);
	struct field pixels = { 0 };
	int err = source < 0 ? (int)source
			     : chain_output(result.chain, &it->sources.at[source].layout, &result.form)
				       ?: chain_check_targets(result.chain, is_first && has_boxes,
							      is_first && it->objects.points != NO_FIELD, is_first && it->masks.count);

	if (err < 0)
		return *named->name ? fail_within(err, "%s", named->name) : err;
	result.source = (size_t)source;
	result.draws = result.chain->settings.flags & SETTING_SAME_DRAWS
			       ? 0
			       : (uint32_t)(named - it->recipe.at);
	pixels.ragged = result.form.is_ragged &= binding->for_batches;
	pixels.dtype = result.form.dtype;
	pixels.ndim = result_shape(&result, result.form.size, pixels.shape);
	schema->has_unknown_sizes |= !result.form.size.width;
	result.pixels.values = add_pixels(schema, it->sources.at[source].columns.at[0], named->name,
					  pixels);
	return result.pixels.values < 0 ? (int)result.pixels.values
					: add_companions(&result, schema) ?: vec_push(&it->results, result);
}

/* A list that is named after a field of images takes that one. Any other takes the usual one. */
static int add_results(struct image_step *it, const struct step_binding *binding)
{
	const char *listed = binding->options->image_field;
	scoped(strings_free) string_vec fields = { 0 };
	bool is_named = *it->recipe.at->name;
	int err = !listed ? 0
		  : column_find(binding->schema, listed) == NO_FIELD
			  ? strings_split(&fields, listed)
			  : strings_add(&fields, "%s", listed);

	if (err == 0 && is_named && fields.count > 1)
		return fail(EINVAL,
			    "image_field names several fields, so image must be one list of ops");
	for (size_t i = 0; err == 0 && i < MAX(it->recipe.count, fields.count); i++) {
		const struct named_chain *named = &it->recipe.at[is_named ? i : 0];
		bool has_own = is_named &&
			       column_holds_images(binding->schema,
						   column_find(binding->schema, named->name));

		err = add_result(it, binding, named,
				 has_own	? named->name
				 : fields.count ? fields.at[is_named ? 0 : i]
						: NULL);
	}
	return err;
}

static int bind_buckets(struct image_step *it, const struct rf_options *options)
{
	bool is_needed = false;

	vec_each (named, &it->recipe)
		for (uint32_t i = 0; i < named->chain->count; i++)
			is_needed |= named->chain->ops[i].ops->needs_buckets;
	if (is_needed && named_options(options)->aspect_buckets == RF_NONE)
		return fail(
			EINVAL,
			"bucket_crop needs the option aspect_buckets, as in aspect_buckets=1024");
	return is_needed ? aspect_buckets_make(&it->buckets, options) : 0;
}

static int check_nothing_needs_ops(const struct rf_options *options)
{
	const struct named_options *named = named_options(options);
	const char *option = options->image_field ? "image_field"
			     : named->masks	  ? "masks"
			     : named->boxes	  ? "boxes"
			     : named->box_format  ? "box_format"
			     : named->keypoints	  ? "keypoints"
						  : NULL;

	return option ? fail(EINVAL, "%s is set, but image isn't", option) : 0;
}

/* Beside a folder of masks, a joined folder of images goes by its own name too. */
static void rename_joined_folders(struct schema *schema)
{
	vec_each (table, &schema->dataset->tables)
		if (*table->name)
			column_find(schema, table->name);
}

int image_step_bind(struct pipeline_step *step, const struct step_binding *binding)
{
	struct image_step *it = (struct image_step *)step;
	const struct rf_options *options = binding->options;
	struct schema *schema = binding->schema;
	const struct chain_settings *first;
	int err;

	it->labels.column = it->labels.output = NO_FIELD;
	if (!options->image)
		return check_nothing_needs_ops(options);
	if ((err = recipe_parse(&it->recipe, options->image)) < 0)
		return err;
	first = &it->recipe.at->chain->settings;
	if (named_options(options)->masks)
		rename_joined_folders(schema);
	err = mask_fields_find(&it->masks, schema, named_options(options)->masks)
		      ?: object_fields_find(&it->objects, schema, options, !(first->flags & (SETTING_KEEP_CROP | SETTING_KEEP_AFFINE)))
		      ?: add_results(it, binding)
		      ?: bind_buckets(it, options)
		      ?: mask_fields_bind(&it->masks, schema, &it->results.at->form, first->mask_dtype)
		      ?: object_fields_bind(&it->objects, schema, first->box_format);
	if (err == 0 && first->flags & SETTINGS_OF_MIXING && binding->for_batches)
		err = it->results.count > 1
			      ? fail(EINVAL,
				     "mixup, cutmix and soft_labels take one field of images")
			      : soft_labels_bind(&it->labels, schema, &first->mixing);
	if (err < 0)
		return err;
	step->table = schema->dataset->columns.at[it->sources.at->columns.at[0]].table;
	step->is_cheap = it->sources.count == 1 && it->sources.at->layout.raw_channels;
	if (named_options(options)->jpeg_hints && !it->sources.at->layout.raw_channels)
		it->hint_file.dataset = schema->dataset;
	it->usual_threads = binding->threads;
	return 1;
}
