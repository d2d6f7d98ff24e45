/* Small JSON documents, such as a dataset's description, as json-c's trees. */
#pragma once

#include <json-c/json.h>

#include "base/cleanup.h"
#include "base/error.h"

#define scoped_json scoped(json_tree_free)

static inline void json_tree_free(struct json_object **tree)
{
	json_object_put(*tree);
}

/* -EBADMSG unless the text, which is under 2 GiB, is one object and nothing else. */
int json_tree_parse(const void *text, size_t size, struct json_object **tree);

/* These give NULL, or -1, if there is no such value of the right type. `object` may be NULL. */
struct json_object *json_tree_member(struct json_object *object, const char *key,
				     enum json_type type);
const char *json_tree_text(struct json_object *value);
int64_t json_tree_count(struct json_object *value);

/*
 * Checks the syntax, but not the encoding, of the object or array that `text` begins with, and says
 * where it ends or goes wrong. Returns an `enum json_tokener_error`, or a negative errno.
 */
int json_check_nested(const uint8_t *text, size_t size, int depth, size_t *end);
