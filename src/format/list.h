/* Lists of files. */
#pragma once

#include "format/scanner.h"

/* Appends its sorted classes, if its labels are names. It looks at none of the listed files. */
int list_find_classes(struct scanner *scanner, string_vec *classes);
