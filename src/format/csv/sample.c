#include "format/csv/sample.h"

static void measure_row(struct csv_sample *sample, size_t index)
{
	struct csv_sampled_row *row = &sample->rows[index];
	struct csv_cursor cursor = csv_cells_of(sample, index);

	for (struct csv_cell cell; csv_next_cell(&cursor, &cell);) {
		row->width++;
		if (csv_trim(cell).size)
			row->extent = row->width;
	}
}

/* Titles and notes have one cell, so the commonest greater width is the table's. */
static void find_width(struct csv_sample *sample)
{
	const struct csv_sampled_row *rows = sample->rows;
	size_t first = sample->comments;

	for (size_t i = first; i + sample->agreeing < sample->count; i++) {
		size_t agreeing = 0;

		for (size_t j = i; j < sample->count && rows[i].width > 1; j++)
			agreeing += rows[j].width == rows[i].width;
		if (agreeing > sample->agreeing) {
			sample->agreeing = agreeing;
			sample->width = rows[i].width;
		}
	}
	if (sample->agreeing * 2 < sample->count - first && rows[first].width == 1) {
		sample->width = 1;
		sample->agreeing = 0;
	}
}

void csv_sample_take(struct csv_sample *sample, struct csv_dialect dialect, struct csv_text text)
{
	bool follows_blank = false;

	sample->dialect = dialect;
	sample->count = sample->comments = sample->agreeing = sample->flawed = 0;
	sample->width = 1;
	while (text.at < text.end && sample->count < CSV_SAMPLE_ROWS) {
		struct csv_row row = csv_row_at(&dialect, text.at, text.end);
		bool is_blank = csv_is_blank(&dialect, row.start, row.end);

		if (row.flaw == CSV_UNCLOSED || (row.end == text.end && !text.is_whole))
			break;
		if (!is_blank) {
			sample->rows[sample->count] = (struct csv_sampled_row){
				.start = row.start,
				.end = row.end,
				.line = text.line,
				.follows_blank = follows_blank,
				.is_flawed = row.flaw != CSV_SOUND,
			};
			sample->comments += sample->comments == sample->count && *row.start == '#';
			sample->flawed += row.flaw != CSV_SOUND;
			measure_row(sample, sample->count++);
		}
		follows_blank = is_blank;
		text.line += 1 + row.breaks;
		text.at = row.next;
	}
	if (sample->comments == sample->count)
		sample->comments = 0;
	find_width(sample);
}

/* In thousandths, because a delimiter's quotes decide how many rows there are. */
static long fit_of(const struct csv_sample *sample)
{
	if (sample->width == 1)
		return 0;
	return MAX(1, (2000 * (long)sample->agreeing - 1000 * (long)sample->flawed) /
			      (long)(sample->count - sample->comments));
}

uint8_t csv_sample_best(struct csv_sample *sample, struct csv_dialect dialect, struct csv_text text)
{
	uint8_t best = dialect.delimiter, rival = 0;
	bool prefers_tab = best == '\t';
	long best_fit = 0;

	for (const char *candidate = "\t,;|"; *candidate; candidate++) {
		long fit;

		dialect.delimiter = (uint8_t)*candidate;
		if (dialect.has_quote && dialect.delimiter == dialect.quote)
			continue;
		csv_sample_take(sample, dialect, text);
		fit = fit_of(sample);
		if (fit > best_fit) {
			best_fit = fit;
			best = dialect.delimiter;
			rival = 0;
		} else if (fit && fit == best_fit && !(prefers_tab && best == '\t')) {
			rival = dialect.delimiter;
		}
	}
	dialect.delimiter = best;
	csv_sample_take(sample, dialect, text);
	return rival;
}

bool csv_is_missing(struct csv_cell cell)
{
	static const char *const words[] = {
		"",	"?",	"NA",  "N/A",  "#N/A",	   "NaN",
		"null", "None", "inf", "-inf", "Infinity", "-Infinity"
	};

	cell = csv_trim(cell);
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		if (csv_cell_is(cell, words[i]))
			return true;
	return false;
}

