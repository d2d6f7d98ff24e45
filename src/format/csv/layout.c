/* How a table is written: its delimiter, what lies above its header, and whether it has one. */
#include "base/utf8.h"
#include "format/csv/csv.h"
#include "format/csv/sample.h"
#include "format/line_index.h"

#define HEAD_SIZE (256 * KIB)
#define MIN_HEAD_LINES 8
#define MIN_ROWS_TO_JUDGE_BY 3

static const struct csv_dialect plain_lines = { .delimiter = '\n' };

struct phrase csv_delimiter_phrase(uint8_t delimiter)
{
	struct phrase phrase = { "tab" };

	if (delimiter != '\t')
		snprintf(phrase.text, sizeof(phrase.text), delimiter < ' ' ? "byte %d" : "'%c'",
			 delimiter);
	return phrase;
}

static bool is_mark(const char *text)
{
	return text[0] && !text[1] && !(text[0] & 0x80) && text[0] != '\n' && text[0] != '\r';
}

/* Leaves the delimiter 0 if it is to be detected. */
static int dialect_from_options(const struct rf_options *options, struct csv_dialect *dialect)
{
	const char *delimiter = options->delimiter;
	const char *quote = options->quote ? options->quote : "\"";

	if (!delimiter && options->format && same_text(options->format, "tsv"))
		delimiter = "tab";
	if (delimiter && (same_text(delimiter, "tab") || same_text(delimiter, "\\t")))
		delimiter = "\t";
	if (delimiter && !is_mark(delimiter))
		return fail(EINVAL, "delimiter must be one ASCII character or tab, not '%s'",
			    delimiter);
	*dialect = (struct csv_dialect){ .delimiter = delimiter ? (uint8_t)*delimiter : 0 };
	if (same_text(quote, "none"))
		return 0;
	if (!is_mark(quote) || is_blank((uint8_t)*quote))
		return fail(EINVAL, "quote must be one ASCII character or none, not '%s'", quote);
	if (dialect->delimiter == (uint8_t)*quote)
		return fail(EINVAL, "quote and delimiter must differ");
	dialect->quote = (uint8_t)*quote;
	dialect->has_quote = true;
	return 0;
}

/* Moves past up to `count` whole lines, and says whether there were so many. */
static bool skip_lines(struct csv_text *text, uint64_t count)
{
	for (; count && text->at < text->end; count--, text->line++) {
		text->at = csv_row_at(&plain_lines, text->at, text->end).next;
		if (text->at == text->end && !text->is_whole)
			return false;
	}
	return !count;
}

/* Enough of the file to hold some lines beyond those to be skipped. */
static int read_head(struct scanner *scanner, struct csv_text *head)
{
	uint64_t lines = (uint64_t)MAX(scanner->options->skip_rows, 0) + MIN_HEAD_LINES;

	for (uint64_t size = HEAD_SIZE;; size *= 4) {
		struct csv_text rest;
		int err;

		size = MIN(size, scanner->file->size);
		err = scanner_peek(scanner, 0, size, &head->at);
		if (err < 0)
			return err;
		*head = (struct csv_text){ head->at, head->at + size, 1,
					   size == scanner->file->size };
		rest = *head;
		if (head->is_whole || size >= LINE_SIZE_MAX || skip_lines(&rest, lines))
			return 0;
	}
}

/* Excel takes a first line of "sep=;" to name the delimiter. */
static void take_sep_line(struct csv_text *text, struct csv_dialect *dialect)
{
	struct csv_row line = csv_row_at(&plain_lines, text->at, text->end);
	size_t size = (size_t)(line.end - line.start);
	const char *at = (const char *)line.start;

	if (size == 7 && at[0] == '"' && at[6] == '"') {
		at++;
		size -= 2;
	}
	if (size != 5 || !csv_cell_is((struct csv_cell){ (const uint8_t *)at, 4 }, "sep=") ||
	    !is_mark((char[]){ at[4], '\0' }) || (uint8_t)at[4] == dialect->quote)
		return;
	if (!dialect->delimiter)
		dialect->delimiter = (uint8_t)at[4];
	skip_lines(text, 1);
}

static int take_sample(const struct scanner *scanner, struct csv_dialect dialect,
		       struct csv_text text, struct csv_sample *sample)
{
	const char *name = strrchr(scanner->file->path, '/');
	uint8_t rival;

	if (dialect.delimiter) {
		csv_sample_take(sample, dialect, text);
		return 0;
	}
	dialect.delimiter = strcasestr(name ? name : scanner->file->path, ".tsv") ? '\t' : ',';
	rival = csv_sample_best(sample, dialect, text);
	if (rival)
		return fail(EINVAL, "its columns could be separated by %s or by %s: set delimiter",
			    csv_delimiter_phrase(sample->dialect.delimiter).text,
			    csv_delimiter_phrase(rival).text);
	return 0;
}

