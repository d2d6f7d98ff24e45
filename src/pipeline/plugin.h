/* A user's shared library that changes each sample: see ringfeed_plugin.h. */
#pragma once

#include "batch/collator.h"
#include "ringfeed_plugin.h"

struct plugin;

/* Runs the library's code, so only a worker calls it. It is opened for each of `threads`. */
int plugin_load(const struct rf_options *options, unsigned threads, struct plugin **plugin);
void plugin_free(struct plugin *plugin);

const field_vec *plugin_fields(const struct plugin *plugin);

/* A batch's fields start with these, in this order, and then come those that the plugin added. */
struct plugin_scope {
	size_t columns;
	size_t unfilled; /* until padding, and so hidden */
	size_t from_ops; /* the images' shape and crop */
};

/* The sample has its index, epoch and key. */
int plugin_run(struct plugin *plugin, unsigned thread, const struct rf_plugin_sample *sample,
	       const struct target *target, struct plugin_scope scope, size_t row);
