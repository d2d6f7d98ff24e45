/* What a sample of a file's values shows about their type, where nothing else says. */
#pragma once

#include "format/scanner.h"

bool token_dtype_is_given(const struct rf_options *options);

/* Fails, naming the type, if the content reads as tokens that are wider than 16 bits. */
int token_width_check(struct scanner *scanner);

/* Whether 32-bit values are uint32 or float32. Fails if they could be either. */
int token_type_of_words(struct scanner *scanner, enum rf_dtype *dtype);
