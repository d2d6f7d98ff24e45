/* Names and extensions, against short lists of the known ones. */
#pragma once

#include <limits.h>

#include "base/text.h"

/* Of the NAME in NAME=PATH. */
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."

#define WORDS(...) ((const char *const[]){ __VA_ARGS__, NULL })

static inline bool is_one_of(const char *name, const char *const *words)
{
	while (*words && !same_text(name, *words))
		words++;
	return *words;
}

/* The first that the name ends with, in any case, or NULL. */
static inline const char *find_suffix(const char *name, const char *const *suffixes)
{
	while (*suffixes && !text_ends_with(name, *suffixes))
		suffixes++;
	return *suffixes;
}

struct word {
	char text[NAME_MAX + 1];
};

static inline struct word lower_case(const char *text, size_t length)
{
	struct word lower = { "" };

	for (size_t i = 0; i < MIN(length, NAME_MAX); i++)
		lower.text[i] = ascii_lower(text[i]);
	return lower;
}