static bool has_number(const struct csv_sample *sample, size_t row)
{
	struct csv_cursor cursor = csv_cells_of(sample, row);

	for (struct csv_cell cell; csv_next_cell(&cursor, &cell);)
		if (csv_looks_numeric(cell))
			return true;
	return false;
}

static int fail_on_preamble(const struct csv_sample *sample, size_t row, size_t next)
{
	return fail(EINVAL,
		    "line %lu could be a title or comment, or the table's first row: set "
		    "skip_rows=%lu to leave it out, or skip_rows=%lu to keep it (and delimiter, if "
		    "that isn't %s)",
		    sample->rows[row].line, sample->rows[next].line - 1, sample->rows[row].line - 1,
		    csv_delimiter_phrase(sample->dialect.delimiter).text);
}

/* Finds the table's first row, below any comments and title. */
static int pass_preamble(const struct csv_sample *sample, bool has_header, size_t *first)
{
	const struct csv_sampled_row *rows = sample->rows;
	size_t row = sample->comments, title;

	/* The last comment may be the header, as NumPy writes it, or data such as a hashtag. */
	if (row && rows[row - 1].width == sample->width &&
	    (!has_header || rows[row - 1].extent > 1 || sample->width == 1)) {
		if (has_header && !has_number(sample, row))
			return fail_on_preamble(sample, row - 1, row);
		for (row--; !has_header && row && rows[row - 1].width == sample->width;)
			row--;
	}
	*first = title = row;
	if (!has_header || sample->width == 1)
		return 0;
	while (row < sample->count && rows[row].extent <= 1)
		row++;
	if (row == title || row == sample->count)
		return 0;
	if (csv_sign_of_data(sample, row) ||
	    !(rows[row].follows_blank || csv_numeric_columns(sample, row + 1)))
		return fail_on_preamble(sample, title, row);
	*first = row;
	return 0;
}

/* "id, text, label" */
static bool is_padded(const struct csv_sample *sample, size_t header)
{
	const struct csv_sampled_row *row = &sample->rows[header];
	struct csv_cursor cursor = csv_cells_of(sample, header);
	struct csv_cell cell;

	for (uint32_t column = 1; column < row->extent; column++)
		if (!csv_next_cell(&cursor, &cell) || *cursor.at != ' ')
			return false;
	return row->extent > 1 && sample->dialect.delimiter != ' ';
}

/* Whether a row has words, and no numbers, where those below it have only numbers. */
static bool looks_like_heading(const struct csv_sample *sample, size_t row)
{
	uint64_t numeric = csv_numeric_columns(sample, row + 1);
	struct csv_cursor cursor = csv_cells_of(sample, row);
	bool has_word = false;

	if (row + MIN_ROWS_TO_JUDGE_BY >= sample->count || sample->rows[row].width != sample->width)
		return false;
	for (struct csv_cell cell; numeric && csv_next_cell(&cursor, &cell); numeric >>= 1) {
		if (numeric & 1 && csv_looks_numeric(cell))
			return false;
		has_word |= numeric & 1 && !csv_is_missing(cell);
	}
	return has_word && !csv_has_recurring_value(sample, row);
}

/* Only the leading columns lack names in what pandas and R write. */
static bool lacks_a_name(const struct csv_sample *sample, size_t header, uint32_t columns)
{
	struct csv_cursor cursor = csv_cells_of(sample, header);
	bool has_name = false;

	for (struct csv_cell cell; columns-- && csv_next_cell(&cursor, &cell);) {
		if (has_name && !csv_trim(cell).size)
			return true;
		has_name = csv_trim(cell).size > 0;
	}
	return false;
}

static int check_it_is_a_header(const struct csv_sample *sample, size_t header, uint32_t columns)
{
	const char *sign = csv_sign_of_data(sample, header);
	uint64_t line = sample->rows[header].line;

	if (sign)
		return fail(EINVAL,
			    "line %lu looks like data, since %s: set header=off if it is, or "
			    "header=on if it names the columns",
			    line, sign);
	if (header + 1 < sample->count && looks_like_heading(sample, header + 1))
		return fail(
			EINVAL,
			"line %lu looks like a second header, or units: set skip_rows=%lu if it "
			"names the columns, header=off and skip_rows=%lu to leave out both "
			"lines, or header=on if it is data",
			sample->rows[header + 1].line, sample->rows[header + 1].line - 1,
			sample->rows[header + 1].line);
	if (lacks_a_name(sample, header, columns))
		return fail(
			EINVAL,
			"line %lu leaves a column unnamed: set header=on if it is the header, or "
			"skip_rows to the number of lines above the header",
			line);
	return 0;
}

