#include "pipeline/plugin.h"

#include <dlfcn.h>

#include "base/cleanup.h"

/* One thread's. */
struct seat {
	struct rf_plugin_sample sample;
	void *state;
	VEC(struct rf_plugin_value) values;
};

struct plugin {
	struct rf_plugin_setup setup;
	const struct rf_plugin *calls;
	char *name;
	field_vec fields;
	unsigned opened;
	struct seat seats[];
};

/* The library stays loaded: it may have left threads or exit handlers behind. */
void plugin_free(struct plugin *plugin)
{
	if (!plugin)
		return;
	for (unsigned i = 0; i < plugin->opened; i++) {
		if (plugin->calls->close)
			plugin->calls->close(plugin->seats[i].state);
		vec_free(&plugin->seats[i].values);
	}
	vec_free(&plugin->fields);
	free(plugin->name);
	free(plugin);
}

const field_vec *plugin_fields(const struct plugin *plugin)
{
	static const field_vec none;

	return plugin ? &plugin->fields : &none;
}

static int add_field(struct rf_plugin_setup *setup, const char *name, enum rf_dtype dtype,
		     uint32_t ndim, const uint64_t *shape)
{
	struct plugin *plugin = (struct plugin *)setup;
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

int plugin_load(const struct rf_options *options, unsigned threads, struct plugin **plugin)
{
	struct plugin *made = calloc(1, sizeof(*made) + threads * sizeof(struct seat));
	int err;

	if (!made)
		return fail_no_memory();
	made->setup = (struct rf_plugin_setup){ options->plugin_args ? options->plugin_args : "",
						add_field };
	made->name = strdup(options->plugin);
	err = made->name ? find_calls(made) : fail_no_memory();
	while (err == 0 && made->opened < threads) {
		err = made->calls->open
			      ? made->calls->open(&made->setup, &made->seats[made->opened].state)
			      : 0;
		if (err)
			err = fail_in_plugin(made, err, made->setup.error);
		else
			made->opened++;
	}
	if (err < 0)
		plugin_free(made);
	else
		*plugin = made;
	return err;
}

static struct rf_plugin_value *find_value(struct rf_plugin_sample *sample, const char *name)
{
	vec_each (value, &((struct seat *)sample)->values)
		if (value->name && same_text(value->name, name))
			return value;
	return NULL;
}

static int take_new_sizes(const struct plugin *plugin, const struct seat *seat,
			  const struct target *target, size_t row)
{
	for (size_t i = 0; i < seat->values.count; i++) {
		const struct layout_field *field = &target->fields[i];
		size_t now = seat->values.at[i].bytes, before;

		if (seat->values.at[i].data != target_value(target, field, row, &before))
			return fail(EINVAL, "the plugin, %s, moved %s, but must write it in place",
				    plugin->name, field->name);
		if (now == before)
			continue;
		if (now > before || !field->offsets_at || now % rf_dtype_size(field->dtype))
			return fail(EINVAL,
				    "the plugin, %s, changed the size of %s from %zu bytes to %zu",
				    plugin->name, field->name, before, now);
		((uint64_t *)(target->memory + field->offsets_at))[target->rows + row] = now;
	}
	return 0;
}

int plugin_run(struct plugin *plugin, unsigned thread, const struct rf_plugin_sample *sample,
	       const struct target *target, struct plugin_scope scope, size_t row)
{
	size_t fields = scope.columns + scope.unfilled + scope.from_ops + plugin->fields.count;
	struct seat *seat = &plugin->seats[thread];
	int err = vec_resize(&seat->values, fields);

	if (err < 0)
		return err;
	for (size_t i = 0; i < fields; i++) {
		const struct layout_field *field = &target->fields[i];
		struct rf_plugin_value *value = &seat->values.at[i];

		*value = (struct rf_plugin_value){ field->name, .shape = field->shape,
						   .ndim = field->ndim, .dtype = field->dtype,
						   .ragged = field->offsets_at };
		value->data = target_value(target, field, row, &value->bytes);
		if (i >= scope.columns && i < scope.columns + scope.unfilled)
			value->name = NULL;
		if (i + plugin->fields.count >= fields)
			memset(value->data, 0, value->bytes);
	}
	seat->sample = *sample;
	seat->sample.find = find_value;
	err = plugin->calls->transform(seat->state, &seat->sample);
	return err ? fail_in_plugin(plugin, err, seat->sample.error)
		   : take_new_sizes(plugin, seat, target, row);
}
