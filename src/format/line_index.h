/* Where the lines of a text file are. */
#pragma once

#include "format/format.h"

#define LINE_SIZE_MAX (256 * MIB)

/* Takes a copy of a record, which it may rearrange, as soon as the record's offset is listed. */
typedef int record_visitor(void *context, struct record record);

/*
 * Fills in the shard's offsets and count, with a record for each line after any BOM. Lines end in
 * LF or CRLF, or in CR if the file has no LF. With `skips_blank`, a line of nothing but spaces and
 * tabs joins the record before it, or none if it leads the file. `visit` may be NULL.
 */
int line_index(struct scanner *scanner, struct shard *shard, bool skips_blank,
	       record_visitor *visit, void *context);

static inline bool is_blank(uint8_t byte)
{
	return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
}

/* Drops all trailing white space, and so the blank lines that `skips_blank` left there. */
static inline struct record line_trim(struct record line)
{
	while (line.size && is_blank(line.data[line.size - 1]))
		line.size--;
	return line;
}

/* Drops the line's ending alone. */
static inline struct record line_chomp(struct record line)
{
	line.size -= line.size && line.data[line.size - 1] == '\n';
	line.size -= line.size && line.data[line.size - 1] == '\r';
	return line;
}