/* Spreadsheets leave empty cells at the end of the header, of the rows, or of both. */
static int lay_out_header(const struct csv_sample *sample, size_t header, struct csv_layout *layout)
{
	const struct csv_sampled_row *row = &sample->rows[header];

	if (row->is_flawed)
		return csv_fail_on_quote(CSV_STRAY_QUOTE, row->line);
	layout->header = row->start;
	layout->header_end = row->end;
	layout->columns = MAX(row->extent, 1);
	for (size_t i = header + 1; i < sample->count; i++)
		if (sample->rows[i].width == sample->width)
			layout->columns = MAX(layout->columns, sample->rows[i].extent);
	if (layout->columns > MIN(row->width, sample->width))
		return fail(EINVAL,
			    "line %lu has %u column%s separated by %s, but most rows have %u: set "
			    "skip_rows if the header is lower down, delimiter if that is wrong, or "
			    "header=off and skip_rows=%lu to do without names",
			    row->line, row->width, row->width == 1 ? "" : "s",
			    csv_delimiter_phrase(sample->dialect.delimiter).text, sample->width,
			    row->line);
	return 0;
}

/* Moves `text` to the first row of data. */
static int lay_out(struct scanner *scanner, struct csv_sample *sample, struct csv_text *text,
		   struct csv_layout *layout)
{
	const struct rf_options *options = scanner->options;
	bool has_header = options->header != RF_HEADER_OFF;
	struct csv_row header;
	size_t first = 0;
	int err = options->skip_rows == RF_AUTO ? pass_preamble(sample, has_header, &first) : 0;

	if (err < 0)
		return err;
	text->at = sample->rows[first].start;
	text->line = sample->rows[first].line;
	if (first)
		scanner_warn(scanner,
			     "what lies above line %lu is left out, as a title or comments",
			     text->line);
	if (has_header && is_padded(sample, first)) {
		sample->dialect.is_padded = true;
		csv_sample_take(sample, sample->dialect, *text);
		first = 0;
		if (!sample->count)
			return csv_fail_on_quote(CSV_UNCLOSED, text->line);
	}
	*layout = (struct csv_layout){
		.dialect = sample->dialect,
		.columns = sample->width,
		.width = sample->width,
		.numeric_columns = csv_numeric_columns(sample, first + has_header),
	};
	if (!has_header)
		return 0;
	err = lay_out_header(sample, first, layout);
	if (err == 0 && options->header == RF_HEADER_AUTO)
		err = check_it_is_a_header(sample, first, layout->columns);
	header = csv_row_at(&sample->dialect, text->at, text->end);
	text->at = header.next;
	text->line += 1 + header.breaks;
	return err;
}

static int fail_without_rows(const struct csv_dialect *dialect, struct csv_text text)
{
	while (text.at < text.end) {
		struct csv_row row = csv_row_at(dialect, text.at, text.end);

		if (row.flaw == CSV_UNCLOSED)
			return csv_fail_on_quote(row.flaw, text.line);
		if (!csv_is_blank(dialect, row.start, row.end))
			return fail(EFBIG, "line %lu is longer than the limit of %s", text.line,
				    size_phrase(LINE_SIZE_MAX).text);
		skip_lines(&text, 1);
	}
	return fail(EBADMSG, "it has no rows, or none below those that skip_rows leaves out");
}

int csv_find_layout(struct scanner *scanner, struct csv_layout *layout)
{
	struct csv_sample sample;
	int64_t skip_rows = scanner->options->skip_rows;
	struct csv_dialect dialect;
	struct csv_text head, text;
	int err = dialect_from_options(scanner->options, &dialect) ?: read_head(scanner, &head);

	if (err < 0)
		return err;
	text = head;
	text.at += bom_size(text.at, (size_t)(text.end - text.at));
	take_sep_line(&text, &dialect);
	if (text.is_whole && csv_is_blank(&plain_lines, text.at, text.end))
		return 0;
	skip_lines(&text, (uint64_t)MAX(skip_rows + 1 - (int64_t)text.line, 0));
	err = take_sample(scanner, dialect, text, &sample);
	if (err == 0)
		err = sample.count ? lay_out(scanner, &sample, &text, layout)
				   : fail_without_rows(&sample.dialect, text);
	layout->start = (uint64_t)(text.at - head.at);
	layout->line = text.line;
	return err;
}
