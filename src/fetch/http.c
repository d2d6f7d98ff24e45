#include "fetch/http.h"

#include <arpa/inet.h>
#include <strings.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/os/library.h"
#include "base/text.h"
#include "ringfeed.h"

void http_request_free(struct http_request *request)
{
	free(request->url);
	strings_free(&request->headers);
	free(request->login);
	free(request->signature);
	*request = (struct http_request){ 0 };
}

bool is_metadata_address(const struct sockaddr *address)
{
	static const char *const known[] = { "169.254.169.254", "169.254.170.2", "169.254.170.23",
					     "100.100.100.200", "fd00:ec2::254", "fd00:ec2::23",
					     "fd20:ce::254" };
	const struct in6_addr *six = &((const struct sockaddr_in6 *)address)->sin6_addr;
	char text[INET6_ADDRSTRLEN] = "";

	if (address->sa_family == AF_INET)
		inet_ntop(AF_INET, &((const struct sockaddr_in *)address)->sin_addr, text,
			  sizeof(text));
	else if (address->sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(six))
		inet_ntop(AF_INET, six->s6_addr + 12, text, sizeof(text));
	else if (address->sa_family == AF_INET6)
		inet_ntop(AF_INET6, six, text, sizeof(text));
	for (size_t i = 0; i < ARRAY_SIZE(known); i++)
		if (same_text(text, known[i]))
			return true;
	return false;
}

#ifdef CURL_SONAME

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>

/* These only count the arguments. */
#undef curl_easy_setopt
#undef curl_easy_getinfo
#undef curl_multi_setopt

#define AGENT "ringfeed/" RF_VERSION
#define MAX_CONNECTIONS 512
#define RECEIVE_BUFFER (256 * KIB)

#define FUNCTIONS(X) \
	X(curl_global_init) \
	X(curl_easy_init) \
	X(curl_easy_setopt) \
	X(curl_easy_getinfo) \
	X(curl_easy_cleanup) \
	X(curl_easy_strerror) \
	X(curl_getdate) \
	X(curl_slist_append) \
	X(curl_slist_free_all) \
	X(curl_multi_init) \
	X(curl_multi_setopt) \
	X(curl_multi_add_handle) \
	X(curl_multi_remove_handle) \
	X(curl_multi_poll) \
	X(curl_multi_perform) \
	X(curl_multi_info_read)

static struct {
	FUNCTIONS(LIBRARY_POINTER)
} lib;

static struct library library = {
	"URLs", CURL_SONAME, (const struct library_function[]){ FUNCTIONS(LIBRARY_FUNCTION){ 0 } }
};

struct http {
	CURLM *multi;
	const char *authorities; /* a file of certificates, or NULL for the system's */
};

int http_open(struct http **http)
{
	static const char *const names[] = { "AWS_CA_BUNDLE", "CURL_CA_BUNDLE",
					     "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE" };
	scoped_free struct http *made = calloc(1, sizeof(*made));
	int err = library_load(&library);

	if (err < 0)
		return err;
	if (!made || lib.curl_global_init(CURL_GLOBAL_DEFAULT) ||
	    !(made->multi = lib.curl_multi_init()))
		return fail(ENOMEM, "cannot set libcurl up");
	lib.curl_multi_setopt(made->multi, CURLMOPT_MAXCONNECTS, (long)MAX_CONNECTIONS);
	for (size_t i = 0; !made->authorities && i < ARRAY_SIZE(names); i++) {
		const char *path = getenv(names[i]);

		made->authorities = path && *path ? path : NULL;
	}
	*http = take(made);
	return 0;
}

int64_t http_parse_date(const char *text)
{
	return lib.curl_getdate(text, NULL);
}

static void forget_headers(struct exchange *exchange)
{
	for (size_t i = 0; i < HTTP_HEADERS; i++)
		free(take(exchange->headers[i]));
}

static size_t on_header(const char *line, size_t one, size_t size, struct exchange *exchange)
{
	static const char *const names[HTTP_HEADERS] = {
		"content-length:",	"content-range:", "etag:",	  "x-linked-etag:",
		"last-modified:",	"link:",	  "retry-after:", "ratelimit:",
		"x-amz-bucket-region:", "x-error-code:",
	};

	if (size > 5 && memcmp(line, "HTTP/", 5) == 0)
		forget_headers(exchange);
	for (size_t i = 0; i < HTTP_HEADERS; i++) {
		size_t length = strlen(names[i]);
		char *value;

		if (size < length || strncasecmp(line, names[i], length) != 0)
			continue;
		if (!(value = strndup(line + length, size - length)))
			return 0;
		value[strcspn(value, "\r\n")] = '\0';
		line = text_trim(value);
		free(exchange->headers[i]);
		exchange->headers[i] = memmove(value, line, strlen(line) + 1);
		break;
	}
	lib.curl_easy_getinfo(exchange->handle, CURLINFO_RESPONSE_CODE, &exchange->status);
	return size;
}

static size_t on_body(const char *data, size_t one, size_t size, struct exchange *exchange)
{
	return exchange->on_body(exchange, data, size) ? size : 0;
}

