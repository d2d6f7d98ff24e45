/*
 * Images that are named one after another, by a glob or in a list of sources. They make one source,
 * since a source for each costs thirty times the memory and time.
 */
#pragma once

#include "dataset/sources/source.h"
#include "format/format.h"

/* Returns 1 if the absolute `path` has joined the last source or begun a new one, else 0. */
int image_run_add(source_vec *sources, const char *name, const char *path, bool may_continue,
		  const struct rf_options *options);

/* Each image's class is the name of the folder that it is in. */
int image_run_open(const struct source *source, struct scanner *scanner, struct shard *shard);

/* Whether a file-per-sample shard has just those images. */
bool image_run_is(const struct source *source, const struct shard *shard);
