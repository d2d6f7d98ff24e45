/* How a dataset's samples become batches. It is settled at open, and all batches share it. */
#pragma once

#include "batch/step.h"

/* How one table's records reach a batch. A table none of whose fields is wanted has none. */
struct table_plan {
	uint32_t table;
	uint32_t column;	       /* its first */
	bool is_array;		       /* they are read straight into that column */
	bool keeps_records;	       /* they are read into the batch, and values stay in them */
	bool has_names;		       /* in their extents */
	const struct widener *widener; /* with which an engine may fill that column */
};

struct pipeline {
	struct schema schema;
	VEC(struct pipeline_step *) steps;
	VEC(struct table_plan) tables;
	struct step_binding binding;

	/* No step's size depends on values, so a batch gets its memory first, and is read into it.
	 */
	bool is_sized_early;
	bool sizes_vary;
	bool has_sample_steps;

	/* From pipeline_start(). One batch at a time is worked on, though others may be read. */
	struct storage storage;
	VEC(struct arena) spare_scratch;
	uint64_t allowance; /* for values that couldn't stay in their records, as lately seen */
	uint64_t alignment; /* of padded reads */
};

/* The options must last as long as it does. */
int pipeline_open(struct dataset *dataset, const struct rf_options *options, bool for_batches,
		  struct pipeline **pipeline);
void pipeline_close(struct pipeline *pipeline);

/* Readies the calling process to make batches. It runs any plugin's code. */
int pipeline_start(struct pipeline *pipeline, const struct read_plan *plan,
		   struct progress *progress);
