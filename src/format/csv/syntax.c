#include "format/csv/syntax.h"

#include "format/line_index.h"

typedef uint8_t byte_lanes __attribute__((vector_size(16)));
typedef uint64_t word_lanes __attribute__((vector_size(16)));

/* The first `wanted`, LF or CR, or else `end`. */
static inline const uint8_t *find_stop(const uint8_t *at, const uint8_t *end, uint8_t wanted)
{
	for (; end - at >= 16; at += 16) {
		byte_lanes bytes;
		word_lanes hits;

		memcpy(&bytes, at, sizeof(bytes));
		hits = (word_lanes)((bytes == wanted) | (bytes == '\n') | (bytes == '\r'));
		if (hits[0] | hits[1])
			return at + (hits[0] ? __builtin_ctzl(hits[0]) / 8
					     : 8 + __builtin_ctzl(hits[1]) / 8);
	}
	while (at < end && *at != wanted && *at != '\n' && *at != '\r')
		at++;
	return at;
}

static inline bool ends_line(uint8_t byte)
{
	return byte == '\n' || byte == '\r';
}

static inline const uint8_t *past_line_ending(const uint8_t *at, const uint8_t *end)
{
	return at + 1 + (at[0] == '\r' && at + 1 < end && at[1] == '\n');
}

static inline const uint8_t *past_spaces(const struct csv_dialect *dialect, const uint8_t *at,
					 const uint8_t *end)
{
	while (at < end && *at == ' ' && dialect->delimiter != ' ')
		at++;
	return at;
}

static inline bool ends_cell(const struct csv_dialect *dialect, const uint8_t *at,
			     const uint8_t *end)
{
	return at == end || *at == dialect->delimiter || ends_line(*at);
}

static inline bool starts_cell(const struct csv_dialect *dialect, const uint8_t *row,
			       const uint8_t *at)
{
	while (dialect->is_padded && at > row && at[-1] == ' ')
		at--;
	return at == row || at[-1] == dialect->delimiter;
}

/* `at` follows an opening quote. Returns what follows the closing one. */
static inline const uint8_t *pass_quoted(const struct csv_dialect *dialect, const uint8_t *at,
					 const uint8_t *end, struct csv_row *row)
{
	uint64_t breaks_before = row->breaks;

	for (;;) {
		at = find_stop(at, end, dialect->quote);
		if (at == end) {
			row->flaw = CSV_UNCLOSED;
			return end;
		}
		if (ends_line(*at)) {
			at = past_line_ending(at, end);
			row->breaks++;
		} else if (++at < end && *at == dialect->quote) {
			at++;
		} else {
			break;
		}
	}
	if (!ends_cell(dialect, past_spaces(dialect, at, end), end) && row->flaw != CSV_RUNAWAY)
		row->flaw = row->breaks > breaks_before ? CSV_RUNAWAY : CSV_STRAY_QUOTE;
	return at;
}

/* Stops only at quotes and line endings, since a row's extent doesn't depend on its other cells. */
struct csv_row csv_row_at(const struct csv_dialect *dialect, const uint8_t *at, const uint8_t *end)
{
	uint8_t quote = dialect->has_quote ? dialect->quote : '\n';
	struct csv_row row = { .start = at };

	while ((at = find_stop(at, end, quote)) < end && !ends_line(*at))
		at = starts_cell(dialect, row.start, at) ? pass_quoted(dialect, at + 1, end, &row)
							 : at + 1;
	row.end = at;
	row.next = at < end ? past_line_ending(at, end) : end;
	return row;
}

/* `cell` starts after its opening quote. Returns where it ends. */
static const uint8_t *take_quoted(const struct csv_dialect *dialect, const uint8_t *end,
				  struct csv_cell *cell)
{
	const uint8_t *at = cell->text;

	while ((at = memchr(at, dialect->quote, (size_t)(end - at))) && at + 1 < end &&
	       at[1] == dialect->quote) {
		cell->has_doubled_quotes = true;
		at += 2;
	}
	cell->size = (size_t)((at ? at : end) - cell->text);
	if (!at) {
		cell->flaw = CSV_UNCLOSED;
		return end;
	}
	at = past_spaces(dialect, at + 1, end);
	if (ends_cell(dialect, at, end))
		return at;
	cell->flaw = CSV_STRAY_QUOTE;
	return find_stop(at, end, dialect->delimiter);
}

bool csv_next_cell(struct csv_cursor *cursor, struct csv_cell *cell)
{
	const struct csv_dialect *dialect = cursor->dialect;
	const uint8_t *at = cursor->at, *end = cursor->end;

	if (cursor->is_done)
		return false;
	if (dialect->is_padded)
		at = past_spaces(dialect, at, end);
	if (at < end && *at == dialect->quote && dialect->has_quote) {
		*cell = (struct csv_cell){ .text = at + 1 };
		at = take_quoted(dialect, end, cell);
	} else {
		*cell = (struct csv_cell){ .text = at };
		at = find_stop(at, end, dialect->delimiter);
		cell->size = (size_t)(at - cell->text);
	}
	cursor->is_done = at == end || *at != dialect->delimiter;
	cursor->at = at + !cursor->is_done;
	return true;
}

size_t csv_unquote(const struct csv_dialect *dialect, struct csv_cell cell, uint8_t *to)
{
	const uint8_t *at = cell.text, *end = cell.text + cell.size;
	size_t size = 0;

	while (at < end) {
		const uint8_t *quote = cell.has_doubled_quotes
					       ? memchr(at, dialect->quote, (size_t)(end - at))
					       : NULL;
		size_t run = (size_t)((quote ? quote + 1 : end) - at);

		memmove(to + size, at, run);
		size += run;
		at += run + (quote != NULL);
	}
	return size;
}

struct csv_cell csv_trim(struct csv_cell cell)
{
	static const uint8_t no_break_space[] = { 0xc2, 0xa0 };

	while (cell.size) {
		size_t front = is_blank(cell.text[0]), back = is_blank(cell.text[cell.size - 1]);

		if (cell.size >= 2 && memcmp(cell.text, no_break_space, 2) == 0)
			front = 2;
		if (cell.size >= 2 && memcmp(cell.text + cell.size - 2, no_break_space, 2) == 0)
			back = 2;
		if (!front && !back)
			break;
		cell.text += front;
		cell.size -= front ? front : back;
	}
	return cell;
}

bool csv_cell_is(struct csv_cell cell, const char *word)
{
	struct phrase copy = { "" };

	if (cell.size != strlen(word))
		return false;
	memcpy(copy.text, cell.text, cell.size);
	return same_text_in_any_case(copy.text, word);
}

bool csv_looks_numeric(struct csv_cell cell)
{
	bool has_digit = false;

	for (size_t i = 0; i < cell.size; i++) {
		uint8_t byte = cell.text[i];

		if (byte >= '0' && byte <= '9')
			has_digit = true;
		else if (!byte || !strchr(has_digit ? " +-.,:/%eETZ" : " +-.", byte))
			return false;
	}
	return has_digit;
}
