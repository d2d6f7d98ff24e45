/* http:// and https://. A path is taken as it was typed, and only what no URL may hold is escaped.
 */
#include "base/cleanup.h"
#include "fetch/service.h"

static int address(struct services *services, struct service_call call, byte_vec *url)
{
	const char *host = strstr(call.url, "://") + 3,
		   *path = call.url + url_root_length(call.url);
	const char *mark = memchr(host, '@', (size_t)(path - host));
	const char *query = strchrnul(call.secret, '?');
	int scheme = (int)(host - call.url);

	host = mark ? mark + 1 : host;
	return url_append(url, "%.*s%.*s", scheme, call.url, (int)(path - host), host)
		       ?: url_append_escaped(url, path, strlen(path), "/%:@!$&'()*+,;=")
		       ?: url_append_escaped(url, query, strlen(query), "?/%:@!$&'()*+,;=");
}

static int authorize(struct services *services, struct service_call call,
		     const struct credentials *credentials, struct http_request *request)
{
	size_t length = strcspn(call.secret, "?");

	if (!length)
		return 0;
	if (!(request->login = strndup(call.secret, length)))
		return fail_no_memory();
	return url_unescape(request->login, false) ? 0 : fail(EINVAL, "its password holds a NUL");
}

const struct service_ops service_web = {
	.address = address,
	.authorize = authorize,
	.anonymous = "a signed URL may have expired",
};
