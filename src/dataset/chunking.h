/*
 * Chunks are the runs of samples that a chunked shuffle keeps together, and that are fetched
 * together. They are part of that order, so they depend only on the data and the options.
 */
#pragma once

#include "dataset/dataset.h"

/* The shuffle_window option, or its default for this much data. */
uint64_t shuffle_window_of(const struct dataset *dataset, const struct rf_options *options);

/* A file of its own is fetched alone, so each such sample is a chunk. */
bool samples_are_chunks(const struct dataset *dataset);

/* Where each chunk ends. None spans two shards, or a part of a row group or compressed file. */
int chunking_find_ends(const struct dataset *dataset, const struct rf_options *options,
		       offset_vec *ends);

/* Gives each file behind a URL its ranges: for all samples, or for a sorted list of them. */
int chunking_cut_ranges(struct dataset *dataset, const struct rf_options *options,
			const int64_t *subset, size_t subset_size);
