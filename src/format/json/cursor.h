/*
 * Takes JSON in place, since json-c clamps large integers, and allocates for each value in a file
 * that opening reads whole. Python's NaN and Infinity are accepted. Checking that the text is UTF-8
 * is left to the caller.
 */
#pragma once

#include "base/error.h"
#include "base/number.h"
#include "base/utf8.h"

#define JSON_NESTING_MAX 256

/* After a failure, which is always -EBADMSG, `at` is `end` only if the text was cut short. */
struct json_cursor {
	const uint8_t *start, *at, *end;
};

struct json_string {
	const uint8_t *text; /* between the quotes */
	size_t size;
	bool has_escapes;
};

/* Files that were joined end to end can have a BOM on any line. */
static inline struct json_cursor json_cursor_on(const uint8_t *text, size_t size)
{
	return (struct json_cursor){ text, text + bom_size(text, size), text + size };
}

/* Moves past white space and gives the next byte, or 0 at the end. */
static inline uint8_t json_peek(struct json_cursor *json)
{
	for (; json->at < json->end; json->at++)
		if (*json->at > ' ' || !(0x100002600ULL >> *json->at & 1)) /* space, CR, LF, tab */
			return *json->at;
	return 0;
}

static inline bool json_take(struct json_cursor *json, uint8_t mark)
{
	if (json_peek(json) != mark)
		return false;
	json->at++;
	return true;
}

/* Fails, saying what was found in place of `what`, and where. */
int json_expected(const struct json_cursor *json, const char *what);

/* The rest expect no white space first, which json_peek() sees to. */

/* False, with no message, if there isn't one. */
bool json_take_number(struct json_cursor *json, struct number *number);

/* Moves past a number with a point, if there is one, without the cost of rounding it. */
bool json_skip_real(struct json_cursor *json);

/* Takes ", 12, 345" for as long as whole numbers of up to 7 digits follow, and says how many. */
size_t json_take_small_numbers(struct json_cursor *json, uint64_t *numbers, size_t most);

int json_take_string(struct json_cursor *json, struct json_string *string);

/* Takes a member's name and the colon after it. */
int json_take_key(struct json_cursor *json, struct json_string *key);

/* `depth` is how many arrays and objects are open around it. */
int json_skip_value(struct json_cursor *json, unsigned depth);

/* Overwrites a string that has been taken with what it stands for. Its text must be writable. */
int json_unescape(struct json_string *string);
