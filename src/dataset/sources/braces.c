#include "dataset/sources/braces.h"

#include <limits.h>
#include <stdio.h>

#include "base/text.h"

#define MAX_EXPANSIONS 1000000
#define MAX_GROUPS 32

struct group {
	const char *pattern;
	const char *open, *close;
};

static int expand(const char *pattern, unsigned depth, string_vec *expansions);

/* The first of `stops` outside nested braces, or the end of the string. */
static const char *find_outside_braces(const char *at, const char *stops)
{
	for (unsigned nesting = 0; *at && (nesting || !strchr(stops, *at)); at++)
		nesting += (*at == '{') - (*at == '}' && nesting);
	return at;
}

static int substitute(const struct group *group, const char *choice, size_t length, unsigned depth,
		      string_vec *expansions)
{
	char pattern[PATH_MAX];

	if (snprintf(pattern, sizeof(pattern), "%.*s%.*s%s", (int)(group->open - group->pattern),
		     group->pattern, (int)length, choice, group->close + 1) >= (int)sizeof(pattern))
		return fail(ENAMETOOLONG, "the path is too long");
	return expand(pattern, depth + 1, expansions);
}

static int expand_list(const struct group *group, unsigned depth, string_vec *expansions)
{
	for (const char *choice = group->open + 1, *end; choice <= group->close; choice = end + 1) {
		int err;

		end = find_outside_braces(choice, ",}");
		err = substitute(group, choice, (size_t)(end - choice), depth, expansions);
		if (err < 0)
			return err;
	}
	return 0;
}

struct range {
	uint64_t first, last;
	int width;
};

static bool parse_range(const struct group *group, struct range *range)
{
	const char *first = group->open + 1;
	const char *at = first;
	const char *last;

	if (!text_take_number(&at, &range->first) || strncmp(at, "..", 2) != 0)
		return false;
	last = at += 2;
	if (!text_take_number(&at, &range->last) || at != group->close)
		return false;
	range->width = 0;
	if ((first[0] == '0' && first[1] != '.') || (last[0] == '0' && last[1] != '}'))
		range->width = (int)MIN(MAX(last - 2 - first, at - last), 40);
	return true;
}

static int expand_range(const struct group *group, struct range range, unsigned depth,
			string_vec *expansions)
{
	for (uint64_t number = range.first;; number += range.first < range.last ? 1 : UINT64_MAX) {
		char digits[48];
		int length = snprintf(digits, sizeof(digits), "%0*lu", range.width, number);
		int err = substitute(group, digits, (size_t)length, depth, expansions);

		if (err < 0 || number == range.last)
			return err;
	}
}

static int expand(const char *pattern, unsigned depth, string_vec *expansions)
{
	if (depth > MAX_GROUPS || expansions->count >= MAX_EXPANSIONS)
		return fail(E2BIG, "the pattern has over %d groups or %d expansions", MAX_GROUPS,
			    MAX_EXPANSIONS);
	for (const char *open = strchr(pattern, '{'); open; open = strchr(open + 1, '{')) {
		struct group group = { pattern, open, find_outside_braces(open + 1, "}") };
		struct range range;

		if (!*group.close)
			continue;
		if (parse_range(&group, &range))
			return expand_range(&group, range, depth, expansions);
		if (*find_outside_braces(open + 1, ",}") == ',')
			return expand_list(&group, depth, expansions);
	}
	return strings_add(expansions, "%s", pattern);
}

int braces_expand(const char *pattern, string_vec *expansions)
{
	return expand(pattern, 0, expansions);
}
