/* Which of a folder's files hold tokens. */
#pragma once

#include "dataset/sources/source.h"

/*
 * The sources from `first` on are what one folder or pattern gave under format=tokens. Leaves out
 * the notes among them, and fails if the rest aren't named alike.
 */
int token_files_select(source_vec *sources, size_t first);
