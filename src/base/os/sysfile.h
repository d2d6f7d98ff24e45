/* The small text files of /proc and /sys. None of these sets an error message. */
#pragma once

#include "base/util.h"

/* Reads folder/name as a string, cut to fit. */
bool sysfile_read(const char *folder, const char *name, char *text, size_t size);

/* A file that begins with a number. False for "max" and "-1", which mean no limit. */
bool sysfile_number(const char *folder, const char *name, uint64_t *number);

/* The number after `key` on the line of `text` that starts with it, else `otherwise`. */
uint64_t sysfile_value(const char *text, const char *key, uint64_t otherwise);
