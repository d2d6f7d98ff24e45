/* What differs between the kinds of URL: addresses, credentials and listings. */
#pragma once

#include "base/url.h"
#include "fetch/credentials.h"
#include "fetch/http.h"

#define UNSAFE_REDIRECT "it redirects from https to something less safe"

struct bucket_name {
	char text[256];
};

struct bucket_region {
	struct bucket_name bucket;
	struct phrase region;
};

/* Zeroed, but for the first two. */
struct services {
	struct claims *claims;
	struct fetcher_page *page;
	struct credentials credentials[URL_HTTPS + 1];
	char *s3_endpoint, *s3_region; /* as they are configured, or NULL */
	VEC(struct bucket_region) regions;
};

struct service_call {
	const char *url, *secret;
	const char *token; /* of a listing's page, or "" */
	bool is_listing;
};

struct service_ops {
	/* Sets them from wherever they are kept. May be NULL. */
	int (*load)(struct services *services, struct credentials *credentials);

	/* Gives the HTTP URL. */
	int (*address)(struct services *services, struct service_call call, byte_vec *url);
	int (*authorize)(struct services *services, struct service_call call,
			 const struct credentials *credentials, struct http_request *request);

	/* Adds a page's names with listing_add(), and gives the next page's token, if any. */
	int (*read_listing)(struct service_call call, const struct exchange *response,
			    const byte_vec *body, byte_vec *names, char **token);

	/* Whether the response has taught it something, so that trying again will help. May be
	 * NULL.
	 */
	bool (*learn)(struct services *services, struct service_call call,
		      const struct exchange *response);

	const char *anonymous; /* says how to give credentials */
};

extern const struct service_ops service_s3, service_gs, service_hf, service_web;

/*
 * `location` is where a redirect led, or NULL. Credentials go only to the service's own origin.
 * `generation` says which they were. -EINPROGRESS means that they are yet to come.
 */
int service_make_request(struct services *services, struct service_call call, const char *location,
			 struct http_request *request, unsigned *generation);

/* Sees to commands that are getting credentials. Returns how soon to call it again. */
uint64_t services_tend(struct services *services);

int service_read_listing(struct services *services, struct service_call call,
			 const struct exchange *response, const byte_vec *body, byte_vec *names,
			 char **token);

enum adaptation {
	NOTHING_TO_CHANGE,
	WORTH_ANOTHER_TRY,
	RENEWAL_IS_FAILING, /* which may pass, as an outage does */
};

/* After a refusal, loads other credentials or learns what it can. */
enum adaptation service_adapt(struct services *services, struct service_call call,
			      const struct exchange *response, const char *code,
			      unsigned generation);

/* Whose credentials are in use. */
const char *service_who(const struct services *services, const char *url);

/* For services. */
int listing_add(byte_vec *names, const char *name, size_t length, struct listed_name status);
int authorize_with_token(struct services *services, struct service_call call,
			 const struct credentials *credentials, struct http_request *request);

/* These keep a NUL after the URL. The second escapes all but letters, digits, "-._~" and `kept`. */
int url_append(byte_vec *url, const char *format, ...) PRINTF_LIKE(2, 3);
int url_append_escaped(byte_vec *url, const char *text, size_t length, const char *kept);

/* In place. Returns false if that would give a NUL. */
bool url_unescape(char *text, bool has_plus_for_space);

/* In bucket.c. The first is "" if it is no name. The second goes on from the bucket's own URL. */
struct bucket_name bucket_of(const char *url);
int bucket_address(struct service_call call, byte_vec *url);
int bucket_read_listing(struct service_call call, const struct exchange *response,
			const byte_vec *body, byte_vec *names, char **token);
