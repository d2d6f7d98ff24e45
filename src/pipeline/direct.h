/* Reads batches in the calling thread, into the heap. */
#pragma once

#include "io/reader.h"
#include "pipeline/assembly.h"

/* Starts zeroed, and stays in place once it is open. */
struct direct_reader {
	struct assembly assembly; /* the caller begins it and fills in its samples */
	struct style style;
	struct progress progress;
	struct reader *reader;
	uint8_t *memory; /* holds the last batch, unless the caller takes it to free() */
	uint64_t memory_size;
};

int direct_open(struct direct_reader *direct, struct dataset *dataset, const struct read_plan *plan,
		const struct rf_options *options);
void direct_close(struct direct_reader *direct);

/* With `damage`, a damaged sample is added to that, and leaves its row unfilled. */
int direct_read(struct direct_reader *direct, string_vec *damage);
