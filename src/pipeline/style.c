#include "pipeline/style.h"

#include "base/cleanup.h"

static int check_is_new(const struct style *style, const field_vec *added,
			const struct dataset *dataset)
{
	vec_each (field, added)
		vec_each (column, &dataset->columns)
			if (same_text(column->field.name, field->name) &&
			    !model_inputs_hide(&style->inputs,
					       (size_t)(column - dataset->columns.at)))
				return fail(EINVAL,
					    "a field named %s is to be added, but the data has "
					    "one; leave that out with fields",
					    field->name);
	return 0;
}

static int add_fields(struct style *style, struct dataset *dataset)
{
	for (size_t i = 0; i < padding_field_count(&style->padding); i++)
		if (vec_push(&style->added, padding_field(&style->padding, dataset, i)) < 0)
			return -ENOMEM;
	if (model_inputs_init(&style->inputs, &style->padding, dataset, &style->added) < 0)
		return -ENOMEM;
	if (style->imaging.output.is_ragged &&
	    vec_push(&style->added, imaging_shape_field(&style->imaging, dataset)) < 0)
		return -ENOMEM;
	if (style->imaging.output.keeps_crop &&
	    vec_push(&style->added, imaging_crop_field(&style->imaging, dataset)) < 0)
		return -ENOMEM;
	return check_is_new(style, &style->added, dataset);
}

static int check_plugin(const struct rf_options *options)
{
	if (!options->plugin)
		return options->plugin_args ? fail(EINVAL, "plugin_args is set, but plugin isn't")
					    : 0;
	if (options->packing)
		return fail(EINVAL, "a plugin takes whole samples, so it cannot go with packing");
	/* A bare name may be one that the dynamic linker finds. */
	if (strchr(options->plugin, '/') && access(options->plugin, R_OK) < 0)
		return fail_errno("the plugin, %s", options->plugin);
	return 0;
}

int style_init(struct style *style, struct dataset *dataset, const struct rf_options *options,
	       bool for_batches)
{
	int err = check_plugin(options);

	*style = (struct style){ .gives_seeds = options->sample_seeds,
				 .seed = options->seed,
				 .threads = (unsigned)MAX(options->threads, 1) };
	if (err == 0 && for_batches) {
		style->flags_substitutes = options->on_error == RF_ON_ERROR_SKIP;
		style->hides_filler = options->last_batch == RF_LAST_BATCH_PAD;
		style->names_sources = options->weights;
		err = padding_init(&style->padding, dataset, options);
	}
	if (err == 0)
		err = imaging_init(&style->imaging, dataset, options);
	style->imaging.output.is_ragged &= for_batches;
	if (err == 0 && (options->image || options->plugin) &&
	    !(style->workshop = calloc(1, sizeof(*style->workshop))))
		return fail_no_memory();
	return err < 0 ? err : add_fields(style, dataset);
}

void style_free(struct style *style)
{
	for (size_t i = 0; style->workshop && i < MAX_PARALLEL_THREADS; i++)
		image_scratch_free(style->workshop->scratches[i]);
	if (style->workshop)
		plugin_free(style->workshop->plugin);
	free(take(style->workshop));
	padding_free(&style->padding);
	imaging_free(&style->imaging);
	vec_free(&style->added);
}

int style_load_plugin(const struct style *style, const struct dataset *dataset,
		      const struct rf_options *options)
{
	int err = options->plugin && !style->workshop->plugin
			  ? plugin_load(options, style->threads, &style->workshop->plugin)
			  : 0;

	if (err < 0)
		return err;
	vec_each (field, &style->added)
		if (fields_find(style_plugin_fields(style), field->name, strlen(field->name), 0) >=
		    0)
			return fail(EINVAL, "the plugin adds a field named %s, as an option does",
				    field->name);
	return check_is_new(style, style_plugin_fields(style), dataset);
}
