#pragma once

#include <stdio.h>

/* Opens a regular file or a URL to be read with stdio. Returns 0, or an error with its message. */
int stream_open(const char *path, FILE **stream);
