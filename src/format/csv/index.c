/* Where a table's rows are. Quotes can hide line endings, so every byte is walked in order. */
#include "format/csv/csv.h"
#include "format/line_index.h"

#define CHUNK_SIZE (256 * KIB)

struct walk {
	struct scanner *scanner;
	const struct csv_layout *layout;
	offset_vec *offsets;
	uint64_t offset, line; /* of the next row */
	bool doubts_quotes;
	bool passed_empty_row, has_empty_rows;
};

int csv_fail_on_quote(enum csv_flaw flaw, uint64_t line)
{
	if (flaw == CSV_UNCLOSED)
		return fail(EBADMSG,
			    "a quote in the row at line %lu is never closed, so the file may be "
			    "truncated; " CSV_QUOTE_HINT,
			    line);
	return fail(EBADMSG, "a quote in the row at line %lu %s; " CSV_QUOTE_HINT, line,
		    flaw == CSV_RUNAWAY ? "runs on over later lines, and closes in mid-cell"
					: "closes in mid-cell");
}

/* Whether each of a row's lines would pass for a row, if its quotes were plain text. */
static bool lines_are_rows(const struct csv_layout *layout, struct csv_row row)
{
	const struct csv_dialect unquoted = { .delimiter = layout->dialect.delimiter };

	for (const uint8_t *at = row.start; at < row.end;) {
		struct csv_row line = csv_row_at(&unquoted, at, row.end);
		struct csv_cursor cursor = { &unquoted, line.start, line.end };
		uint64_t numeric = layout->numeric_columns;
		uint32_t width = 0;

		at = line.next;
		if (line.start == line.end)
			continue;
		for (struct csv_cell cell; csv_next_cell(&cursor, &cell); numeric >>= 1, width++)
			if (numeric & 1 && cell.size && !csv_looks_numeric(cell))
				return false;
		if (width != layout->width)
			return false;
	}
	return true;
}

/* Two stray quotes can pair up into a valid cell. Prose can have a comma on each line, though. */
static int check_long_row(struct walk *walk, struct csv_row row)
{
	const struct csv_layout *layout = walk->layout;
	bool is_sure = layout->numeric_columns || layout->dialect.delimiter == '\t';

	if (!walk->doubts_quotes || (!is_sure && layout->width == 2 && row.breaks == 1) ||
	    !lines_are_rows(layout, row))
		return 0;
	error_set("quotes join lines %lu to %lu into one row, though each looks like a row; set "
		  "quote=none if quotes are plain text in this file, or quote='\"' if not",
		  walk->line, walk->line + row.breaks);
	if (is_sure)
		return -EBADMSG;
	scanner_warn(walk->scanner, "%s", rf_last_error());
	walk->doubts_quotes = false;
	return 0;
}

/* Whether a blank row could be a sample whose values are all missing. */
static bool has_cells(const struct csv_layout *layout, struct csv_row row)
{
	return layout->width == 1 ||
	       memchr(row.start, layout->dialect.delimiter, (size_t)(row.end - row.start));
}

static int take_row(struct walk *walk, struct csv_row row)
{
	uint64_t size = (uint64_t)(row.next - row.start);
	int err = 0;

	if (row.flaw >= CSV_RUNAWAY && walk->scanner->tolerance == TOLERATE_LOSS)
		scanner_note_damage(walk->scanner, walk->offset, walk->offset + size);
	else if (row.flaw >= CSV_RUNAWAY)
		return csv_fail_on_quote(row.flaw, walk->line);
	else if (row.breaks)
		err = check_long_row(walk, row);
	if (csv_is_blank(&walk->layout->dialect, row.start, row.end)) {
		walk->passed_empty_row |= has_cells(walk->layout, row);
	} else if (err == 0) {
		walk->has_empty_rows = walk->passed_empty_row;
		err = scanner_list_record(walk->scanner, walk->offsets, walk->offset);
	}
	walk->offset += size;
	walk->line += 1 + row.breaks;
	return err;
}

/* Takes the whole rows among the next `size` bytes. */
static int walk_chunk(struct walk *walk, size_t size)
{
	bool is_last = walk->offset + size == walk->scanner->file->size;
	const uint8_t *at, *end;
	int err = scanner_peek(walk->scanner, walk->offset, size, &at);

	if (err < 0)
		return err;
	for (end = at + size; at < end && err == 0;) {
		struct csv_row row = csv_row_at(&walk->layout->dialect, at, end);

		if (row.next - row.start > (ptrdiff_t)LINE_SIZE_MAX)
			return fail(EFBIG, "the row at line %lu is longer than the limit of %s%s",
				    walk->line, size_phrase(LINE_SIZE_MAX).text,
				    row.breaks ? "; " CSV_QUOTE_HINT : "");
		if (row.next == end && !is_last)
			break;
		err = take_row(walk, row);
		at = row.next;
	}
	return err;
}

int csv_index(struct scanner *scanner, const struct csv_layout *layout, struct shard *shard)
{
	struct walk walk = {
		.scanner = scanner,
		.layout = layout,
		.offsets = &shard->offsets,
		.offset = layout->start,
		.line = layout->line,
		.doubts_quotes = !scanner->options->quote && layout->width > 1,
	};
	int err = 0;

	for (uint64_t size = CHUNK_SIZE; walk.offset < scanner->file->size && err == 0;) {
		uint64_t from = walk.offset;

		err = walk_chunk(&walk, MIN(size, scanner->file->size - from));
		/* Every chunk is read from the start of a row, so it has to outgrow the rows. */
		if (walk.offset - from < size / 2)
			size = MIN(size * 4, LINE_SIZE_MAX + 1);
	}
	shard->variant = walk.has_empty_rows ? CSV_HAS_EMPTY_ROWS : 0;
	shard->count = shard->offsets.count;
	return err < 0 ? err : vec_push(&shard->offsets, scanner->file->size);
}
