/* What a file is, beneath any compression and encoding. */
#pragma once

#include "format/format.h"
#include "format/words.h"

/* Unpacks and recodes the scanner's content as far as is needed, and says what it then is. */
int format_identify(struct scanner *scanner, const struct format_ops **format);

/* Of an absolute path, as a probe data has it. */
struct word path_extension(const char *path);
