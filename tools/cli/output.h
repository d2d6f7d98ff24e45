/* What commands write: lines for people, and files that appear whole or not at all. */
#pragma once

#include <limits.h>
#include <stdio.h>

#include "base/util.h"

/* Adds the line ending. Names may hold anything, so control characters appear as '?'. */
void print_line(const char *format, ...) PRINTF_LIKE(1, 2);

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
int output_publish(struct output *output);

/* Discards what wasn't published. A zeroed output is ignored. */
void output_close(struct output *output);
