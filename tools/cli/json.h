/* Writing JSON to stdout. */
#pragma once

#include "base/util.h"
#include "ringfeed.h"

/* Bytes that aren't UTF-8 become U+FFFD. */
void json_text(const char *text, size_t length);
void json_string(const char *string);

/* Writes `, "name": `, without the comma if `first`. */
void json_key(const char *name, bool first);

/* These write a comma, a key and a value, or null. A string that is NULL or empty is null. */
void json_optional_string(const char *name, const char *string);
void json_optional_number(const char *name, bool is_known, int64_t number);

static inline const char *json_bool(bool value)
{
	return value ? "true" : "false";
}

/* One element. Python's spellings stand for what JSON lacks: NaN, Infinity and -Infinity. */
void json_number(enum rf_dtype dtype, const void *value);
void json_numbers(enum rf_dtype dtype, const void *values, uint64_t count);
