/* From what the user typed (paths, folders, globs, braces, NAME=PATH) to a list of files. */
#pragma once

#include "dataset/sources/source.h"

int sources_check_given(const char *const *specs, size_t count);
int sources_resolve(source_vec *sources, const char *const *specs, size_t count,
		    const struct opener *opener);

/* One step of that, for specs that come one by one. parts_add() follows the last. */
int sources_add_spec(source_vec *sources, const char *spec, const struct opener *opener);
