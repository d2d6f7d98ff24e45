/* A JSON number, or a rectangular array of them, as elements of one type. */
#pragma once

#include "base/vec.h"
#include "format/field.h"
#include "format/json/cursor.h"

struct json_numbers {
	enum rf_dtype dtype; /* int64, uint64 or float64. Set it to the first that may be used */
	bool only_counts;    /* set it if the elements aren't needed */
	uint32_t ndim;
	uint64_t shape[RF_MAX_DIMS];
	uint64_t count;
	uint8_t limits;		/* enum integer_limit, if it only counts */
	const uint8_t *inexact; /* the text of an integer that the type can't hold, or NULL */
};

/*
 * Leaves the elements at the start of `elements`. Returns 1, or 0 without moving the cursor if the
 * value is anything else, or isn't valid.
 */
int json_take_numbers(struct json_cursor *json, byte_vec *elements, struct json_numbers *numbers);
