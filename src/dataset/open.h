/* From sources to a dataset. */
#pragma once

#include "dataset/dataset.h"
#include "dataset/sources/sources.h"

/* Marks each source as known. On failure the dataset still needs closing. */
int dataset_open(struct dataset *dataset, source_vec *sources, const struct opener *opener);
int dataset_open_specs(struct dataset *dataset, const char *const *specs, size_t count,
		       const struct opener *outer);
