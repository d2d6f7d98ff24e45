#include "cli/wrap.h"

#include <stdio.h>

#include "base/utf8.h"

#define LINE_WIDTH 80

static void print_escaped(const uint8_t *text, size_t length)
{
	for (size_t at = 0, size; at < length; at += size) {
		size = utf8_printable_size(text + at, length - at);
		if (size) {
			fwrite(text + at, 1, size, stdout);
		} else {
			printf("\\x%02x", text[at]);
			size = 1;
		}
	}
}

void print_wrapped(const char *text, int column)
{
	for (size_t reached = (size_t)column, length; *text; text += length, reached += length) {
		/* A word, and the space before it. */
		length = 1 + strcspn(text + 1, " ");
		if (*text == ' ' && reached + length >= LINE_WIDTH) {
			printf("\n%*s", column, "");
			reached = (size_t)column;
			text++;
			length--;
		}
		print_escaped((const uint8_t *)text, length);
	}
	putchar('\n');
}