static curl_socket_t open_socket(struct exchange *exchange, curlsocktype purpose,
				 const struct curl_sockaddr *address)
{
	exchange->is_for_metadata |= is_metadata_address(&address->addr);
	return exchange->is_for_metadata ? CURL_SOCKET_BAD
					 : socket(address->family, address->socktype | SOCK_CLOEXEC,
						  address->protocol);
}

#define SET(option, value) lib.curl_easy_setopt(exchange->handle, CURLOPT_##option, value)

int http_start(struct http *http, struct exchange *exchange, const struct http_request *request)
{
	if (!(exchange->handle = lib.curl_easy_init()))
		return fail_no_memory();
	vec_each (header, &request->headers) {
		struct curl_slist *longer = lib.curl_slist_append(exchange->header_list, *header);

		if (!longer)
			return fail_no_memory();
		exchange->header_list = longer;
	}
	SET(PRIVATE, exchange);
	SET(HEADERFUNCTION, on_header);
	SET(HEADERDATA, exchange);
	SET(WRITEFUNCTION, on_body);
	SET(WRITEDATA, exchange);
	SET(OPENSOCKETFUNCTION, open_socket);
	SET(OPENSOCKETDATA, exchange);
	SET(HTTPHEADER, exchange->header_list);
	SET(NOSIGNAL, 1L);
	SET(PATH_AS_IS, 1L);
	SET(SUPPRESS_CONNECT_HEADERS, 1L);
	SET(BUFFERSIZE, (long)RECEIVE_BUFFER);
	SET(FRESH_CONNECT, (long)request->is_hedge);
	/* HTTP/2 would put every range on one connection, and one lost packet would hold up all. */
	SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
	if (SET(URL, request->url) ||
	    SET(USERAGENT, request->is_hedge ? AGENT " (hedge)" : AGENT) ||
	    (http->authorities && SET(CAINFO, http->authorities)) ||
	    (request->login && SET(USERPWD, request->login)) ||
	    (request->signature && SET(AWS_SIGV4, request->signature)) ||
	    lib.curl_multi_add_handle(http->multi, exchange->handle))
		return fail(ENOTSUP, "this libcurl cannot make the request; 7.75 or later can");
	return 0;
}

void http_forget(struct http *http, struct exchange *exchange)
{
	if (exchange->handle) {
		lib.curl_multi_remove_handle(http->multi, exchange->handle);
		lib.curl_easy_cleanup(exchange->handle);
		lib.curl_slist_free_all(exchange->header_list);
	}
	forget_headers(exchange);
	free(exchange->location);
	*exchange = (struct exchange){ exchange->on_body, exchange->on_end };
}

static void end_exchange(struct exchange *exchange, CURLcode code)
{
	const char *location = NULL, *why = lib.curl_easy_strerror(code);
	enum http_outcome outcome = code == CURLE_OK ? HTTP_COMPLETE : HTTP_BROKEN;

	if (code == CURLE_COULDNT_RESOLVE_HOST || code == CURLE_COULDNT_RESOLVE_PROXY ||
	    code == CURLE_COULDNT_CONNECT || code == CURLE_SSL_CONNECT_ERROR)
		outcome = HTTP_UNREACHABLE;
	if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE)
		why = "its certificate cannot be verified; if it has an authority of its own, set "
		      "CURL_CA_BUNDLE to that";
	if (exchange->is_for_metadata)
		why = "it leads to a cloud's metadata address, which ringfeed never contacts";
	if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE ||
	    code == CURLE_URL_MALFORMAT || exchange->is_for_metadata)
		outcome = HTTP_REFUSED;
	lib.curl_easy_getinfo(exchange->handle, CURLINFO_REDIRECT_URL, &location);
	exchange->location = location ? strdup(location) : NULL;
	exchange->on_end(exchange, outcome, why);
}

void http_run(struct http *http, int fd, uint64_t deadline)
{
	const CURLMsg *message;
	int count;

	lib.curl_multi_poll(http->multi, &(struct curl_waitfd){ fd, CURL_WAIT_POLLIN }, 1,
			    milliseconds_until(deadline), NULL);
	lib.curl_multi_perform(http->multi, &count);
	while ((message = lib.curl_multi_info_read(http->multi, &count))) {
		struct exchange *exchange;

		lib.curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &exchange);
		end_exchange(exchange, message->data.result);
	}
}

#else

int http_open(struct http **http)
{
	return fail(ELIBACC,
		    "URLs need libcurl, and ringfeed was built without it: install its headers "
		    "(libcurl4-openssl-dev on Debian and Ubuntu) and build ringfeed again");
}

/* Without that, none of these is called. */
int http_start(struct http *http, struct exchange *exchange, const struct http_request *request)
{
	return -ELIBACC;
}

void http_forget(struct http *http, struct exchange *exchange)
{
}

void http_run(struct http *http, int fd, uint64_t deadline)
{
}

int64_t http_parse_date(const char *text)
{
	return -1;
}

#endif
