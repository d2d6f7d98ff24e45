#include "base/json_tree.h"

#include "base/utf8.h"

/* Strict json-c 0.18 takes bytes beyond ASCII for control characters, so it is shown none. */
int json_check_nested(const uint8_t *text, size_t size, int depth, size_t *end)
{
	struct json_tokener *tokener = json_tokener_new_ex(depth);
	enum json_tokener_error error = json_tokener_continue;
	char piece[4096];

	if (!tokener)
		return fail_no_memory();
	json_tokener_set_flags(tokener, JSON_TOKENER_STRICT | JSON_TOKENER_ALLOW_TRAILING_CHARS);
	for (*end = 0; *end < size && error == json_tokener_continue;) {
		size_t most = MIN(size - *end, sizeof(piece)), length = 0;

		for (uint8_t byte = 0; length < most && byte != '}' && byte != ']'; length++) {
			byte = text[*end + length];
			piece[length] = (char)(byte < 0x80 ? byte : '?');
		}
		json_object_put(json_tokener_parse_ex(tokener, piece, (int)length));
		error = json_tokener_get_error(tokener);
		*end += error == json_tokener_continue ? length
						       : json_tokener_get_parse_end(tokener);
	}
	json_tokener_free(tokener);
	return (int)error;
}

int json_tree_parse(const void *text, size_t size, struct json_object **tree)
{
	size_t start = bom_size(text, size), end;
	int error = json_check_nested(text + start, size - start, JSON_TOKENER_DEFAULT_DEPTH, &end);
	scoped_json struct json_object *parsed = NULL;

	if (error < 0)
		return error;
	if (error == json_tokener_success) {
		struct json_tokener *tokener = json_tokener_new();

		if (!tokener)
			return fail_no_memory();
		json_tokener_set_flags(tokener, JSON_TOKENER_VALIDATE_UTF8);
		parsed = json_tokener_parse_ex(tokener, (const char *)text + start,
					       (int)(size - start));
		error = (int)json_tokener_get_error(tokener);
		end = json_tokener_get_parse_end(tokener);
		json_tokener_free(tokener);
	}
	end += start;
	if (error == json_tokener_continue)
		return fail(EBADMSG, "the JSON is cut short");
	if (error != json_tokener_success)
		return fail(EBADMSG, "invalid JSON at byte %zu: %s", end,
			    json_tokener_error_desc(error));
	if (end != size || !json_object_is_type(parsed, json_type_object))
		return fail(EBADMSG, "the JSON is not one object");
	*tree = take(parsed);
	return 0;
}

struct json_object *json_tree_member(struct json_object *object, const char *key,
				     enum json_type type)
{
	struct json_object *value = NULL;

	json_object_object_get_ex(object, key, &value);
	return json_object_is_type(value, type) ? value : NULL;
}

const char *json_tree_text(struct json_object *value)
{
	const char *text;

	if (!json_object_is_type(value, json_type_string))
		return NULL;
	text = json_object_get_string(value);
	return strlen(text) == (size_t)json_object_get_string_len(value) ? text : NULL;
}

int64_t json_tree_count(struct json_object *value)
{
	return json_object_is_type(value, json_type_int) ? MAX(json_object_get_int64(value), -1)
							 : -1;
}
