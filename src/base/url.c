#include "base/url.h"

static bool begins(const char *text, const char *start)
{
	return strncmp(text, start, strlen(start)) == 0;
}

enum url_scheme url_scheme(const char *path)
{
	static const char *const prefixes[] = { [URL_S3] = "s3://",
						[URL_GS] = "gs://",
						[URL_HF] = "hf://",
						[URL_HTTP] = "http://",
						[URL_HTTPS] = "https://" };

	for (enum url_scheme scheme = URL_S3; scheme < ARRAY_SIZE(prefixes); scheme++)
		if (begins(path, prefixes[scheme]))
			return scheme;
	return URL_NONE;
}

static const char *after_next_part(const char *end)
{
	return *end ? strchrnul(end + 1, '/') : end;
}

size_t url_root_length(const char *path)
{
	const char *start, *end, *revision;

	if (!is_url(path))
		return 0;
	start = strstr(path, "://") + 3;
	end = strchrnul(start, '/');
	if (url_scheme(path) != URL_HF)
		return (size_t)(end - path);
	if (begins(start, "datasets/") || begins(start, "spaces/") || begins(start, "models/"))
		end = after_next_part(end);
	end = after_next_part(end);
	revision = memchr(start, '@', (size_t)(end - start));
	if (revision && (begins(revision, "@refs/convert/") || begins(revision, "@refs/pr/")))
		end = after_next_part(after_next_part(end));
	return (size_t)(end - path);
}

bool url_has_keys(const char *path)
{
	const char *bucket = is_url(path) && !is_web_url(path) ? strstr(path, "://") + 3 : "";

	return bucket[strcspn(bucket, ":/ ")] == ':' && bucket[strcspn(bucket, "@ ")] == '@';
}

static void cut(char *from, const char *to)
{
	memmove(from, to, strlen(to) + 1);
}

void text_hide_secrets(char *text)
{
	for (char *url = text; *url; url++) {
		char *host, *at, *query, *end;

		if (url_has_keys(url))
			cut(strstr(url, "://") + 3, strchr(url, '@') + 1);
		if (!is_web_url(url))
			continue;
		host = strstr(url, "://") + 3;
		at = memrchr(host, '@', strcspn(host, "/? "));
		if (at)
			cut(host, at + 1);
		query = host + strcspn(host, "? ");
		if (*query != '?')
			continue;
		/* Punctuation after it belongs to the sentence. */
		for (end = strchrnul(query, ' '); strchr(":,;)'", end[-1]);)
			end--;
		cut(query, end);
	}
}
