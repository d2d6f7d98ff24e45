#include "fetch/response.h"

#include <strings.h>

#include "base/clock.h"
#include "base/url.h"
#include "cache/cache.h"
#include "format/words.h"

#define LONGEST_WAIT_S 3600

struct content_range response_range(const struct exchange *response)
{
	const char *range = response->headers[HEADER_CONTENT_RANGE];
	const char *size = range ? strchr(range, '/') : response->headers[HEADER_CONTENT_LENGTH];
	struct content_range found = { 0, UNKNOWN_SIZE };

	/* Some servers send a range under status 200, so only the header can tell. */
	if (range) {
		range += strcspn(range, "0123456789/");
		if (!text_take_number(&range, &found.start))
			found.start = UNKNOWN_SIZE;
	} else if (response->status != 200) {
		return (struct content_range){ UNKNOWN_SIZE, UNKNOWN_SIZE };
	}
	size += size && *size == '/';
	if (!size || !text_take_number(&size, &found.object_size))
		found.object_size = UNKNOWN_SIZE;
	return found;
}

/* As AWS, Google, CloudFront and Azure name them. */
static bool only_signs(const char *parameter)
{
	return strncasecmp(parameter, "x-amz-", 6) == 0 ||
	       strncasecmp(parameter, "x-goog-", 7) == 0 ||
	       is_one_of(lower_case(parameter, strcspn(parameter, "=&")).text,
			 WORDS("signature", "expires", "policy", "key-pair-id", "awsaccesskeyid",
			       "googleaccessid", "sig", "se", "st", "skt", "ske"));
}

uint64_t version_of(const char *validator, const char *secret)
{
	uint64_t version;

	validator += strncmp(validator, "W/", 2) == 0 ? 2 : 0;
	validator += *validator == '"';
	version = cache_hash_number(validator, strcspn(validator, "\""));
	for (const char *at = strchrnul(secret, '?'); *at++; at = strchrnul(at, '&'))
		if (!only_signs(at))
			version = version * 31 + 2 * cache_hash_number(at, strcspn(at, "&"));
	return version | 1;
}

/* The rest of an error's body may quote the request, credentials and all. */
struct phrase response_error_code(const struct exchange *response, const byte_vec *body)
{
	const char *tag = body->count ? memmem(body->at, body->count, "<Code>", 6) : NULL;
	struct phrase code = { "" };

	if (tag)
		memcpy(code.text, tag + 6,
		       MIN((size_t)((const char *)body->at + body->count - tag) - 6, 48));
	else if (response->headers[HEADER_ERROR_CODE])
		code = phrase_of("%.48s", response->headers[HEADER_ERROR_CODE]);
	code.text[strspn(code.text, NAME_CHARACTERS)] = '\0';
	return code;
}

bool response_is_transient(const struct exchange *response, const char *code)
{
	long status = response->status;

	return status == 408 || status == 429 ||
	       (status >= 500 && status != 501 && status != 505) ||
	       same_text(code, "RequestTimeout");
}

uint64_t response_wait(const struct exchange *response)
{
	const char *after = response->headers[HEADER_RETRY_AFTER];
	const char *limit = response->headers[HEADER_RATE_LIMIT];
	uint64_t seconds = 0;

	if (after && (*after < '0' || *after > '9'))
		seconds = (uint64_t)MAX(
			http_parse_date(after) - (int64_t)(wall_clock_ns() / SECOND), 0);
	else if (after)
		text_take_number(&after, &seconds);
	/* Hugging Face's is "resolvers";r=0;t=55. */
	else if (response->status == 429 && limit && (limit = strstr(limit, ";t=")))
		text_take_number(&(const char *){ limit + 3 }, &seconds);
	return MIN(seconds, LONGEST_WAIT_S) * SECOND;
}

bool response_refuses_credentials(const struct exchange *response, const char *code)
{
	return response->status == 401 ||
	       is_one_of(code, WORDS("ExpiredToken", "InvalidToken", "TokenRefreshRequired",
				     "InvalidAccessKeyId", "SignatureDoesNotMatch"));
}

struct phrase response_phrase(const struct exchange *response, const char *code)
{
	return phrase_of("HTTP %ld%s%s", response->status, *code ? " " : "", code);
}

static const char *cause_of_code(const char *code)
{
	static const char *const causes[][2] = {
		{ "ExpiredToken", "the credentials have expired" },
		{ "InvalidAccessKeyId", "the server doesn't know the key; is the endpoint right?" },
		{ "SignatureDoesNotMatch", "the secret key is wrong" },
		{ "RequestTimeTooSkewed", "this machine's clock is wrong" },
		{ "InvalidObjectState", "the object is archived, and has to be restored" },
		{ "NoSuchBucket", "there is no such bucket; is the endpoint right?" },
		{ "GatedRepo", "the repository is gated, so accept its terms on the Hub" },
		{ "RepoNotFound", "there is no such repository, or it is private" },
		{ "RevisionNotFound", "there is no such revision" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(causes); i++)
		if (same_text(code, causes[i][0]))
			return causes[i][1];
	return NULL;
}

int response_fail(const struct exchange *response, const char *code, const char *url,
		  const char *who)
{
	struct phrase status = response_phrase(response, code);
	const char *cause = cause_of_code(code);

	if (response->status == 404 || response->status == 410)
		return fail(ENOENT, "%s: %s: %s", url, status.text, cause ?: "it isn't there");
	if (response->status == 403 || response_refuses_credentials(response, code))
		return fail(EACCES, "%s: %s: %s (%s)", url, status.text,
			    cause ?: "it may not be read, or isn't there", who);
	/* Opening asks after indexes that may not be there, and web servers refuse in many ways. */
	return fail(is_web_url(url) && response->status / 100 == 4 ? EACCES : EIO, "%s: %s: %s",
		    url, status.text,
		    cause
			    ?: response->status / 100 == 3
			       ? "it is elsewhere; is the region or endpoint right?"
			       : "the server refuses the request; is the endpoint right?");
}
