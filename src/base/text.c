#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/utf8.h"

#define WORD_MAX 64

struct phrase phrase_of(const char *format, ...)
{
	struct phrase phrase;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(phrase.text, sizeof(phrase.text), format, arguments);
	va_end(arguments);
	return phrase;
}

struct phrase size_phrase(uint64_t bytes)
{
	static const char *const units[] = { "bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" };
	double value = (double)bytes;
	size_t unit = 0;
	uint64_t tenths;

	for (; value >= 1024; unit++)
		value /= 1024;
	tenths = (uint64_t)(value * 10 + 0.5);
	if (tenths % 10 == 0 || tenths >= 1000)
		return phrase_of("%lu %s", (tenths + 5) / 10, units[unit]);
	return phrase_of("%lu.%lu %s", tenths / 10, tenths % 10, units[unit]);
}

struct phrase signal_phrase(int signal)
{
	const char *name = sigabbrev_np(signal);

	return name ? phrase_of("SIG%s", name) : phrase_of("signal %d", signal);
}

void text_append(char *buffer, size_t size, const char *format, ...)
{
	size_t used = strlen(buffer);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(buffer + used, size - used, format, arguments);
	va_end(arguments);
}

void text_keep_to_one_line(char *text)
{
	uint8_t *at = (uint8_t *)text;

	for (size_t left = strlen(text), size; left; at += size, left -= size) {
		size_t whole = utf8_sequence_size(at, left);

		/* A byte that is no part of a character may still be a control to a terminal. */
		size = MAX(whole, 1);
		if (utf8_is_control(utf8_code_point(at, size)))
			memset(at, '?', size);
	}
}

bool text_ends_with(const char *text, const char *suffix)
{
	size_t length = strlen(text);
	size_t suffix_length = strlen(suffix);

	return length >= suffix_length &&
	       same_text_in_any_case(text + length - suffix_length, suffix);
}

bool text_take_number(const char **text, uint64_t *number)
{
	const char *at = *text;
	uint64_t value = 0;

	for (; *at >= '0' && *at <= '9'; at++)
		if (__builtin_mul_overflow(value, 10, &value) ||
		    __builtin_add_overflow(value, *at - '0', &value))
			return false;
	if (at == *text)
		return false;
	*text = at;
	*number = value;
	return true;
}

static size_t edit_distance(const char *a, const char *b)
{
	size_t columns = strnlen(b, WORD_MAX);
	size_t row[WORD_MAX + 1];

	for (size_t j = 0; j <= columns; j++)
		row[j] = j;
	for (; *a; a++) {
		size_t diagonal = row[0]++;

		for (size_t j = 1; j <= columns; j++) {
			bool differs = ascii_lower(*a) != ascii_lower(b[j - 1]);
			size_t replace = diagonal + differs;

			diagonal = row[j];
			row[j] = MIN(replace, MIN(row[j], row[j - 1]) + 1);
		}
	}
	return row[columns];
}

void suggestion_offer(struct suggestion *suggestion, const char *candidate)
{
	const char *word = suggestion->word;
	size_t distance = edit_distance(word, candidate);
	bool overlaps = strlen(word) >= 3 && (strstr(candidate, word) || strstr(word, candidate));

	if (distance > MAX(2, strlen(candidate) / 3) && !overlaps)
		return;
	if (!suggestion->nearest || distance < suggestion->distance) {
		suggestion->nearest = candidate;
		suggestion->distance = distance;
	}
}

struct phrase suggestion_phrase(const struct suggestion *suggestion)
{
	return suggestion->nearest ? phrase_of("; did you mean '%s'?", suggestion->nearest)
				   : (struct phrase){ "" };
}

bool same_text_in_any_case(const char *a, const char *b)
{
	for (; *a && ascii_lower(*a) == ascii_lower(*b); a++)
		b++;
	return !*a && !*b;
}

char *text_trim(char *text)
{
	text += strspn(text, " \t");
	for (size_t length = strlen(text); length && strchr(" \t\r\n", text[length - 1]);)
		text[--length] = '\0';
	return text;
}
