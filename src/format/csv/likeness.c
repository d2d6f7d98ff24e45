/* Whether text is a table, where its name doesn't say. */
#include "base/utf8.h"
#include "format/csv/csv.h"
#include "format/csv/sample.h"

#define MIN_ROWS_TO_RECOGNISE 3
#define MAX_TITLE_ROWS 8

static const struct csv_dialect tabs = { .delimiter = '\t', .quote = '"', .has_quote = true };
static const struct csv_dialect commas = { .delimiter = ',', .quote = '"', .has_quote = true };

static struct csv_text text_of(const struct probe_data *probe)
{
	return (struct csv_text){ probe->head + bom_size(probe->head, probe->size),
				  probe->head + probe->size, 1,
				  probe->size == probe->content_size };
}

static bool names_numbers(const struct csv_sample *sample, size_t row)
{
	return csv_numeric_columns(sample, row + 1) & ~csv_numeric_columns(sample, row);
}

/* Below any comments and title, though NumPy writes it as the last comment. */
static size_t find_header(const struct csv_sample *sample)
{
	size_t row = sample->comments;

	if (row && sample->rows[row - 1].extent > 1 && names_numbers(sample, row - 1) &&
	    !names_numbers(sample, row))
		return row - 1;
	while (row < sample->count && sample->rows[row].extent <= 1)
		row++;
	return row;
}

/* Rows may lack their last cells, but a tab that only indents parts no columns. */
static size_t count_tabbed_rows(const struct csv_sample *sample, size_t first)
{
	size_t count = 0;

	for (size_t row = first; row < sample->count; row++) {
		struct csv_cursor cursor = csv_cells_of(sample, row);
		struct csv_cell cell;

		while (csv_next_cell(&cursor, &cell) && !csv_trim(cell).size)
			;
		count += !cursor.is_done;
	}
	return count;
}

/* Years can name columns, and pandas numbers them, so numbers alone don't show it. */
static bool is_surely_data(const struct csv_sample *sample, size_t row)
{
	struct csv_cursor cursor = csv_cells_of(sample, row);
	size_t numbers = 0;

	for (struct csv_cell cell; csv_next_cell(&cursor, &cell);) {
		if (csv_trim(cell).size > CSV_LONGEST_LIKELY_NAME)
			return true;
		numbers += csv_looks_numeric(cell);
	}
	return numbers <= 1 && csv_has_recurring_value(sample, row);
}

/* Prose has a space after its commas, and a number may have them within it. */
static bool could_be_prose(const struct csv_sample *sample, size_t row)
{
	struct csv_cursor cursor = csv_cells_of(sample, row);
	struct csv_cell cell;

	if (!csv_next_cell(&cursor, &cell) || csv_looks_numeric(cell))
		return true;
	while (csv_next_cell(&cursor, &cell))
		if (cell.size && *cell.text == ' ')
			return true;
	return false;
}

static enum csv_likeness judge(const struct csv_sample *sample)
{
	size_t header = find_header(sample), rows = sample->count - header;
	bool has_tabs = sample->dialect.delimiter == '\t';
	size_t agreeing = sample->agreeing + (header < sample->comments);
	bool is_regular = agreeing * 10 >= rows * 9, has_names;

	if (sample->width == 1 || rows < 2 || header > sample->comments + MAX_TITLE_ROWS)
		return UNLIKE_A_TABLE;
	has_names = names_numbers(sample, header);
	if (has_tabs) {
		if (count_tabbed_rows(sample, header) * 10 < rows * (has_names ? 5 : 9))
			return UNLIKE_A_TABLE;
	} else if (!is_regular || agreeing < MIN_ROWS_TO_RECOGNISE) {
		return UNLIKE_A_TABLE;
	} else if (could_be_prose(sample, header)) {
		return has_names && !csv_sign_of_data(sample, header) ? MAYBE_A_TABLE
								      : UNLIKE_A_TABLE;
	}
	if (has_names)
		return is_regular && !csv_sign_of_data(sample, header) ? LIKE_A_TABLE
								       : MAYBE_A_TABLE;
	return is_surely_data(sample, header) ? UNLIKE_A_TABLE : MAYBE_A_TABLE;
}

enum csv_likeness csv_likeness(const struct probe_data *probe)
{
	struct csv_sample sample;
	enum csv_likeness likeness;

	csv_sample_best(&sample, commas, text_of(probe));
	likeness = judge(&sample);
	if (likeness != UNLIKE_A_TABLE || sample.dialect.delimiter == '\t')
		return likeness;
	/* In a ragged table, the commas within cells may fit better than the tabs between them. */
	csv_sample_take(&sample, tabs, text_of(probe));
	return judge(&sample) == UNLIKE_A_TABLE ? UNLIKE_A_TABLE : MAYBE_A_TABLE;
}

bool csv_rows_agree(const struct probe_data *probe)
{
	struct csv_sample sample;

	csv_sample_best(&sample, commas, text_of(probe));
	return sample.count >= MIN_ROWS_TO_RECOGNISE && !sample.flawed &&
	       sample.agreeing == sample.count - sample.comments;
}
