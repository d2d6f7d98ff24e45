#include "cli/top/page.h"

#include <stdarg.h>

#include "base/utf8.h"
#include "cli/output.h"

#define MAX_LINE_BYTES 2048
#define FIRST_WIDE_CHARACTER 0x1100

/* How much of escaped text fits. What may be a wide character counts as one, in any locale. */
static size_t bytes_that_fit(const char *text, size_t columns)
{
	size_t length = strlen(text);
	size_t at = 0;

	for (size_t used = 0; columns && at < length;) {
		const uint8_t *character = (const uint8_t *)text + at;
		size_t size = utf8_sequence_size(character, length - at);

		used += utf8_code_point(character, size) >= FIRST_WIDE_CHARACTER ? 2 : 1;
		if (used > columns && at)
			return at;
		at += size;
	}
	return length;
}

static void append(struct page *page, enum line_kind kind, const char *text, size_t length)
{
	struct line line = { kind, strndup(text, length), 1 };

	if (!line.text || vec_push(&page->lines, line) < 0) {
		free(line.text);
		page->error = fail_no_memory();
	}
}

void page_line(struct page *page, enum line_kind kind, const char *format, ...)
{
	char raw[MAX_LINE_BYTES], safe[MAX_LINE_BYTES];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(raw, sizeof(raw), format, arguments);
	va_end(arguments);
	escape_text(safe, sizeof(safe), raw);
	append(page, kind, safe, bytes_that_fit(safe, page->columns));
}

void page_sentence(struct page *page, enum line_kind kind, const char *sentence)
{
	char safe[MAX_LINE_BYTES];

	escape_text(safe, sizeof(safe), sentence);
	for (const char *rest = safe; *rest; rest += strspn(rest, " ")) {
		size_t length = bytes_that_fit(rest, page->columns);
		const char *space = rest[length] ? memrchr(rest, ' ', length + 1) : NULL;

		if (space && space > rest)
			length = (size_t)(space - rest);
		append(page, kind, rest, length);
		rest += length;
	}
}

/* Returns how many rows the longest table has, and sets `end` to the line after it. */
static size_t find_longest_table(const struct page *page, size_t *end)
{
	size_t longest = 0, rows = 0;

	for (size_t i = 0; i < page->lines.count; i++) {
		rows = page->lines.at[i].kind == LINE_ROW ? rows + 1 : 0;
		if (rows && rows >= longest) {
			longest = rows;
			*end = i + 1;
		}
	}
	return longest;
}

static void remove_line(struct page *page, size_t index)
{
	free(page->lines.at[index].text);
	vec_remove(&page->lines, page->lines.at + index);
}

void page_fit(struct page *page, size_t rows)
{
	size_t end = 0;

	while (page->lines.count > rows && find_longest_table(page, &end) > 1) {
		size_t merged = page->lines.at[end - 1].rows_within;

		remove_line(page, end - 1);
		page->lines.at[end - 2].rows_within += merged;
	}
	while (page->lines.count > rows)
		remove_line(page, page->lines.count - 1);
	vec_each (line, &page->lines) {
		char *summary;

		if (line->rows_within == 1 ||
		    asprintf(&summary, "     ... and %zu more", line->rows_within) < 0)
			continue;
		summary[bytes_that_fit(summary, page->columns)] = '\0';
		free(line->text);
		line->text = summary;
	}
}

void page_print(const struct page *page)
{
	vec_each (line, &page->lines)
		puts(line->text);
}

void page_free(struct page *page)
{
	vec_each (line, &page->lines)
		free(line->text);
	vec_free(&page->lines);
}
