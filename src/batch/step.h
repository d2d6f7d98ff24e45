/* A step makes new fields of others, for each sample or for the batch as a whole. */
#pragma once

#include "batch/draft.h"
#include "batch/quota.h"

struct step_binding {
	struct schema *schema;
	const struct rf_options *options;
	bool for_batches; /* otherwise samples are read singly, and nothing shapes a batch */
	unsigned threads;
	bool checks_all; /* of each audio and video file, whatever the ops need */
	struct quota *decoders;
	struct progress *progress; /* from start() on */
};

/* A step's state begins with this. */
struct pipeline_step {
	const struct step_ops *ops;
	uint32_t table; /* whose file a damaged sample's message names */
	bool is_cheap;	/* run_sample() costs little more than writing its outputs */
};

/* Any function but bind() may be NULL. -EBADMSG means that the row's sample is damaged. */
struct step_ops {
	size_t state_size;

	/* Finds its inputs by name, and adds its outputs. Returns 0 if the options don't want it.
	 */
	int (*bind)(struct pipeline_step *step, const struct step_binding *binding);

	/* In the process that makes the batches, before the first. It may add more outputs. */
	int (*start)(struct pipeline_step *step, const struct step_binding *binding);
	void (*close)(struct pipeline_step *step);

	/* Check a parsed row, and then size the outputs. Until rows are parsed, they are empty. */
	int (*plan_sample)(struct pipeline_step *step, struct draft *draft, size_t row);
	void (*plan_batch)(struct pipeline_step *step, struct draft *draft);

	/* Fill the outputs, which are in the batch's memory by then. Rows run side by side. */
	int (*run_sample)(struct pipeline_step *step, struct draft *draft, size_t row,
			  unsigned thread);
	void (*run_batch)(struct pipeline_step *step, struct draft *draft);
};

extern const struct step_ops step_padding, step_video, step_audio, step_check, step_image,
	step_plugin, step_metadata;
