/* Columns of a text table that name the files which it is joined with. */
#pragma once

#include "dataset/namesakes.h"
#include "dataset/table.h"

#define MAX_NAME_COLUMNS 4

struct name_column {
	uint32_t field;
	bool counts_rows; /* 0, 1, 2 and so on, as pandas writes unasked */
	struct names names;
};

struct name_columns {
	struct name_column at[MAX_NAME_COLUMNS];
	size_t count;
};

/* Reads the columns whose first value is among `wanted`: those with extensions, or else the rest.
 */
int name_columns_read(struct name_columns *columns, const struct table *table,
		      const file_vec *files, const struct names *wanted,
		      const struct opener *opener);
void name_columns_free(struct name_columns *columns);
