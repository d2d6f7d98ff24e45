/* Each sample's length, for buckets, max_tokens and packing. The index keeps them. */
#pragma once

#include "dataset/table.h"

/* The field to measure, "auto", or NULL if no option needs lengths. */
const char *lengths_wanted(const struct rf_options *options);

/* Reads every record, unless its offsets tell. A shard with no such field is left without. */
int lengths_measure(struct scanner *scanner, struct shard *shard);

/* Copies those of the most suitable field out of the index, so that they never wait for a disk. */
int lengths_gather(const table_vec *tables, const struct rf_options *options, length_vec *lengths,
		   const struct field **measured);
