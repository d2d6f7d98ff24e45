/* Joined folders and globs each sort their files, so 1.png and 1_mask.png needn't line up. */
#pragma once

#include "dataset/table.h"

/* Puts each table's files in the order of their namesakes in an earlier one, or refuses. */
int pair_tables(table_vec *tables, const file_vec *files, const struct opener *opener);
