#pragma once

#include "base/util.h"

struct btf;

/*
 * Whether the kernel's tracepoint begins with these arguments, separated by spaces: "int" for any
 * integer, or a struct's name for a pointer to it.
 */
bool tracepoint_fits(const struct btf *btf, const char *name, const char *arguments);
