/* The step that runs a user's shared library on each sample: see ringfeed_plugin.h. */
#include <dlfcn.h>

#include "base/cleanup.h"
#include "base/parallel.h"
#include "batch/step.h"
#include "ringfeed_plugin.h"

/* One thread's. */
struct instance {
	struct rf_plugin_sample sample;
	void *state;
	VEC(struct rf_plugin_value) values;
};

struct plugin {
	struct pipeline_step step;
	struct rf_plugin_setup setup;
	const struct rf_plugin *calls;
	char *name;
	field_vec fields; /* that it adds */
	VEC(uint32_t)
	visible; /* the fields as they are after the steps before it, and then those */
	unsigned opened;
	struct instance instances[MAX_PARALLEL_THREADS];
};

static int bind(struct pipeline_step *step, const struct step_binding *binding)
{
	const struct rf_options *options = binding->options;

	if (!options->plugin)
		return options->plugin_args ? fail(EINVAL, "plugin_args is set, but plugin isn't")
					    : 0;
	if (options->packing)
		return fail(EINVAL, "a plugin takes whole samples, so it cannot go with packing");
	/* A bare name may be one that the dynamic linker finds. */
	if (strchr(options->plugin, '/') && access(options->plugin, R_OK) < 0)
		return fail_errno("the plugin, %s", options->plugin);
	return 1;
}

/* The library stays loaded: it may have left threads or exit handlers behind. */
static void close_plugin(struct pipeline_step *step)
{
	struct plugin *plugin = (struct plugin *)step;

	for (unsigned i = 0; i < plugin->opened; i++) {
		if (plugin->calls->close)
			plugin->calls->close(plugin->instances[i].state);
		vec_free(&plugin->instances[i].values);
	}
	vec_free(&plugin->fields);
	vec_free(&plugin->visible);
	free(plugin->name);
}

static int add_field(struct rf_plugin_setup *setup, const char *name, enum rf_dtype dtype,
		     uint32_t ndim, const uint64_t *shape)
{
	struct plugin *plugin = (struct plugin *)((char *)setup - offsetof(struct plugin, setup));
	struct field field = { .dtype = dtype, .ndim = ndim };
	uint64_t bytes = ndim <= RF_MAX_DIMS && dtype != RF_TEXT ? rf_dtype_size(dtype) : 0;

	if (plugin->opened)
		return 0;
	for (uint32_t dim = 0; bytes && dim < ndim; dim++) {
		field.shape[dim] = shape[dim];
		bytes = shape[dim] <= RECORD_MAX / bytes ? bytes * shape[dim] : 0;
	}
	if (bytes && *name && strncmp(name, "__", 2) != 0 &&
	    fields_find(&plugin->fields, name, strlen(name), 0) < 0)
		return fields_add(&plugin->fields, name, strlen(name), field);
	snprintf(setup->error, sizeof(setup->error),
		 "it cannot add a field named '%s' with that type and shape", name);
	return -EINVAL;
}

static int fail_in_plugin(const struct plugin *plugin, int result, const char *message)
{
	/* Any other would tell the trainer that nothing is wrong, or to try again. */
	int code = result < 0 && result > -4096 && result != -EAGAIN && result != -EINTR &&
				   result != -ENOBUFS
			   ? -result
			   : EIO;

	return fail(code, "the plugin, %s: %.*s", plugin->name, RF_PLUGIN_ERROR_MAX,
		    *message ? message : strerror(code));
}

static int find_calls(struct plugin *plugin)
{
	scoped_free char *path = realpath(plugin->name, NULL);
	void *library = dlopen(path ? path : plugin->name, RTLD_NOW | RTLD_LOCAL);

	if (!library)
		return fail(ELIBACC, "the plugin cannot be loaded: %s", dlerror());
	plugin->calls = dlsym(library, "ringfeed_plugin");
	if (!plugin->calls)
		return fail_in_plugin(plugin, -ELIBBAD, "it doesn't define ringfeed_plugin");
	if (plugin->calls->version != RF_PLUGIN_VERSION)
		return fail(
			ENOTSUP,
			"the plugin, %s, is for version %u of the interface; ringfeed %s has %d",
			plugin->name, plugin->calls->version, RF_VERSION, RF_PLUGIN_VERSION);
	return plugin->calls->transform ? 0
					: fail_in_plugin(plugin, -ELIBBAD, "it has no transform");
}

