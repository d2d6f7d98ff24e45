#include "fetch/service.h"

#include <stdarg.h>
#include <strings.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "fetch/response.h"
#include "ringfeed.h"

/* Between two attempts to renew credentials. */
#define MIN_INTERVAL SECOND

static const struct service_ops *const services_by_scheme[] = {
	[URL_S3] = &service_s3,	   [URL_GS] = &service_gs,     [URL_HF] = &service_hf,
	[URL_HTTP] = &service_web, [URL_HTTPS] = &service_web,
};

int url_append(byte_vec *url, const char *format, ...)
{
	scoped_free char *text = NULL;
	va_list arguments;
	int length;

	va_start(arguments, format);
	length = vasprintf(&text, format, arguments);
	va_end(arguments);
	if (length < 0)
		text = NULL;
	if (!text || bytes_append(url, text, (size_t)length + 1) < 0)
		return fail_no_memory();
	url->count--;
	return 0;
}

int url_append_escaped(byte_vec *url, const char *text, size_t length, const char *kept)
{
	for (const char *at = text; at < text + length; at++) {
		char lower = ascii_lower(*at), escape[4] = { *at };

		if ((lower < 'a' || lower > 'z') && !strchr("0123456789-._~", *at) &&
		    !strchr(kept, *at))
			snprintf(escape, sizeof(escape), "%%%02X", (uint8_t)*at);
		if (bytes_append(url, escape, strlen(escape)) < 0)
			return -ENOMEM;
	}
	return url_append(url, "%s", "");
}

bool url_unescape(char *text, bool has_plus_for_space)
{
	char *to = text;

	for (; *text; text++, to++) {
		if (*text == '%' && strspn(text + 1, "0123456789abcdefABCDEF") >= 2) {
			*to = (char)strtoul((char[]){ text[1], text[2], 0 }, NULL, 16);
			text += 2;
			if (!*to)
				return false;
		} else {
			*to = (char)(*text == '+' && has_plus_for_space ? ' ' : *text);
		}
	}
	*to = '\0';
	return true;
}

int listing_add(byte_vec *names, const char *name, size_t length, struct listed_name status)
{
	return bytes_append(names, &status, sizeof(status))
		       ?: bytes_append(names, name, length)
		       ?: bytes_append(names, "", 1);
}

int authorize_with_token(struct services *services, struct service_call call,
			 const struct credentials *credentials, struct http_request *request)
{
	return credentials->token ? strings_add(&request->headers, "Authorization: Bearer %s",
						credentials->token)
				  : 0;
}

static void load(struct services *services, enum url_scheme scheme)
{
	struct credentials *credentials = &services->credentials[scheme];
	int err = services_by_scheme[scheme]->load(services, credentials);
	uint64_t now = wall_clock_ns();

	credentials->is_loading = err == -EINPROGRESS;
	if (credentials->is_loading) {
		/* Not all at once, or the node's fetchers would keep each other from the claim. */
		credentials->renew_at = now + now % CREDENTIALS_POLL;
		return;
	}
	credentials->loaded_at = now;
	credentials->is_awaited = false;
	credentials->is_failing = err < 0 && (credentials->generation ||
					      services->page->had_credentials & 1 << scheme);
	free(take(credentials->failure));
	if (credentials->generation)
		services->page->had_credentials |= 1 << scheme;
	if (credentials->is_failing) {
		credentials->renew_at = now + (credentials->generation ? 10 : 1) * MIN_INTERVAL;
		snprintf(services->page->notice, sizeof(services->page->notice),
			 "cannot renew the credentials: %s", rf_last_error());
		services->page->notices++;
	} else if (err < 0) {
		credentials->renew_at = NEVER;
		credentials->failure = credentials->needs_vendor ? NULL : strdup(rf_last_error());
	}
}

uint64_t services_tend(struct services *services)
{
	uint64_t wait = NEVER;

	for (enum url_scheme scheme = URL_S3; scheme <= URL_HTTPS; scheme++) {
		const struct credentials *credentials = &services->credentials[scheme];

		if (credentials->is_loading && wall_clock_ns() >= credentials->renew_at)
			load(services, scheme);
		wait = credentials->is_loading ? CREDENTIALS_POLL : wait;
	}
	return wait;
}

