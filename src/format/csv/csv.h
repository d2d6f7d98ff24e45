/* Tables of delimited text: CSV, TSV and the like. */
#pragma once

#include "format/csv/syntax.h"
#include "format/format.h"

#define CSV_QUOTE_HINT "if quotes are plain text in this file, set quote=none"

/* A bit of a shard's variant: a row of empty cells lies before one of its records. */
#define CSV_HAS_EMPTY_ROWS 1

struct csv_layout {
	struct csv_dialect dialect;
	uint32_t columns;
	uint32_t width; /* the most cells in a row; those beyond `columns` are empty */
	uint64_t numeric_columns;
	uint64_t start, line; /* where the data's rows may begin */

	/* In the scanner's window; NULL if there is no header. */
	const uint8_t *header, *header_end;
};

enum csv_likeness {
	UNLIKE_A_TABLE,
	MAYBE_A_TABLE, /* it has columns, but its first row could be names or data */
	LIKE_A_TABLE,
};

/* Whether text that isn't named as a table is one, with a header. */
enum csv_likeness csv_likeness(const struct probe_data *probe);

/* Whether the first rows all have the same columns. */
bool csv_rows_agree(const struct probe_data *probe);

/*
 * Works out how the table is written from the options and first rows, or says what's unclear.
 * Leaves the width 0 if the file is blank.
 */
int csv_find_layout(struct scanner *scanner, struct csv_layout *layout);

/* Fills in the shard's offsets and count. Blank rows join the record before them. */
int csv_index(struct scanner *scanner, const struct csv_layout *layout, struct shard *shard);

/* Drops a last row that says it adds up the others and does, and fails on one that may. */
int csv_leave_out_totals(struct scanner *scanner, const struct csv_dialect *dialect,
			 struct shard *shard);

/* Whether csv_leave_out_totals() would drop a row of a shard that is open, or fail. */
bool csv_has_totals(struct scanner *scanner, const struct shard *shard);

/* For a row that starts on `line`. Returns -EBADMSG. */
int csv_fail_on_quote(enum csv_flaw flaw, uint64_t line);

/* As the `delimiter` option takes it: "tab", "';'" */
struct phrase csv_delimiter_phrase(uint8_t delimiter);
