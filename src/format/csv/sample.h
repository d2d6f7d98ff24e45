/* A table's first rows, from which its layout is worked out. */
#pragma once

#include "format/csv/syntax.h"

#define CSV_SAMPLE_ROWS 512
#define CSV_LONGEST_LIKELY_NAME 80

struct csv_text {
	const uint8_t *at, *end;
	uint64_t line; /* that `at` is on, from 1 */
	bool is_whole; /* the file ends at `end` */
};

struct csv_sampled_row {
	const uint8_t *start, *end;
	uint64_t line;
	uint32_t width;	 /* in cells */
	uint32_t extent; /* up to the last that isn't empty */
	bool follows_blank;
	bool is_flawed;
};

/* It holds no blank rows, and none that is cut short. */
struct csv_sample {
	struct csv_dialect dialect;
	struct csv_sampled_row rows[CSV_SAMPLE_ROWS];
	size_t count;
	size_t comments; /* leading rows that begin with '#' */
	uint32_t width;	 /* of the table: 1 if the delimiter doesn't seem to be in use */
	size_t agreeing; /* rows of that width */
	size_t flawed;
};

void csv_sample_take(struct csv_sample *sample, struct csv_dialect dialect, struct csv_text text);

/*
 * Samples with whichever of the usual delimiters fits best. The dialect's own serves for a table
 * of one column, and if it is a tab, wins ties. Returns one that fits as well, or 0.
 */
uint8_t csv_sample_best(struct csv_sample *sample, struct csv_dialect dialect,
			struct csv_text text);

/* A bit for each of the first 64 columns that has numbers, and no words, from row `first` on. */
uint64_t csv_numeric_columns(const struct csv_sample *sample, size_t first);

/* Whether a later row has some of this one's values, but not all. */
bool csv_has_recurring_value(const struct csv_sample *sample, size_t row);

/* Why a row seems not to be a header, or NULL. */
const char *csv_sign_of_data(const struct csv_sample *sample, size_t row);

/* Whether a cell is empty, or is one of the usual words for that. */
bool csv_is_missing(struct csv_cell cell);

static inline struct csv_cursor csv_cells_of(const struct csv_sample *sample, size_t row)
{
	return (struct csv_cursor){ &sample->dialect, sample->rows[row].start,
				    sample->rows[row].end };
}
