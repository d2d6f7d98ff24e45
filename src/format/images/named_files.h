/* The files that a table's rows name, through a template such as images/{image_id}.jpg. */
#pragma once

#include "format/scanner.h"

/* Splits the `files` option into items of NAME=TEMPLATE, and checks them. */
int named_files_split(const char *option, string_vec *items);

/*
 * For a scanner whose part is one of those. Appends a path and a label for each row, each with a
 * NUL. `label_name` is left as it is if the table has no labels that are text.
 */
int named_files_read(struct scanner *scanner, byte_vec *rows, char label_name[FIELD_NAME_MAX]);
