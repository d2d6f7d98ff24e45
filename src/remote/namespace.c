#include "remote/namespace.h"

#include "base/tree.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "remote/connection.h"

#define MAX_LISTINGS_AT_ONCE 256

struct child {
	const char *name; /* first, as in a folder */
	struct listed_name status;
	char text[];
};

/* The remote's lock guards it. */
struct folder {
	const char *url; /* with no slash at the end */
	void *by_name;
	VEC(struct child *) children;
	char *token; /* of the next page, or NULL at the start and the end */
	uint64_t pages;
	bool is_whole;
	int error; /* why it cannot be listed */
	char *cause;
	char text[];
};

static void free_folder(void *node)
{
	struct folder *folder = node;

	tdestroy(folder->by_name, free);
	vec_free(&folder->children);
	free(folder->token);
	free(folder->cause);
	free(folder);
}

void remote_forget_listings(void)
{
	struct remote *remote = remote_scope()->remote;

	if (remote)
		tdestroy(take(remote->folders), free_folder);
}

static struct folder *find_folder(struct remote *remote, const char *url, size_t length)
{
	scoped_free struct folder *made = calloc(1, sizeof(*made) + length + 1);
	struct folder **node, *found;

	if (!made)
		return NULL;
	made->url = memcpy(made->text, url, length);
	pthread_mutex_lock(&remote->lock);
	remote->free_folder = free_folder;
	node = (struct folder **)tsearch(made, &remote->folders, compare_leading_texts);
	found = node ? *node : NULL;
	pthread_mutex_unlock(&remote->lock);
	return found == made ? take(made) : found;
}

/* Some tools mark a folder with an empty object of the same name. */
static int add_child(struct folder *folder, const char *name, struct listed_name status)
{
	scoped_free struct child *made = malloc(sizeof(*made) + strlen(name) + 1);
	struct child **node;

	if (!made || vec_reserve(&folder->children, folder->children.count + 1) < 0)
		return fail_no_memory();
	made->name = memcpy(made->text, name, strlen(name) + 1);
	made->status = status;
	node = (struct child **)tsearch(made, &folder->by_name, compare_leading_texts);
	if (!node)
		return fail_no_memory();
	if (*node == made)
		folder->children.at[folder->children.count++] = take(made);
	else if (!(*node)->status.size)
		(*node)->status = status.size ? status : (struct listed_name){ 0 };
	return 0;
}

static int add_children(struct folder *folder, const struct answer *answer)
{
	size_t size = answer->reply.size;
	scoped_free char *page = calloc(size + 1, 1);
	int err = 0;

	if (!page || pread(answer->fd, page, size, 0) != (ssize_t)size)
		return fail_no_memory();
	for (size_t at = 0; err == 0 && at + sizeof(struct listed_name) < size;) {
		struct listed_name status;

		memcpy(&status, page + at, sizeof(status));
		at += sizeof(status);
		err = add_child(folder, page + at, status);
		at += strlen(page + at) + 1;
	}
	return err;
}

/* Another thread may have added the same page. */
static int add_page(struct remote *remote, struct folder *folder, uint64_t page,
		    const struct answer *answer)
{
	int err = remote_note_failure(remote, answer_check(answer));

	pthread_mutex_lock(&remote->lock);
	if (folder->pages == page && !folder->is_whole) {
		err = err ?: add_children(folder, answer);
		free(folder->token);
		folder->token = err == 0 && *answer->text ? strdup(answer->text) : NULL;
		err = err == 0 && *answer->text && !folder->token ? fail_no_memory() : err;
		folder->pages++;
		folder->is_whole = !folder->token;
		folder->error = err;
		folder->cause = err < 0 ? strdup(rf_last_error()) : NULL;
	}
	pthread_mutex_unlock(&remote->lock);
	return remote_check(remote);
}

struct paging {
	struct folder *folder;
	uint64_t page;
	int64_t id; /* of its request, or 0 */
};

static int ask_for_page(struct connection *connection, struct paging *paging)
{
	struct folder *folder = paging->folder;
	char token[sizeof(((struct answer *)0)->text)];
	bool is_whole;

	pthread_mutex_lock(&connection->remote->lock);
	is_whole = folder->is_whole;
	paging->page = folder->pages;
	snprintf(token, sizeof(token), "%s", folder->token ?: "");
	pthread_mutex_unlock(&connection->remote->lock);
	paging->id = is_whole ? 0
			      : connection_ask(connection,
					       (struct remote_request){ .item.kind = ITEM_LISTING },
					       folder->url, token);
	return (int)MIN(paging->id, 0);
}

/* Reads one more page of each folder, or all of them. What a folder refuses is left in it. */
static int read_pages(struct remote *remote, struct paging *pagings, size_t count, bool reads_all)
{
	scoped(connection_close) struct connection connection = { remote };
	int err = remote_check(remote);

	for (size_t i = 0; err == 0 && i < count; i++)
		err = ask_for_page(&connection, &pagings[i]);
	while (err == 0 && connection.unanswered.count) {
		struct paging *paging = pagings;
		struct answer answer;

		if ((err = connection_await(&connection, &answer)) < 0)
			return remote_note_failure(remote, err);
		while ((uint64_t)paging->id != answer.reply.id)
			paging++;
		err = add_page(remote, paging->folder, paging->page, &answer)
			      ?: reads_all ? ask_for_page(&connection, paging)
					   : 0;
		close_fd(&answer.fd);
	}
	return err;
}

static int check_listed(const struct folder *folder)
{
	return folder->error ? fail(-folder->error, "%s", folder->cause ?: "out of memory") : 0;
}

static size_t length_less_slashes(const char *url, size_t length)
{
	while (length > url_root_length(url) && url[length - 1] == '/')
		length--;
	return length;
}