uint64_t csv_numeric_columns(const struct csv_sample *sample, size_t first)
{
	uint64_t numbers = 0, words = 0;

	for (size_t row = first; row < sample->count; row++) {
		struct csv_cursor cursor = csv_cells_of(sample, row);
		struct csv_cell cell;

		if (sample->rows[row].width != sample->width)
			continue;
		for (uint64_t bit = 1; bit && csv_next_cell(&cursor, &cell); bit <<= 1) {
			if (csv_looks_numeric(cell))
				numbers |= bit;
			else if (!csv_is_missing(cell))
				words |= bit;
		}
	}
	return numbers & ~words;
}

/* Whether a row has some of the header's cells but not all, as it would if those were labels. */
static bool shares_a_value(const struct csv_sample *sample, size_t header, size_t row)
{
	struct csv_cursor names = csv_cells_of(sample, header), values = csv_cells_of(sample, row);
	bool shares = false, differs = sample->width == 1;

	for (struct csv_cell name, value;
	     csv_next_cell(&names, &name) && csv_next_cell(&values, &value);) {
		if (name.size == value.size && memcmp(name.text, value.text, name.size) == 0)
			shares |= csv_trim(name).size > 0;
		else
			differs = true;
	}
	return shares && differs;
}

bool csv_has_recurring_value(const struct csv_sample *sample, size_t row)
{
	for (size_t later = row + 1; later < sample->count; later++)
		if (shares_a_value(sample, row, later))
			return true;
	return false;
}

static bool ends_sentence(struct csv_cell cell)
{
	static const char *const marks[] = { ".", "!", "?", "\u3002", "\uff01", "\uff1f" };

	for (size_t i = 0; i < ARRAY_SIZE(marks); i++) {
		size_t size = strlen(marks[i]);

		if (cell.size > size && memcmp(cell.text + cell.size - size, marks[i], size) == 0)
			return true;
	}
	return false;
}

static bool share_extension(struct csv_cell a, struct csv_cell b)
{
	const uint8_t *dot = memrchr(a.text, '.', a.size);
	size_t size = dot ? (size_t)(a.text + a.size - dot) : 0;

	return size > 2 && b.size > size && memcmp(dot, b.text + b.size - size, size) == 0;
}

/* In a table of words alone, nothing else sets a header apart from the row below it. */
static const char *likeness_to_next(const struct csv_sample *sample, size_t row)
{
	struct csv_cursor cursor = csv_cells_of(sample, row), next = csv_cells_of(sample, row + 1);
	bool are_sentences = true;

	for (struct csv_cell cell, below;
	     csv_next_cell(&cursor, &cell) && csv_next_cell(&next, &below);) {
		if (share_extension(csv_trim(cell), csv_trim(below)))
			return "it names a file, as the next does";
		are_sentences &= ends_sentence(csv_trim(cell)) && ends_sentence(csv_trim(below));
	}
	return are_sentences ? "it holds sentences, as the next does" : NULL;
}

const char *csv_sign_of_data(const struct csv_sample *sample, size_t row)
{
	struct csv_cursor cursor = csv_cells_of(sample, row);

	for (struct csv_cell cell; csv_next_cell(&cursor, &cell);) {
		if (csv_looks_numeric(cell))
			return "it holds a number";
		if (csv_trim(cell).size > CSV_LONGEST_LIKELY_NAME)
			return "it holds a long text";
	}
	/* Words above numbers are names, even if one recurs. */
	if (csv_numeric_columns(sample, row + 1) & ~csv_numeric_columns(sample, row))
		return NULL;
	if (csv_has_recurring_value(sample, row))
		return "later rows repeat a value of it";
	return row + 1 < sample->count ? likeness_to_next(sample, row) : NULL;
}