/* Those that are being renewed, or cannot be yet, may still have minutes left. */
static int check_credentials(struct services *services, enum url_scheme scheme)
{
	const struct credentials *credentials = &services->credentials[scheme];

	if (services_by_scheme[scheme]->load && wall_clock_ns() >= credentials->renew_at)
		load(services, scheme);
	if (credentials->failure)
		return fail(EACCES, "%s", credentials->failure);
	return credentials->is_awaited || (!credentials->generation &&
					   (credentials->is_loading || credentials->is_failing))
		       ? -EINPROGRESS
		       : 0;
}

static bool have_same_origin(const char *a, const char *b)
{
	size_t length = url_root_length(a);

	return length == url_root_length(b) && strncasecmp(a, b, length) == 0;
}

int service_make_request(struct services *services, struct service_call call, const char *location,
			 struct http_request *request, unsigned *generation)
{
	enum url_scheme scheme = url_scheme(call.url);
	const struct service_ops *ops = services_by_scheme[scheme];
	struct credentials *credentials = &services->credentials[scheme];
	scoped(bytes_free) byte_vec url = { 0 };
	const char *own;
	int err = check_credentials(services, scheme) ?: ops->address(services, call, &url);

	if (err < 0)
		return err;
	own = (const char *)url.at;
	if (!is_web_url(own))
		return fail(EINVAL, "its endpoint doesn't begin with http:// or https://: see "
				    "AWS_ENDPOINT_URL, or the profile's endpoint_url");
	if (location && (!is_web_url(location) || url_scheme(location) < url_scheme(own)))
		return fail(EIO, "%s",
			    is_web_url(location) ? UNSAFE_REDIRECT : "it redirects out of the web");
	if (!(request->url = strdup(location ?: own)))
		return fail_no_memory();
	*generation = credentials->generation;
	/* Google would otherwise unpack an object that is stored as gzip, and ignore the range. */
	if (scheme == URL_GS && !call.is_listing &&
	    strings_add(&request->headers, "Accept-Encoding: gzip") < 0)
		return -ENOMEM;
	return have_same_origin(own, request->url)
		       ? ops->authorize(services, call, credentials, request)
		       : 0;
}

int service_read_listing(struct services *services, struct service_call call,
			 const struct exchange *response, const byte_vec *body, byte_vec *names,
			 char **token)
{
	const struct service_ops *ops = services_by_scheme[url_scheme(call.url)];
	int err = ops->read_listing ? ops->read_listing(call, response, body, names, token)
				    : fail(ENOTSUP, "it cannot be listed");

	if (err == 0 && *token &&
	    (same_text(*token, call.token) || strlen(*token) >= REMOTE_PACKET_MAX / 4 - 1))
		return fail(EIO, "its listing never ends");
	return err;
}

enum adaptation service_adapt(struct services *services, struct service_call call,
			      const struct exchange *response, const char *code,
			      unsigned generation)
{
	enum url_scheme scheme = url_scheme(call.url);
	const struct service_ops *ops = services_by_scheme[scheme];
	struct credentials *credentials = &services->credentials[scheme];
	bool is_anonymous = !credentials->secret && !credentials->token;
	bool is_refused = response_refuses_credentials(response, code);

	if (ops->learn && ops->learn(services, call, response))
		return WORTH_ANOTHER_TRY;
	if (!ops->load || !(is_refused || response->status == 403))
		return NOTHING_TO_CHANGE;
	if (generation != credentials->generation)
		return WORTH_ANOTHER_TRY;
	if (is_anonymous && !credentials->needs_vendor) {
		credentials->needs_vendor = true;
		load(services, scheme);
	} else if (is_refused && !is_anonymous && !credentials->is_loading &&
		   (!credentials->is_refused ||
		    wall_clock_ns() - credentials->loaded_at >= MIN_INTERVAL)) {
		credentials->is_refused = true;
		load(services, scheme);
	}
	credentials->is_awaited |= credentials->is_loading && (is_refused || is_anonymous);
	if (generation == credentials->generation && credentials->is_failing &&
	    (is_refused || is_anonymous))
		return RENEWAL_IS_FAILING;
	return generation != credentials->generation || credentials->is_awaited ? WORTH_ANOTHER_TRY
										: NOTHING_TO_CHANGE;
}

const char *service_who(const struct services *services, const char *url)
{
	const struct credentials *credentials = &services->credentials[url_scheme(url)];

	return credentials->secret || credentials->token
		       ? credentials->origin
		       : services_by_scheme[url_scheme(url)]->anonymous;
}
