#pragma once

#include "base/vec.h"

/* Appends the expansions of {a,b} and {000..127}, rightmost fastest, as a shell gives them. */
int braces_expand(const char *pattern, string_vec *expansions);