static int add_outputs(struct plugin *plugin, struct schema *schema)
{
	vec_each (field, &plugin->fields) {
		long number = schema_add(schema, *field, FROM_SAMPLE_STEP);

		if (number < 0)
			return fail_within((int)number, "the plugin, %s", plugin->name);
	}
	vec_each (entry, &schema->entries)
		if (entry->origin != FROM_BATCH_STEP &&
		    (entry->replaced_by == NO_FIELD ||
		     schema->entries.at[entry->replaced_by].origin == FROM_BATCH_STEP) &&
		    vec_push(&plugin->visible, (uint32_t)(entry - schema->entries.at)) < 0)
			return -ENOMEM;
	return 0;
}

static int start(struct pipeline_step *step, const struct step_binding *binding)
{
	struct plugin *plugin = (struct plugin *)step;
	int err;

	plugin->setup = (struct rf_plugin_setup){ binding->options->plugin_args ?: "", add_field };
	plugin->name = strdup(binding->options->plugin);
	err = plugin->name ? find_calls(plugin) : fail_no_memory();
	for (; err == 0 && plugin->opened < binding->threads; plugin->opened++) {
		void **state = &plugin->instances[plugin->opened].state;

		if (plugin->calls->open && (err = plugin->calls->open(&plugin->setup, state)))
			return fail_in_plugin(plugin, err, plugin->setup.error);
	}
	return err < 0 ? err : add_outputs(plugin, binding->schema);
}

static struct rf_plugin_value *find_value(struct rf_plugin_sample *sample, const char *name)
{
	vec_each (value, &((struct instance *)sample)->values)
		if (same_text(value->name, name))
			return value;
	return NULL;
}

static int take_new_sizes(const struct plugin *plugin, const struct instance *instance,
			  struct draft *draft, size_t row)
{
	for (size_t i = 0; i < instance->values.count; i++) {
		struct draft_field *field = &draft->fields.at[plugin->visible.at[i]];
		struct slice before = draft_value(field, row);
		size_t now = instance->values.at[i].bytes;

		if (instance->values.at[i].data != before.data)
			return fail(EINVAL, "the plugin, %s, moved %s, but must write it in place",
				    plugin->name, field->layout.name);
		if (now == before.size)
			continue;
		if (now > before.size || !field->is_ragged ||
		    now % rf_dtype_size(field->layout.dtype))
			return fail(EINVAL,
				    "the plugin, %s, changed the size of %s from %lu bytes to %zu",
				    plugin->name, field->layout.name, before.size, now);
		field->slices.at[row].size = now;
	}
	return 0;
}

static int run(struct pipeline_step *step, struct draft *draft, size_t row, unsigned thread)
{
	struct plugin *plugin = (struct plugin *)step;
	struct instance *instance = &plugin->instances[thread];
	int err = vec_resize(&instance->values, plugin->visible.count);

	if (err < 0)
		return err;
	for (size_t i = 0; i < plugin->visible.count; i++) {
		const struct draft_field *field = &draft->fields.at[plugin->visible.at[i]];
		struct slice value = draft_value(field, row);

		instance->values.at[i] = (struct rf_plugin_value){
			field->layout.name,	    .data = value.data,
			.bytes = value.size,	    .shape = field->layout.shape,
			.ndim = field->layout.ndim, .dtype = field->layout.dtype,
			.ragged = field->is_ragged,
		};
		if (i + plugin->fields.count >= plugin->visible.count)
			memset(value.data, 0, value.size);
	}
	instance->sample = (struct rf_plugin_sample){ draft->indices.samples.at[row], draft->epoch,
						      draft_key(draft, row, KEY_FOR_PLUGIN),
						      .find = find_value };
	err = plugin->calls->transform(instance->state, &instance->sample);
	return err ? fail_in_plugin(plugin, err, instance->sample.error)
		   : take_new_sizes(plugin, instance, draft, row);
}

const struct step_ops step_plugin = { sizeof(struct plugin), bind, start, close_plugin,
				      .run_sample = run };
