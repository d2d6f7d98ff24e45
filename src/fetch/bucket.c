/* The requests and listings that S3 and Google Cloud Storage share. */
#include "base/cleanup.h"
#include "base/os/library.h"
#include "fetch/response.h"
#include "fetch/service.h"
#include "format/words.h"

static const char *key_of(const char *url)
{
	url += url_root_length(url);
	return url + (*url == '/');
}

struct bucket_name bucket_of(const char *url)
{
	const char *name = strstr(url, "://") + 3;
	size_t length = strcspn(name, "/");
	struct bucket_name bucket = { "" };

	if (length < sizeof(bucket.text) && strspn(name, NAME_CHARACTERS) == length && *name != '.')
		memcpy(bucket.text, name, length);
	return bucket;
}

/* libcurl signs a query as it stands, so the parameters are in order. */
int bucket_address(struct service_call call, byte_vec *url)
{
	const char *key = key_of(call.url);

	if (url_has_keys(call.url))
		return fail(EINVAL, "keys cannot be given in the URL; set them in the environment");
	if (!*bucket_of(call.url).text)
		return fail(EINVAL, "a bucket's name has only letters, digits, dots and dashes");
	if (!call.is_listing)
		return url_append(url, "/") ?: url_append_escaped(url, key, strlen(key), "/");
	return url_append(url, "%s?%s", url->at[url->count - 1] == '/' ? "" : "/",
			  *call.token ? "continuation-token=" : "")
		       ?: url_append_escaped(url, call.token, strlen(call.token), "")
		       ?: url_append(url, "%sdelimiter=%%2F&encoding-type=url&list-type=2&prefix=",
				     *call.token ? "&" : "")
		       ?: url_append_escaped(url, key, strlen(key), "")
		       ?: url_append(url, "%s", *key ? "%2F" : "");
}

#ifdef EXPAT_SONAME

#include <expat.h>

#define FUNCTIONS(X) \
	X(XML_ParserCreateNS) \
	X(XML_SetUserData) \
	X(XML_SetElementHandler) \
	X(XML_SetCharacterDataHandler) \
	X(XML_Parse) \
	X(XML_ParserFree)

static struct {
	FUNCTIONS(LIBRARY_POINTER)
} lib;

static struct library library = { "buckets", EXPAT_SONAME,
				  (const struct library_function[]){
					  FUNCTIONS(LIBRARY_FUNCTION){ 0 } } };

struct page {
	unsigned depth;
	bool is_listing, is_truncated, is_escaped;
	int error;
	byte_vec text; /* of the element in hand */
	string_vec keys;
	VEC(struct listed_name) statuses;
	struct listed_name status;
	uint64_t time_version;
	char *token;
};

static void page_free(struct page *page)
{
	vec_free(&page->text);
	strings_free(&page->keys);
	vec_free(&page->statuses);
	free(page->token);
}

static const char *local_name(const char *name)
{
	return strrchr(name, ' ') ? strrchr(name, ' ') + 1 : name;
}

static void on_start(void *context, const char *name, const char **attributes)
{
	struct page *page = context;

	if (page->depth++ == 0)
		page->is_listing = same_text(local_name(name), "ListBucketResult");
	page->text.count = 0;
}

static void on_text(void *context, const char *text, int length)
{
	struct page *page = context;

	page->error = page->error ?: bytes_append(&page->text, text, (size_t)length);
}

static int take_member(struct page *page, const char *name, const char *text)
{
	if (same_text(name, "Key") || same_text(name, "Prefix"))
		return strings_add(&page->keys, "%s", text);
	if (same_text(name, "Size"))
		page->is_listing &= text_take_number(&text, &page->status.size);
	else if (same_text(name, "ETag") && text[strspn(text, "\"")])
		page->status.version = version_of(text, "");
	else if (same_text(name, "LastModified"))
		page->time_version = version_of(text, "") << 1;
	return 0;
}

static int take_element(struct page *page, const char *name, const char *text)
{
	struct listed_name status = page->status;

	status.version = status.version ?: page->time_version ?: 2;
	page->status = (struct listed_name){ 0 };
	page->time_version = 0;
	if (same_text(name, "Contents") || same_text(name, "CommonPrefixes"))
		return vec_push(&page->statuses, status);
	page->is_truncated |= same_text(name, "IsTruncated") && same_text(text, "true");
	page->is_escaped |= same_text(name, "EncodingType") && same_text(text, "url");
	if (same_text(name, "NextContinuationToken") && *text && !page->token)
		return (page->token = strdup(text)) ? 0 : fail_no_memory();
	return 0;
}

static void on_end(void *context, const char *name)
{
	struct page *page = context;
	int (*const takers[])(struct page *, const char *, const char *) = { NULL, take_element,
									     take_member };

	page->error = page->error ?: bytes_append(&page->text, "", 1);
	if (--page->depth && page->depth < ARRAY_SIZE(takers) && !page->error)
		page->error = takers[page->depth](page, local_name(name), (char *)page->text.at);
	page->text.count = 0;
}

/* A key that ends in a slash only marks its folder. Some servers list keys from further down. */
static int add_key(const char *prefix, const char *key, struct listed_name status, byte_vec *names)
{
	size_t length = strlen(prefix);

	if (strncmp(key, prefix, length) != 0 || (length && key[length] != '/'))
		return fail(EIO, "its listing has a key from elsewhere");
	key += length + (length > 0);
	if (!*key)
		return 0;
	return listing_add(names, key, strcspn(key, "/"),
			   strchr(key, '/') ? (struct listed_name){ 0 } : status);
}

int bucket_read_listing(struct service_call call, const struct exchange *response,
			const byte_vec *body, byte_vec *names, char **token)
{
	scoped(page_free) struct page page = { 0 };
	int err = library_load(&library);
	XML_Parser parser;

	if (err < 0 || !(parser = lib.XML_ParserCreateNS(NULL, ' ')))
		return err ?: fail_no_memory();
	lib.XML_SetUserData(parser, &page);
	lib.XML_SetElementHandler(parser, on_start, on_end);
	lib.XML_SetCharacterDataHandler(parser, on_text);
	if (!lib.XML_Parse(parser, (const char *)body->at, (int)body->count, true))
		page.is_listing = false;
	lib.XML_ParserFree(parser);
	if (page.error || !page.is_listing || page.keys.count != page.statuses.count)
		return page.error
			       ?: fail(EIO, "the answer isn't a listing; is the endpoint right?");
	if (page.is_truncated && !page.token)
		return fail(EIO, "its listing breaks off; the server has to support ListObjectsV2");
	for (size_t i = 0; err == 0 && i < page.keys.count; i++)
		if (!page.is_escaped || url_unescape(page.keys.at[i], true))
			err = add_key(key_of(call.url), page.keys.at[i], page.statuses.at[i],
				      names);
	*token = page.is_truncated ? take(page.token) : NULL;
	return err;
}

#else

int bucket_read_listing(struct service_call call, const struct exchange *response,
			const byte_vec *body, byte_vec *names, char **token)
{
	return fail_built_without("buckets", "libexpat1");
}

#endif
