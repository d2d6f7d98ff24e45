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
	bool reads_in_part;	       /* long ones are left to a decoder */
	const struct widener *widener; /* with which an engine may fill that column */
};

/* Shorter files are read whole, ahead of time, which costs less than a decoder's waiting. */
#define LONG_RECORD (4 * MIB)
#define LONG_OBJECT (16 * MIB)

/* Whether the stores leave this record unread. */
static inline bool plan_leaves_unread(const struct table_plan *plan, const struct shard *shard,
				      const struct file *file, uint64_t size)
{
	if (!plan->reads_in_part || size < (file->remote ? LONG_OBJECT : LONG_RECORD))
		return false;
	return shard_lists_files(shard) ||
	       (shard->format->parses_in_file && !file->remote && !file->load_chunk);
}

enum purpose {
	FOR_BATCHES,
	FOR_SAMPLES, /* one at a time */
	FOR_A_CHECK,
};

struct pipeline {
	struct schema schema;
	VEC(struct pipeline_step *) steps;
	VEC(struct table_plan) tables;
	struct step_binding binding;
	struct quota decoders; /* which whoever opens it may set */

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
int pipeline_open(struct dataset *dataset, const struct rf_options *options, enum purpose purpose,
		  struct pipeline **pipeline);
void pipeline_close(struct pipeline *pipeline);

/* Readies the calling process to make batches. It runs any plugin's code. */
int pipeline_start(struct pipeline *pipeline, const struct read_plan *plan,
		   struct progress *progress);
