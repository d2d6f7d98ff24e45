/* Reads runs of samples in the calling thread, into the heap. */
#pragma once

#include "pipeline/builder.h"

/* Starts zeroed, and stays in place once it is open. */
struct direct_reader {
	struct rf_options options;
	bool is_check; /* the caller may set this first */
	struct pipeline *pipeline;
	struct builder builder; /* its `heap` holds the last batch */
	struct progress progress;
};

int direct_open(struct direct_reader *direct, struct dataset *dataset, const struct read_plan *plan,
		const struct rf_options *options);
void direct_close(struct direct_reader *direct);

/* With `damage`, damaged samples are added to that, and leave the batch unfinished. */
int direct_read(struct direct_reader *direct, uint64_t first, size_t count, string_vec *damage);
