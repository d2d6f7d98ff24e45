#include "dataset/index/catalog.h"

#include <fcntl.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/os/host.h"
#include "base/os/pages.h"
#include "base/parallel.h"
#include "base/text.h"
#include "cache/lock.h"
#include "cache/space.h"
#include "dataset/index/handoff.h"
#include "format/unpack.h"
#include "io/listing.h"

#define REPORT_INTERVAL (5 * SECOND)
#define LOCK_INTERVAL (100 * MILLISECOND)
#define MIN_PATIENCE (2 * SECOND)
#define MAX_PATIENCE (60 * SECOND)

/* Below this, scanning again costs too little to complain of a cache that cannot be written. */
#define NOTICEABLE_SCAN SECOND

/* Headers alone are worth caching only from many files. */
#define MANY_FILES 16

#define THREADS_FOR_URLS 32

struct lane {
	struct heartbeat heartbeat;
	struct opening *opening;
	_Atomic size_t source; /* the one in hand, or the last */
	uint64_t heartbeats_seen;
	struct scan_memo memo;
};

struct opening {
	struct catalog *catalog;
	source_vec *sources;
	const struct opener *opener;
	struct rf_options options; /* the opener's, and any more that the given index has */
	struct entry_plan plan;
	struct cache_lock lock;
	pthread_t thread;
	uint64_t began, reported_at, lock_shown_at, cancel_asked_at;
	uint64_t total;
	_Atomic uint64_t done;
	_Atomic size_t scanned;
	struct lane lanes[MAX_PARALLEL_THREADS];
};

/* Stays silent when no thread has got anywhere, so that a hung mount shows as one. */
static void report(void *context)
{
	struct opening *opening = context;
	const struct opener *opener = opening->opener;
	uint64_t now = now_ns(), done = opening->done;
	const char *path = NULL;

	for (struct lane *lane = opening->lanes; lane < opening->lanes + MAX_PARALLEL_THREADS;
	     lane++) {
		uint64_t heartbeats = lane->heartbeat.heartbeats;

		done += lane->heartbeat.offset;
		if (heartbeats != lane->heartbeats_seen)
			path = opening->sources->at[lane->source].path;
		lane->heartbeats_seen = heartbeats;
	}
	done = MIN(done, opening->total);
	remote_report(opener->remote, &opener->log);
	if (path && opener->working_on)
		opener->working_on(opener->context, path, done, opening->total);
	if (path && now - opening->lock_shown_at > LOCK_INTERVAL) {
		cache_lock_show_progress(&opening->lock);
		opening->lock_shown_at = now;
	}
	if (now - opening->cancel_asked_at > LOCK_INTERVAL && opener->options->cancel_open) {
		opening->cancel_asked_at = now;
		opening->lanes->heartbeat.cancelled |=
			opener->options->cancel_open(opener->options->cancel_context);
	}
	if (path && opening->total && now - opening->reported_at > REPORT_INTERVAL) {
		log_line(&opener->log, RF_LOG_INFO, "indexing: %s of %s", size_phrase(done).text,
			 size_phrase(opening->total).text);
		opening->reported_at = now;
	}
}

static void report_if_alone(struct heartbeat *heartbeat)
{
	struct opening *opening = ((struct lane *)heartbeat)->opening;

	if (pthread_equal(pthread_self(), opening->thread))
		report(opening);
}

static void report_waiting(void *context)
{
	const struct opening *opening = context;

	opener_heartbeat(opening->opener, opening->sources->at[0].path);
}

static int open_one(void *context, size_t which, unsigned thread)
{
	struct opening *opening = context;
	struct entry *entry = &opening->catalog->entries.at[which];
	struct lane *lane = &opening->lanes[thread];
	int result;

	if (entry->is_open)
		return 0;
	lane->source = which;
	lane->heartbeat.heartbeats++;
	report_if_alone(&lane->heartbeat);
	result = entry_open(entry, &opening->sources->at[which], which, &opening->plan,
			    &lane->heartbeat, &lane->memo);
	lane->heartbeat.offset = 0;
	opening->done += entry->file.identity.size;
	opening->scanned += result > 0;
	if (result >= 0)
		return 0;
	if (opening->opener->on_damage) {
		entry_free(entry);
		pthread_mutex_lock(&opening->catalog->cache.lock);
		opening->opener->on_damage(opening->opener->context, rf_last_error());
		pthread_mutex_unlock(&opening->catalog->cache.lock);
		return 0;
	}
	/* Earlier sources go on, so that the same error is reported every time. */
	for (lane = opening->lanes; lane < opening->lanes + MAX_PARALLEL_THREADS; lane++)
		if (lane->source > which)
			lane->heartbeat.cancelled = true;
	return result;
}

