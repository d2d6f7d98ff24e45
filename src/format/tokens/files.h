/* Any bytes can be read as tokens. These tell a headerless token file from what lies beside one. */
#pragma once

#include "format/scanner.h"
#include "format/words.h"

/* Fails, saying what the content is, if it is plainly something else than tokens of `dtype`. */
int token_file_check(struct scanner *scanner, enum rf_dtype dtype);

/* Less any compression, and any number that follows it: "bin" for "train.BIN.003.gz". */
struct word token_file_extension(const char *path);

bool is_note_name(const char *path);
