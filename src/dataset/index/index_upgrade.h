/* Entries of earlier index versions are used as they are, but for those that mislead. */
#pragma once

#include "dataset/index/index_file.h"
#include "format/scanner.h"

/*
 * Whether a file has to be scanned again, though it hasn't changed. The scanner has the content
 * that was indexed, and if so goes back to the file's own.
 */
bool index_is_outdated(struct scanner *scanner, const struct indexed *indexed);