/* Returns whether every source is now open, or an error. */
static int open_all(struct opening *opening, bool may_scan)
{
	size_t count = opening->sources->count;
	struct parallel parallel = { count, 1, opening, open_one, report };
	struct host host;
	int err;

	/* Scans mostly wait for the device, so there are more of them than CPUs. */
	if (opening->opener->may_use_threads && (may_scan || count > MANY_FILES)) {
		host_init(&host, "/proc");
		parallel.threads = CLAMP(2 * host_cpus(&host), 8, 16);
	}
	vec_each (source, opening->sources)
		if (opening->opener->may_use_threads && is_url(source->path))
			parallel.threads = THREADS_FOR_URLS;
	opening->plan.may_scan = may_scan;
	opening->plan.threads = count == 1 ? parallel.threads : 1;
	opening->done = 0;
	for (size_t i = 0; i < MAX_PARALLEL_THREADS; i++)
		opening->lanes[i].source = 0;
	err = parallel_run(&parallel);
	for (size_t i = 0; i < MAX_PARALLEL_THREADS; i++)
		scan_memo_free(&opening->lanes[i].memo);
	vec_each (entry, &opening->catalog->entries)
		if (!entry->is_open)
			return err;
	return err < 0 ? err : true;
}

static const char *option_in(const byte_vec *options, const char *name)
{
	bool is_name = true, is_wanted = false;

	for (size_t at = 0; at < options->count; is_name = !is_name) {
		const char *word = (const char *)options->at + at;

		if (is_wanted)
			return word;
		is_wanted = is_name && same_text(word, name);
		at += strlen(word) + 1;
	}
	return NULL;
}

/* An option that is left unset takes the index's word. `root` moves with the data. */
static int open_given(struct catalog *catalog, const char *path)
{
	int err = index_file_open(&catalog->given, path);

	for (size_t at = 0; err == 0 && at < catalog->options.count;) {
		const char *name = (const char *)catalog->options.at + at;
		const char *value = name + strlen(name) + 1;
		const char *then = option_in(&catalog->given.options, name);

		/* Unset, it gave uint16 or no index at all. */
		if (!then && same_text(name, "token_dtype"))
			then = "uint16";
		if (!same_text(name, "root") && (!then || !same_text(then, value)))
			err = fail(EINVAL, "it wasn't made with %s=%s", name, value);
		at += strlen(name) + strlen(value) + 2;
	}
	return err < 0 ? fail_within(err, "the index, %s", path) : 0;
}

/* A file that has to be unpacked again is scanned again, and must come out as it did then. */
static int take_given_options(struct opening *opening)
{
	const byte_vec *given = &opening->catalog->given.options;
	int err = 0;

	for (size_t at = 0; err == 0 && at < given->count;) {
		const char *name = (const char *)given->at + at;
		const char *value = option_in(given, name);

		if (!value)
			break;
		if (!same_text(name, "root"))
			err = rf_options_set(&opening->options, name, value);
		at += strlen(name) + strlen(value) + 2;
	}
	opening->catalog->options.count = 0;
	return err ?: index_options(&opening->options, &opening->catalog->options);
}

/* It also keeps room in the cache for the indexes of files that won't fit there unpacked. */
static int scan_rest(struct opening *opening)
{
	int result;

	vec_each (source, opening->sources) {
		struct stat status;

		opener_heartbeat(opening->opener, source->path);
		if (path_stat(source->path, &status) < 0 || !S_ISREG(status.st_mode))
			continue;
		opening->total += (uint64_t)status.st_size;
		if (source->path[unpacked_name_length(source->path)])
			opening->catalog->cache.kept_for_indexes += (uint64_t)status.st_size / 8 +
								    4 * KIB;
	}
	result = open_all(opening, true);
	return MIN(result, 0);
}

