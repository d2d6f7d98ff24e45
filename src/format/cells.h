/* One column of a table in any format, as text. */
#pragma once

#include "format/format.h"

/* A zeroed one is empty. A cell is "" if it is null or missing, or if its row is damaged. */
struct cells {
	char name[FIELD_NAME_MAX]; /* as the table spells it */
	byte_vec text;
	offset_vec starts;
};

void cells_free(struct cells *cells);

/*
 * Reads the first of the `names` that the scanner's file has, in any case, through a scan of its
 * own. Returns 1, or 0 if it has none, or if that isn't text and `only_text` is set.
 */
int cells_read(struct cells *cells, struct scanner *outer, const char *const *names,
	       bool only_text);

static inline const char *cell_at(const struct cells *cells, size_t row)
{
	return (const char *)cells->text.at + cells->starts.at[row];
}
