/* hf://[datasets/]OWNER/NAME[@REVISION]/PATH, as Hugging Face's own file system spells it. */
#include "base/json_tree.h"
#include "fetch/response.h"
#include "fetch/service.h"

struct location {
	const char *kind;	     /* "datasets", "spaces" or "models" */
	const char *repo, *revision; /* within `text` */
	const char *path;	     /* "", or with a slash before it */
	char text[PATH_MAX];
};

static int locate(const char *url, struct location *it)
{
	static const char *const kinds[] = { "datasets", "spaces", "models" };
	size_t root = url_root_length(url);
	char *mark;

	snprintf(it->text, sizeof(it->text), "%.*s", (int)root, url);
	it->kind = "models";
	it->repo = it->text + strlen("hf://");
	it->path = url + root;
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		size_t length = strlen(kinds[i]);

		if (strncmp(it->repo, kinds[i], length) == 0 && it->repo[length] == '/') {
			it->kind = kinds[i];
			it->repo += length + 1;
			break;
		}
	}
	if ((mark = strchr(it->text, '@'))) {
		*mark++ = '\0';
		url_unescape(mark, false);
	}
	it->revision = !mark ? "main" : same_text(mark, "~parquet") ? "refs/convert/parquet" : mark;
	if (!strchr(it->repo, '/') || text_ends_with(it->repo, "/") || !*it->revision)
		return fail(EINVAL, "it has to begin as hf://datasets/OWNER/NAME does");
	return 0;
}

static int load(struct services *services, struct credentials *credentials)
{
	const char *token = variable("HF_TOKEN") ?: variable("HUGGING_FACE_HUB_TOKEN");
	char path[PATH_MAX] = "";
	scoped_free char *saved = NULL;

	if (token)
		return credentials_set(credentials, NULL, NULL, token,
				       "with the token in HF_TOKEN");
	if (variable("HF_HOME"))
		text_append(path, sizeof(path), "%s/token", variable("HF_HOME"));
	else
		text_append(path, sizeof(path), "%s/huggingface/token",
			    variable("XDG_CACHE_HOME") ?: ".cache");
	saved = read_settings_file("HF_TOKEN_PATH", path);
	return credentials_set(credentials, NULL, NULL, saved,
			       "with the token from 'hf auth login'");
}

/* A token is the query of the next page's link. Its host is never taken from there. */
static int address(struct services *services, struct service_call call, byte_vec *url)
{
	const char *endpoint = variable("HF_ENDPOINT") ?: "https://huggingface.co";
	struct location it;
	int err = locate(call.url, &it);
	bool names_kind = call.is_listing || !same_text(it.kind, "models");

	return err
		       ?: url_append(url, "%s%s%s%s%s", endpoint,
				     text_ends_with(endpoint, "/") ? "" : "/",
				     call.is_listing ? "api/" : "", names_kind ? it.kind : "",
				     names_kind ? "/" : "")
		       ?: url_append_escaped(url, it.repo, strlen(it.repo), "/")
		       ?: url_append(url, "/%s/", call.is_listing ? "tree" : "resolve")
		       ?: url_append_escaped(url, it.revision, strlen(it.revision), "")
		       ?: url_append_escaped(url, it.path, strlen(it.path), "/")
		       ?: url_append(url, "%s", call.token);
}

static const char *member(struct json_object *object, const char *key)
{
	return json_tree_text(json_tree_member(object, key, json_type_string));
}

/* A file's ETag is its object's name in Git, or in LFS if it is there. */
static int add_entry(struct json_object *entry, byte_vec *names)
{
	const char *path = member(entry, "path"), *type = member(entry, "type");
	const char *oid = member(json_tree_member(entry, "lfs", json_type_object), "oid")
				  ?: member(entry, "oid");
	int64_t size = json_tree_count(json_tree_member(entry, "size", json_type_int));
	bool is_file = type && same_text(type, "file");

	if (!path || !type || (is_file && (!oid || size < 0)))
		return fail(EIO, "its listing is damaged");
	path = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
	return listing_add(names, path, strlen(path),
			   is_file ? (struct listed_name){ (uint64_t)size, version_of(oid, "") }
				   : (struct listed_name){ 0 });
}

/* Link: <https://…?cursor=…>; rel="next" */
static int find_next_page(const char *links, char **token)
{
	const char *next = links ? strstr(links, "rel=\"next\"") : NULL;
	const char *link = next ? memrchr(links, '<', (size_t)(next - links)) : NULL;
	const char *query = link ? link + strcspn(link, "?>") : "";

	if (next && *query != '?')
		return fail(EIO, "its listing breaks off");
	return !next || (*token = strndup(query, strcspn(query, ">"))) ? 0 : fail_no_memory();
}

static int read_listing(struct service_call call, const struct exchange *response,
			const byte_vec *body, byte_vec *names, char **token)
{
	scoped_free char *text = strndup(body->count ? (const char *)body->at : "", body->count);
	scoped_json struct json_object *entries = text ? json_tokener_parse(text) : NULL;
	int err = 0;

	if (!json_object_is_type(entries, json_type_array))
		return fail(EIO, "the answer isn't a listing; is HF_ENDPOINT right?");
	for (size_t i = 0; err == 0 && i < json_object_array_length(entries); i++)
		err = add_entry(json_object_array_get_idx(entries, i), names);
	return err ?: find_next_page(response->headers[HEADER_LINK], token);
}

const struct service_ops service_hf = {
	load,
	address,
	authorize_with_token,
	read_listing,
	.anonymous = "no token was found: set HF_TOKEN, or run 'hf auth login'",
};
