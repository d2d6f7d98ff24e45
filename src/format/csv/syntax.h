/* Splits delimited text into rows, and rows into cells. */
#pragma once

#include "base/util.h"

struct csv_dialect {
	uint8_t delimiter;
	uint8_t quote;
	bool has_quote;
	bool is_padded; /* the spaces that begin a cell aren't part of it */
};

/* From least to most harmful. */
enum csv_flaw {
	CSV_SOUND,
	CSV_STRAY_QUOTE, /* text follows a closing quote */
	CSV_RUNAWAY,	 /* the same, on a later line than the opening quote */
	CSV_UNCLOSED,
};

struct csv_row {
	const uint8_t *start;
	const uint8_t *end;  /* before its line ending */
	const uint8_t *next; /* after it */
	uint64_t breaks;     /* line endings within quotes */
	enum csv_flaw flaw;
};

/* The row at `at`, which an LF, CRLF or CR outside quotes ends, or else `end` does. */
struct csv_row csv_row_at(const struct csv_dialect *dialect, const uint8_t *at, const uint8_t *end);

/* Whether there is nothing but white space and delimiters. */
static inline bool csv_is_blank(const struct csv_dialect *dialect, const uint8_t *at,
				const uint8_t *end)
{
	while (at < end && (*at == dialect->delimiter || *at == ' ' || *at == '\t' || *at == '\r' ||
			    *at == '\n'))
		at++;
	return at == end;
}

struct csv_cell {
	const uint8_t *text; /* within any quotes */
	size_t size;
	bool has_doubled_quotes;
	enum csv_flaw flaw; /* never CSV_RUNAWAY */
};

/* Set the first three members. After a row's last cell, `at` is on its line ending. */
struct csv_cursor {
	const struct csv_dialect *dialect;
	const uint8_t *at, *end;
	bool is_done;
};

bool csv_next_cell(struct csv_cursor *cursor, struct csv_cell *cell);

/* Copies a cell's text, undoubling its quotes, and returns the size. `to` may be the text. */
size_t csv_unquote(const struct csv_dialect *dialect, struct csv_cell cell, uint8_t *to);

struct csv_cell csv_trim(struct csv_cell cell);

/* Ignores case. `word` is short. */
bool csv_cell_is(struct csv_cell cell, const char *word);

/* True of dates, times and percentages too: of what is seldom a column's name. */
bool csv_looks_numeric(struct csv_cell cell);
