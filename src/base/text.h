#pragma once

#include "base/util.h"

/* Short text returned by value, for use inside one printf-like call. */
struct phrase {
	char text[96];
};

struct phrase phrase_of(const char *format, ...) PRINTF_LIKE(1, 2);
struct phrase size_phrase(uint64_t bytes); /* "1.9 GiB" */
struct phrase signal_phrase(int signal);   /* "SIGSEGV" */

/* Appends to the string in `buffer`, cutting what doesn't fit. */
void text_append(char *buffer, size_t size, const char *format, ...) PRINTF_LIKE(3, 4);

/* Replaces control characters, which file names may hold, with '?'. */
void text_keep_to_one_line(char *text);

/* Not tolower(), which follows the trainer's locale: in Turkish, 'I' and 'i' are no pair. */
static inline char ascii_lower(char c)
{
	return (char)(c >= 'A' && c <= 'Z' ? c | 0x20 : c);
}

/* An order, by size first, for finding equal runs of bytes. */
static inline int compare_runs(const char *a, size_t a_size, const char *b, size_t b_size)
{
	return a_size == b_size ? memcmp(a, b, a_size) : (a_size > b_size) - (a_size < b_size);
}

bool same_text_in_any_case(const char *a, const char *b);
bool text_ends_with(const char *text, const char *suffix); /* in any case */

/* Cuts spaces from the end, and returns what follows those at the start. */
char *text_trim(char *text);

/* Reads decimal digits and moves past them. False if there are none, or too many. */
bool text_take_number(const char **text, uint64_t *number);

/* Finds what a misspelt word was meant to be. Set `word`, then offer each valid one. */
struct suggestion {
	const char *word;
	const char *nearest; /* NULL if none is close */
	size_t distance;
};

void suggestion_offer(struct suggestion *suggestion, const char *candidate);
struct phrase suggestion_phrase(const struct suggestion *suggestion); /* may be empty */
