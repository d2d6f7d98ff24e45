/* What commands write: lines for people, and files that appear whole or not at all. */
#pragma once

#include <limits.h>
#include <stdio.h>

#include "base/text.h"

/* Adds the line ending. Names may hold anything, so control characters appear as '?'. */
void print_line(const char *format, ...) PRINTF_LIKE(1, 2);

/* Copies what fits, with control characters and bytes that aren't UTF-8 as \xNN. */
void escape_text(char *to, size_t room, const char *text);

/* Prints the rest of a line that has reached `column`, escaped, and wrapped to go on from there. */
void print_wrapped(const char *text, int column);

extern const char *output_path;
extern bool output_replaces;

#define OUTPUT_FLAGS(help) \
	{ "output", FLAG_PATH, (void *)&output_path, help, 'o' }, \
		{ "force", FLAG_SWITCH, &output_replaces, "replace the output if it exists", 'f' }

struct output {
	FILE *stream;
	bool replaces;
	char path[PATH_MAX];
	char temporary[PATH_MAX + 32]; /* removed if the program fails or is interrupted */
};

/* Fails if the path exists, unless `replaces`. The output must stay in place until it is closed. */
int output_open(struct output *output, const char *path, bool replaces);

/* Writes it all to disk, so that publishing has little left to fail at. */
int output_finish(struct output *output);

/* Finishes it, unless that has been done, and gives it its name. */
int output_publish(struct output *output);

/* Discards what wasn't published. A zeroed output is ignored. */
void output_close(struct output *output);
