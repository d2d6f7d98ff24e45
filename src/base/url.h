/* URLs, which stand wherever a path may. */
#pragma once

#include "base/util.h"

enum url_scheme {
	URL_NONE,
	URL_S3,
	URL_GS,
	URL_HF,
	URL_HTTP,
	URL_HTTPS,
};

#define KNOWN_SCHEMES "s3://, gs://, hf://, http:// and https://"

enum url_scheme url_scheme(const char *path);

static inline bool is_url(const char *path)
{
	return *path != '/' && url_scheme(path) != URL_NONE;
}

/* Such a server has no listings, and the URL may have a password and a query. */
static inline bool is_web_url(const char *path)
{
	return url_scheme(path) >= URL_HTTP;
}

/* So it counts from no folder. */
static inline bool is_absolute(const char *path)
{
	return *path == '/' || is_url(path);
}

/* Of what names the bucket, repository or host, with no slash after it. 0 for a local path. */
size_t url_root_length(const char *path);

/* As in s3://KEY:SECRET@bucket. */
bool url_has_keys(const char *path);

/* Cuts those from each URL in the text, and a web URL's user, password and query. */
void text_hide_secrets(char *text);
