#include "format/format.h"

/* Strongest signature first. */
static const struct format *const formats[] = { &format_npy, &format_recordio, &format_idx };

static struct phrase format_names(void)
{
	struct phrase names = { "" };

	for (size_t i = 0; i < ARRAY_SIZE(formats); i++)
		text_append(names.text, sizeof(names.text), "%s%s", i ? ", " : "",
			    formats[i]->name);
	return names;
}

int format_by_name(const char *name, const struct format **format)
{
	struct suggestion suggestion = { .word = name };

	for (size_t i = 0; i < ARRAY_SIZE(formats); i++) {
		if (same_text(formats[i]->name, name)) {
			*format = formats[i];
			return 0;
		}
		suggestion_offer(&suggestion, formats[i]->name);
	}
	return fail(EINVAL, "format must be one of %s, not '%s'%s", format_names().text, name,
		    suggestion_phrase(&suggestion).text);
}

int format_detect(const uint8_t *head, size_t size, const struct format **format)
{
	char first_bytes[32] = "";

	for (size_t i = 0; i < ARRAY_SIZE(formats); i++) {
		if (formats[i]->probe(head, size)) {
			*format = formats[i];
			return 0;
		}
	}
	for (size_t i = 0; i < MIN(size, 8); i++)
		text_append(first_bytes, sizeof(first_bytes), " %02x", head[i]);
	return fail(ENOTSUP, "not in a format that ringfeed reads (%s): it begins with%s",
		    format_names().text, first_bytes);
}