/* Nodes that each have their own files at these paths needn't wait for each other. */
static int scan_under_lock(struct opening *opening, byte_vec *key)
{
	uint64_t patience = stall_limits_from(opening->options.stall_timeout).give_up;
	struct file_version first = file_version_at(opening->sources->at[0].path, false);
	int err = bytes_append(key, &first, sizeof(first));

	if (err < 0)
		return err;
	cache_lock_take(&opening->lock, &opening->catalog->cache, key,
			CLAMP(patience, MIN_PATIENCE, MAX_PATIENCE), report_waiting, opening);
	err = scan_rest(opening);
	cache_lock_release(&opening->lock);
	return err;
}

static int open_handed(struct catalog *catalog, const struct handoff *handoff)
{
	struct cache *cache = &catalog->cache;
	struct stat status;

	vec_each (source, &handoff->sources) {
		if (!source->is_shared || cache->shared_is_borrowed)
			continue;
		cache->shared_fd = fcntl(handoff->fds.at[source->file], F_DUPFD_CLOEXEC, 0);
		if (cache->shared_fd < 0 || fstat(cache->shared_fd, &status) < 0)
			return fail_errno("cannot share the unpacked files");
		cache->shared_size = (uint64_t)status.st_size;
		cache->shared_is_borrowed = true;
	}
	return index_file_load(&catalog->handed, handoff->fds.at[0], true);
}

static void open_list_index(struct catalog *catalog, const byte_vec *key)
{
	scoped_fd int fd = cache_get(cache_path(&catalog->cache, key, "index").text);

	if (fd >= 0 && (index_file_load(&catalog->list, fd, true) < 0 ||
			!same_bytes(&catalog->list.options, &catalog->options)))
		index_file_close(&catalog->list);
}

static int open_entries(struct opening *opening)
{
	struct catalog *catalog = opening->catalog;
	scoped(bytes_free) byte_vec key = { 0 };
	int result = bytes_append(&key, catalog->options.at, catalog->options.count);

	if (opening->opener->on_damage)
		return scan_rest(opening);
	vec_each (source, opening->sources)
		result = result ?: bytes_append(&key, source->path, strlen(source->path) + 1);
	opener_heartbeat(opening->opener, opening->sources->at[0].path);
	if (result == 0 && opening->opener->handed)
		result = open_handed(catalog, opening->opener->handed);
	/* What a fetched index said is all in a handoff. */
	if (result == 0 && opening->options.index &&
	    !(opening->opener->handed && is_url(opening->options.index)))
		result = open_given(catalog, opening->options.index) ?: take_given_options(opening);
	else if (result == 0)
		open_list_index(catalog, &key);
	result = result ?: open_all(opening, false) ?: scan_under_lock(opening, &key);
	return MIN(result, 0);
}

/* Listing a large cache takes a while, so it is done only if something may have to go. */
static void settle_cache(const struct opening *opening)
{
	struct catalog *catalog = opening->catalog;
	const struct logger *log = &opening->opener->log;
	struct cache *cache = &catalog->cache;
	uint64_t chunked = 0;

	vec_each (entry, &catalog->entries)
		if (entry->file.load_chunk && entry->validators.rewritings.count)
			chunked += entry->file.size;
	if (cache->has_added || cache->wanted_size != RF_AUTO)
		catalog->is_over_cache_size = !cache_trim(cache);
	if (catalog->is_over_cache_size)
		log_line(
			log, RF_LOG_WARNING,
			"the cache holds %s, past its cache_size of %s, until its files are closed",
			size_phrase(cache->used).text, size_phrase(cache->limit).text);
	if (cache->excess)
		log_line(log, RF_LOG_WARNING,
			 "the cache is past its cache_size while the loader is open, by %s that "
			 "every run must unpack again; raise cache_size by that, or store the data "
			 "so that it can be read in place: with pzstd or gzip, or as uncompressed "
			 "Arrow",
			 size_phrase(cache->excess).text);
	if (chunked)
		log_line(log, RF_LOG_WARNING,
			 "the cache has no room for %s of compressed files' content, which is "
			 "unpacked as it is read; that is slower, so raise cache_size by as much%s",
			 size_phrase(chunked).text,
			 opening->options.shuffle && !opening->options.shuffle_block
				 ? ", or set shuffle_block"
				 : "");
	if (opening->plan.why_not_cached)
		log_line(log,
			 now_ns() - opening->began > NOTICEABLE_SCAN ? RF_LOG_WARNING : RF_LOG_INFO,
			 "the index cannot be cached, so every run will scan (%s); set cache_dir, "
			 "cache_size or index",
			 opening->plan.why_not_cached);
}