static int fail_absent(const char *url)
{
	return fail(ENOENT, "%s: there is no such object, nor any below it", url);
}

static int fail_outside_scope(const char *url)
{
	return fail(ENOTSUP, "%s: a URL cannot be read here", url);
}

/* A prefix is a folder if there is anything below it. */
static int open_folder(struct remote *remote, const char *url, bool reads_all,
		       struct folder **folder)
{
	size_t length = length_less_slashes(url, strlen(url));
	bool is_empty, reads_on;
	int err = 0;

	if (!(*folder = find_folder(remote, url, length)))
		return fail_no_memory();
	do {
		pthread_mutex_lock(&remote->lock);
		is_empty = !(*folder)->children.count;
		reads_on = !(*folder)->is_whole && (reads_all || is_empty);
		pthread_mutex_unlock(&remote->lock);
		if (reads_on)
			err = read_pages(remote, &(struct paging){ *folder }, 1, false);
	} while (err == 0 && reads_on);
	if (err < 0 || (err = check_listed(*folder)) < 0)
		return err;
	return is_empty && length > url_root_length(url) ? fail_absent(url) : 0;
}

int remote_list(const char *url, string_vec *files, string_vec *folders)
{
	struct remote *remote = remote_scope()->remote;
	struct folder *folder;
	int err;

	if (!remote)
		return fail_outside_scope(url);
	if (is_web_url(url))
		return fail(ENOTSUP,
			    "%s: a web server cannot be listed; name its files, or number them "
			    "with braces, as in train-{000..999}.tar",
			    url);
	if ((err = open_folder(remote, url, true, &folder)) < 0)
		return err;
	vec_each (child, &folder->children) {
		if (!*(*child)->name)
			return fail(EINVAL,
				    "%s: keys below it have two slashes in a row, so no path leads "
				    "to them; rename them",
				    url);
		if (!same_text((*child)->name, ".") && !same_text((*child)->name, "..") &&
		    strings_add((*child)->status.version ? files : folders, "%s", (*child)->name) <
			    0)
			return -ENOMEM;
	}
	return 0;
}

void remote_list_ahead(const char *url, const string_vec *names)
{
	struct remote *remote = remote_scope()->remote;
	int length = (int)length_less_slashes(url, strlen(url));
	struct paging pagings[MAX_LISTINGS_AT_ONCE];
	size_t count = 0;

	for (size_t i = 0; remote && i < names->count; i++) {
		char path[2 * PATH_MAX];

		snprintf(path, sizeof(path), "%.*s/%s", length, url, names->at[i]);
		if (!(pagings[count++].folder = find_folder(remote, path, strlen(path))))
			return;
		if (count < MAX_LISTINGS_AT_ONCE && i + 1 < names->count)
			continue;
		if (read_pages(remote, pagings, count, true) < 0)
			return;
		count = 0;
	}
}

/* Returns 1, 0 if the listing doesn't say yet, or -ENOENT. */
static int look_up(struct remote *remote, const struct folder *folder, const char *name,
		   struct listed_name *status)
{
	struct child **node;
	int result;

	pthread_mutex_lock(&remote->lock);
	node = (struct child **)tfind((const void *)&name, &folder->by_name, compare_leading_texts);
	result = node ? 1 : folder->is_whole && !folder->error ? -ENOENT : 0;
	if (node)
		*status = (*node)->status;
	pthread_mutex_unlock(&remote->lock);
	return result;
}

static int ask_for_status(struct remote *remote, const char *url, struct listed_name *status)
{
	scoped(connection_close) struct connection connection = { remote };
	int64_t id = remote_check(remote)
			     ?: connection_ask(&connection,
					       (struct remote_request){ .item.kind = ITEM_STATUS },
					       url, NULL);
	struct answer answer;
	int err = id < 0 ? (int)id : connection_await(&connection, &answer);

	if (err < 0 || (err = answer_check(&answer)) < 0)
		return remote_note_failure(remote, err);
	*status = (struct listed_name){ answer.reply.size, answer.reply.version };
	return 0;
}

/*
 * A page of the parent answers for a thousand names, but the parent may have millions. So each name
 * that isn't known yet reads one more page, and is then asked about alone.
 */
static int stat_in_parent(struct remote *remote, const char *url, struct listed_name *status)
{
	const char *name = strrchr(url, '/') + 1;
	struct folder *parent = find_folder(remote, url,
					    length_less_slashes(url, (size_t)(name - url)));
	int result = parent ? look_up(remote, parent, name, status) : fail_no_memory();
	char cause[MESSAGE_MAX];
	struct folder *own;

	if (result == 0)
		result = read_pages(remote, &(struct paging){ parent }, 1, false)
				 ?: look_up(remote, parent, name, status);
	if (result)
		return result == -ENOENT ? fail_absent(url) : MIN(result, 0);
	result = ask_for_status(remote, url, status);
	if (result != -ENOENT && result != -EACCES)
		return result;
	snprintf(cause, sizeof(cause), "%s", rf_last_error());
	*status = (struct listed_name){ 0 };
	return open_folder(remote, url, false, &own) == 0
		       ? 0
		       : remote_check(remote) ?: fail(-result, "%s", cause);
}

int remote_stat(const char *url, struct listed_name *status)
{
	struct remote *remote = remote_scope()->remote;
	struct folder *folder;

	if (!remote)
		return fail_outside_scope(url);
	*status = (struct listed_name){ 0 };
	if (!text_ends_with(url, "/") && url[url_root_length(url)])
		return (is_web_url(url) ? ask_for_status : stat_in_parent)(remote, url, status);
	return is_web_url(url) ? 0 : open_folder(remote, url, false, &folder);
}
