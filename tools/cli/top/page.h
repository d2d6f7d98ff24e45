/* Lines of text that are safe to show on a terminal, and that can be fitted to one. */
#pragma once

#include "base/vec.h"

enum line_kind {
	LINE_PLAIN,
	LINE_BOLD,
	LINE_ROW, /* of a table, which gives up its last rows when the page is too long */
};

struct line {
	enum line_kind kind;
	char *text;
	size_t rows_within; /* above 1 if it stands for those that were given up */
};

struct page {
	size_t columns; /* where sentences wrap and other lines are cut, or 0 for nowhere */
	VEC(struct line) lines;
	int error; /* the first failure to add a line */
};

/* Both escape control characters, and bytes that aren't UTF-8. */
void page_line(struct page *page, enum line_kind kind, const char *format, ...) PRINTF_LIKE(3, 4);
void page_sentence(struct page *page, enum line_kind kind, const char *sentence);

void page_fit(struct page *page, size_t rows);
void page_print(const struct page *page);
void page_free(struct page *page);
