/* Text formats read UTF-8. Any other encoding is recoded into a cached copy first. */
#pragma once

#include "format/format.h"

/*
 * Recodes the scanner's content if its BOM, or else the `encoding` option, says that it isn't
 * UTF-8. That may spoil the probe data, which is of the same content.
 */
int encoding_make_utf8(struct scanner *scanner, const struct probe_data *probe);

/* Whether it has few enough control characters to be text, in UTF-8 or any superset of ASCII. */
bool encoding_is_text(const struct probe_data *probe);

/* -EBADMSG unless the probe data is UTF-8, but for a character that its end cuts through. */
int encoding_check(const struct probe_data *probe);

/* -EBADMSG unless it is UTF-8. */
int text_check(const void *text, size_t size);
