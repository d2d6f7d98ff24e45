/* Writes JSON files from C strings. */
#pragma once

#include <json-c/json.h>
#include <math.h>

#include "base/cleanup.h"
#include "base/json_tree.h"
#include "order/permutation.h"
#include "support/samples.h"

#define assert_string(dataset, index, field, literal) \
	assert_value(dataset, index, field, "text", literal, sizeof(literal) - 1)

/* Writes a new file, with double quotes for the backquotes in `content`. */
static inline const char *write_named(const char *extension, const char *content)
{
	static int serial;
	char *copy = (char *)text("%s", content);

	for (char *at = copy; (at = strchr(at, '`'));)
		*at = '"';
	return write_text(text("%d%s", serial++, extension), copy);
}

static inline const char *write_lines(const char *content)
{
	return write_named(".jsonl", content);
}