static void report_findings(const struct entry *entry, const struct opener *opener)
{
	const byte_vec *warnings = &entry->validators.warnings;

	for (size_t at = 0; entry->is_open && at < warnings->count;
	     at += strlen((char *)warnings->at + at) + 1)
		log_line(&opener->log, RF_LOG_WARNING, "%s: %s", entry->file.path,
			 warnings->at + at);
	if (entry->validators.loss.count)
		opener_pass_over(opener, fail(EBADMSG, "%s: %s", entry->file.path,
					      entry->validators.loss.at));
}

/* The sources carry them to a replacement server, and to workers that open the dataset again. */
static int take_secrets(source_vec *sources, const struct opener *opener)
{
	const char *root = opener->options->root;

	if (root && is_web_url(root) &&
	    (strchr(root, '?') || memchr(root, '@', url_root_length(root))))
		return fail(EINVAL, "root is kept in indexes, so it may have no password or query");
	vec_each (source, sources) {
		const char *secret;

		if (!opener->remote || !is_web_url(source->path))
			continue;
		if (source->secret &&
		    remote_add_secret(opener->remote, source->path, source->secret) < 0)
			return -ENOMEM;
		secret = remote_secret(opener->remote, source->path);
		if (!source->secret && !(source->secret = strdup(secret)))
			return fail_no_memory();
	}
	return 0;
}

int catalog_open(struct catalog *catalog, source_vec *sources, const struct opener *opener)
{
	struct opener scanning = *opener;
	struct opening opening = {
		catalog,
		sources,
		opener,
		*opener->options,
		.plan = { &scanning,
			  { &catalog->cache, opener->options, &catalog->options,
			    sources->count > MANY_FILES },
			  &catalog->handed,
			  &catalog->given,
			  &catalog->list,
			  .sources = sources->count },
		.lock.fd = -1,
		.thread = pthread_self(),
	};
	within_opener(opener);
	int err;

	scanning.options = &opening.options;
	*catalog = (struct catalog){ 0 };
	opening.began = opening.reported_at = now_ns();
	for (size_t i = 0; i < MAX_PARALLEL_THREADS; i++)
		opening.lanes[i] = (struct lane){ .heartbeat.on_heartbeat = report_if_alone,
						  .opening = &opening };
	if (vec_resize(&catalog->entries, sources->count) < 0)
		return -ENOMEM;
	vec_each (entry, &catalog->entries)
		*entry = (struct entry){ .file.copy_fd = -1 };
	cache_init(&catalog->cache, opener->options);
	if (take_secrets(sources, opener) < 0)
		return -EINVAL;
	catalog->cache.is_distrusted = opener->on_damage;
	err = index_options(opener->options, &catalog->options) ?: open_entries(&opening);
	err = remote_check(opener->remote) ?: err;
	if (err == 0 && !opener->handed)
		settle_cache(&opening);
	catalog->is_over_cache_size |= err < 0 && catalog->cache.has_added;
	catalog->why_not_cached = opening.plan.why_not_cached;
	vec_each (entry, &catalog->entries) {
		report_findings(entry, opener);
		prefer_huge_pages(entry->shard.offsets.at, entry->shard.offsets.capacity
								   ? entry->shard.offsets.count * 8
								   : 0);
	}
	if (err == 0 && opening.scanned)
		log_line(&opener->log, RF_LOG_INFO, "scanned %zu of %zu files in %.3g s",
			 opening.scanned, sources->count, to_seconds(now_ns() - opening.began));
	if (err == 0 && opener->hands_to)
		err = handoff_make(opener->hands_to, catalog->entries.at, catalog->entries.count,
				   catalog->cache.shared_fd);
	return err;
}

void catalog_close(struct catalog *catalog)
{
	if (!catalog->entries.at)
		return;
	vec_each (entry, &catalog->entries)
		entry_free(entry);
	vec_free(&catalog->entries);
	vec_free(&catalog->options);
	index_file_close(&catalog->given);
	index_file_close(&catalog->handed);
	index_file_close(&catalog->list);
	cache_release_holds(&catalog->cache);
	free(catalog->why_not_cached);
	if (catalog->is_over_cache_size || catalog->cache.excess)
		cache_trim(&catalog->cache);
	cache_free(&catalog->cache);
}
