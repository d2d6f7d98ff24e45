/* Writing JSON to stdout. */
#pragma once

#include "base/util.h"
#include "ringfeed.h"

/* Bytes that aren't UTF-8 become U+FFFD. */
void json_text(const char *text, size_t length);
void json_string(const char *string);

/* Writes `, "name": `, without the comma if `first`. */
void json_key(const char *name, bool first);

/* A key and its string, or null if that is NULL or empty. */
void json_optional_string(const char *name, const char *string, bool first);

void json_shape(const uint64_t *shape, uint32_t ndim);

/* One element. Python's spellings stand for what JSON lacks: NaN, Infinity and -Infinity. */
void json_number(enum rf_dtype dtype, const void *value);
