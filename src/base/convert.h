/* Numbers from one type to another. */
#pragma once

#include "base/util.h"
#include "ringfeed.h"

/*
 * Neither type is complex or text, and only `to` need be aligned. Fails with -EBADMSG, naming the
 * number, if one is out of range or would lose a fraction. A float may round unless `exactly`.
 */
int convert_numbers(void *to, enum rf_dtype to_type, const void *from, enum rf_dtype from_type,
		    size_t count, bool exactly);

/* Reads one number, or true or false. A blank is NaN, for a type that has it. */
int convert_text(void *to, enum rf_dtype to_type, const char *text, size_t size, char decimal_mark);
