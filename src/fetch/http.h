/* GET requests, side by side, through libcurl. It follows no redirect itself. */
#pragma once

#include <sys/socket.h>

#include "base/vec.h"

/* All of it is the request's to free. */
struct http_request {
	char *url;
	string_vec headers;
	char *login;	 /* USER:PASSWORD, or NULL */
	char *signature; /* libcurl's name for a kind of AWS signature, or NULL */
	bool is_hedge;	 /* it gets a new connection, and says what it is for servers' logs */
};

void http_request_free(struct http_request *request);

enum http_header {
	HEADER_CONTENT_LENGTH,
	HEADER_CONTENT_RANGE,
	HEADER_ETAG,
	HEADER_LINKED_ETAG,
	HEADER_LAST_MODIFIED,
	HEADER_LINK,
	HEADER_RETRY_AFTER,
	HEADER_RATE_LIMIT,
	HEADER_BUCKET_REGION,
	HEADER_ERROR_CODE,
	HTTP_HEADERS,
};

enum http_outcome {
	HTTP_COMPLETE,
	HTTP_BROKEN,	  /* or ended by on_body() */
	HTTP_UNREACHABLE, /* the host, or the proxy */
	HTTP_REFUSED,	  /* by this end, as a bad certificate is, so trying again won't help */
};

struct exchange {
	/* Returns whether to go on. It mustn't start or cancel any exchange. */
	bool (*on_body)(struct exchange *exchange, const void *data, size_t size);
	void (*on_end)(struct exchange *exchange, enum http_outcome outcome, const char *why);

	long status;
	char *headers[HTTP_HEADERS]; /* NULL for those that didn't come */
	char *location;		     /* of a redirect, as a whole URL; set by the end */

	void *handle, *header_list;
	bool is_for_metadata;
};

struct http;

/* -ELIBACC, saying what to install, without libcurl. */
int http_open(struct http **http);

/* The exchange is zeroed, but for its callbacks. */
int http_start(struct http *http, struct exchange *exchange, const struct http_request *request);

/* Cancels it if it hasn't ended, and zeroes it but for the callbacks. */
void http_forget(struct http *http, struct exchange *exchange);

/* Waits for the exchanges or `fd`, and then moves the exchanges on. */
void http_run(struct http *http, int fd, uint64_t deadline);

/* Seconds since 1970, or -1. */
int64_t http_parse_date(const char *text);

/* Where a cloud hands out its machine's credentials. Nothing is ever sent there. */
bool is_metadata_address(const struct sockaddr *address);
