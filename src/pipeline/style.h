/* What is done to samples on their way into a batch, and what it has besides them. */
#pragma once

#include "base/parallel.h"
#include "batch/model_inputs.h"
#include "pipeline/imaging.h"
#include "pipeline/plugin.h"

/* What one process needs to transform samples. All of its batches share it, one at a time. */
struct workshop {
	struct plugin *plugin;
	struct image_scratch *scratches[MAX_PARALLEL_THREADS];
};

/* Zeroed, batches are just the data. */
struct style {
	bool flags_substitutes;
	bool hides_filler; /* filler and substitutes have the index -1 */
	bool names_sources;
	bool gives_seeds;
	uint64_t seed;
	unsigned threads;
	struct padding padding;
	struct model_inputs inputs;
	struct imaging imaging;
	field_vec added;	   /* by padding, for a model, and then by image ops */
	struct workshop *workshop; /* NULL if there are no image ops and no plugin */
};

/* For single samples, nothing that shapes a batch applies. On failure it still needs freeing. */
int style_init(struct style *style, struct dataset *dataset, const struct rf_options *options,
	       bool for_batches);
void style_free(struct style *style);

/* Runs the plugin's own code, and so is for whichever process makes the batches. */
int style_load_plugin(const struct style *style, const struct dataset *dataset,
		      const struct rf_options *options);

static inline const field_vec *style_plugin_fields(const struct style *style)
{
	return plugin_fields(style->workshop ? style->workshop->plugin : NULL);
}
