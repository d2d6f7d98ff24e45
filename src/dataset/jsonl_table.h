/* Tells JSON shards from the documents and notes that are also JSON. */
#pragma once

#include "dataset/table.h"

/*
 * A file that is one object may be a sample, a whole dataset or a note, and only the files beside
 * it can tell. Fails, naming a file, if one seems not to hold samples as the others do.
 */
int jsonl_check_table(const struct table *table, bool is_joined);
