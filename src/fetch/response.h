/* What a response's status and headers mean. */
#pragma once

#include "base/text.h"
#include "fetch/http.h"

#define UNKNOWN_SIZE UINT64_MAX

/* Which bytes of an object a successful response brings. */
struct content_range {
	uint64_t start, object_size;
};

struct content_range response_range(const struct exchange *response);

/* A version that a response can be checked against is odd. */
static inline bool version_is_checkable(uint64_t version)
{
	return version % 2;
}

/* Of an ETag, however it is quoted. A query counts too, but for the parts that only sign it. */
uint64_t version_of(const char *validator, const char *secret);

/* The service's own word for what went wrong, such as NoSuchKey, or "". */
struct phrase response_error_code(const struct exchange *response, const byte_vec *body);

/* Whether the same request may succeed later. */
bool response_is_transient(const struct exchange *response, const char *code);

/* How long the server asks to be left alone, or 0. */
uint64_t response_wait(const struct exchange *response);

/* Whether other credentials may be all that is needed. */
bool response_refuses_credentials(const struct exchange *response, const char *code);

/* "HTTP 403 AccessDenied" */
struct phrase response_phrase(const struct exchange *response, const char *code);

/* Fails with the URL, the status and its likely cause. `who` says whose credentials were used. */
int response_fail(const struct exchange *response, const char *code, const char *url,
		  const char *who);
