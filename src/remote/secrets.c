/* The parts of web URLs that no log, index or state may hold. */
#include "base/tree.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "remote/remote.h"

static int compare_urls(const void *a, const void *b)
{
	return strcmp(a, b);
}

static const char *find(struct remote *remote, const char *url)
{
	const char *const *node;

	pthread_mutex_lock(&remote->lock);
	node = (const char *const *)tfind(url, &remote->secrets, compare_urls);
	url = node ? *node + strlen(*node) + 1 : NULL;
	pthread_mutex_unlock(&remote->lock);
	return url;
}

/* A node is the URL and then the secret, each with its NUL. */
static int add(struct remote *remote, const char *url, size_t length, const char *secret,
	       size_t secret_length)
{
	scoped_free char *entry = calloc(length + secret_length + 2, 1);
	char **node;
	int err;

	if (!entry)
		return fail_no_memory();
	memcpy((char *)mempcpy(entry, url, length) + 1, secret, secret_length);
	pthread_mutex_lock(&remote->lock);
	node = (char **)tsearch(entry, &remote->secrets, compare_urls);
	err = node ? 0 : fail_no_memory();
	if (node && *node == entry)
		entry = NULL;
	pthread_mutex_unlock(&remote->lock);
	return err;
}

int remote_add_secret(struct remote *remote, const char *url, const char *secret)
{
	size_t login = strcspn(secret, "?");

	return add(remote, url, strlen(url), secret, strlen(secret))
		       ?: login ? add(remote, url, url_root_length(url), secret, login)
				: 0;
}

const char *remote_secret(struct remote *remote, const char *url)
{
	char root[PATH_MAX];

	if (!is_web_url(url))
		return "";
	snprintf(root, sizeof(root), "%.*s", (int)url_root_length(url), url);
	return find(remote, url) ?: find(remote, root) ?: "";
}

/* The start of a URL may be part of a password. */
static int fail_too_long(const char *typed)
{
	return is_url(typed) ? fail(ENAMETOOLONG, "a URL of %zu bytes is too long", strlen(typed))
			     : fail(ENAMETOOLONG, "%.80s...: the path is too long", typed);
}

/* URLs that differ only in their secrets are told apart by a number, in place of a user. */
int remote_split_secret(struct remote *remote, const char *typed, char path[PATH_MAX])
{
	const char *host, *login_end, *query, *known;
	scoped_free char *secret = NULL;
	int scheme;

	if (strlen(typed) >= (is_web_url(typed) ? REMOTE_PACKET_MAX / 4 : PATH_MAX))
		return fail_too_long(typed);
	snprintf(path, PATH_MAX, "%s", typed);
	if (!is_web_url(typed))
		return 0;
	if (!remote)
		return fail(ENOTSUP, "%s: a URL cannot be read here", typed);
	host = strstr(typed, "://") + 3;
	scheme = (int)(host - typed);
	login_end = memrchr(host, '@', strcspn(host, "/?#"));
	query = host + strcspn(host, "?#");
	if (asprintf(&secret, "%.*s%.*s", login_end ? (int)(login_end - host) : 0, host,
		     (int)strcspn(query, "#"), query) < 0)
		return fail_no_memory();
	host = login_end ? login_end + 1 : host;
	for (unsigned long number = 0;; number++) {
		unsigned long mark = number ? remote->secret_count + number : 0;

		if (snprintf(path, PATH_MAX, "%.*s%s%.*s", scheme, typed,
			     mark ? phrase_of("%lu@", mark).text : "", (int)(query - host),
			     host) >= PATH_MAX)
			return fail_too_long(typed);
		known = find(remote, path);
		if (!known || same_text(known, secret))
			break;
	}
	remote->secret_count++;
	return remote_add_secret(remote, path, secret);
}
