#include "dataset/catalog.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/crc32c.h"
#include "base/host.h"
#include "base/pages.h"
#include "base/parallel.h"
#include "base/text.h"
#include "format/copies.h"

#define REPORT_INTERVAL (5 * SECOND)
#define LOCK_INTERVAL (100 * MILLISECOND)
#define MIN_PATIENCE (2 * SECOND)
#define MAX_PATIENCE (60 * SECOND)

/* Below this, scanning again costs too little to complain of a cache that cannot be written. */
#define NOTICEABLE_SCAN SECOND

/* Headers alone are worth caching only from many files. */
#define MANY_FILES 16

struct lane {
	struct heartbeat heartbeat;
	struct opening *opening;
	_Atomic size_t source; /* the one in hand, or the last */
	uint64_t heartbeats_seen;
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
			    &lane->heartbeat);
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
static int open_all(struct opening *opening, const struct index_file *index, bool may_scan)
{
	size_t count = opening->sources->count;
	struct parallel parallel = { count, 1, opening, open_one, report };
	struct host host;
	int err;

	if (!index->map && !may_scan)
		return false;
	/* Scans mostly wait for the device, so there are more of them than CPUs. */
	if (opening->opener->may_use_threads && (may_scan || count > MANY_FILES)) {
		host_init(&host, "/proc");
		parallel.threads = CLAMP(2 * host_cpus(&host), 8, 16);
	}
	opening->plan.index = index;
	opening->plan.index_is_given = index == &opening->catalog->given;
	opening->plan.may_scan = may_scan;
	opening->plan.threads = count == 1 ? parallel.threads : 1;
	opening->done = 0;
	for (size_t i = 0; i < MAX_PARALLEL_THREADS; i++)
		opening->lanes[i].source = 0;
	err = parallel_run(&parallel);
	vec_each (entry, &opening->catalog->entries)
		if (!entry->is_open)
			return err;
	return err < 0 ? err : true;
}

static bool same_bytes(const byte_vec *a, const byte_vec *b)
{
	return a->count == b->count && (!a->count || memcmp(a->at, b->at, a->count) == 0);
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
	return err;
}

/* 0.1.0 named an index for its key alone. */
static void open_cached(struct catalog *catalog, const byte_vec *key, struct index_file *index)
{
	struct cache_path path = cache_copy_path(&catalog->cache, key, "index");

	cache_hold_index(&catalog->cache, path.text);
	if (catalog->cache.held_fd < 0) {
		path = cache_find_earlier_index(&catalog->cache, key);
		cache_hold_index(&catalog->cache, path.text);
	}
	if (catalog->cache.held_fd < 0)
		path = cache_path(&catalog->cache, key, "index");
	if (index_file_open(index, path.text) < 0 ||
	    !same_bytes(&index->options, &catalog->options))
		index_file_close(index);
}

static bool is_worth_caching(const struct catalog *catalog)
{
	vec_each (entry, &catalog->entries)
		if (entry->shard.offsets.count || entry->shard.notes.count ||
		    entry->shard.lengths.count || entry->validators.rewritings.count)
			return true;
	return catalog->entries.count > MANY_FILES;
}

/* Goes over to the file just written, whose pages every rank shares. */
static int write_cached(struct catalog *catalog, const byte_vec *key, const char *path)
{
	scoped(cache_draft_close) struct cache_draft draft = { .fd = -1 };
	scoped(index_file_close) struct index_file written = { 0 };
	char self[64];
	int err;

	if (!cache_draft_open(&draft, &catalog->cache, path))
		return *path ? fail_errno("%s", catalog->cache.folder)
			     : fail(ENOENT, "HOME isn't set");
	snprintf(self, sizeof(self), "/proc/self/fd/%d", draft.fd);
	err = index_file_write(draft.fd, &catalog->options, catalog->entries.at,
			       catalog->entries.count);
	if (err < 0 || (err = index_file_open(&written, self)) < 0)
		return fail_within(err, "%s", catalog->cache.folder);
	if (!cache_draft_publish(&draft, path))
		return fail_errno("%s", path);
	cache_hold_index(&catalog->cache, path);
	cache_prune_indexes(&catalog->cache, key);
	for (size_t i = 0; i < catalog->entries.count; i++) {
		struct shard *shard = &catalog->entries.at[i].shard;

		free(shard->offsets.capacity ? shard->offsets.at : NULL);
		free(shard->notes.capacity ? shard->notes.at : NULL);
		shard->offsets = written.entries.at[i].offsets;
		shard->notes = written.entries.at[i].notes;
	}
	index_file_close(&catalog->cached);
	catalog->cached = written;
	written = (struct index_file){ 0 };
	return 0;
}

static int scan_rest(struct opening *opening, const struct index_file *index)
{
	int result;

	vec_each (source, opening->sources) {
		struct stat status;

		opener_heartbeat(opening->opener, source->path);
		opening->total += stat(source->path, &status) == 0 && S_ISREG(status.st_mode)
					  ? (uint64_t)status.st_size
					  : 0;
	}
	result = open_all(opening, index, true);
	return MIN(result, 0);
}

/* What a stale index gave is let go, since the holder of the lock may be writing a better one. */
static void forget_cached(struct catalog *catalog)
{
	vec_each (entry, &catalog->entries)
		entry_free(entry);
	catalog->cache.descriptors_held = 0;
	index_file_close(&catalog->cached);
}

static void take_lock(struct opening *opening, const byte_vec *key)
{
	uint64_t patience = stall_limits_from(opening->options.stall_timeout).give_up;

	cache_lock_take(&opening->lock, &opening->catalog->cache, key,
			CLAMP(patience, MIN_PATIENCE, MAX_PATIENCE), report_waiting, opening);
}

/* What it gives is only taken on trust, so none of it goes into a cached index. */
static int open_through_given(struct opening *opening, const byte_vec *key)
{
	struct catalog *catalog = opening->catalog;
	int result = open_given(catalog, opening->options.index);

	if (result == 0)
		result = take_given_options(opening);
	if (result == 0)
		result = open_all(opening, &catalog->given, false);
	if (result)
		return MIN(result, 0);
	take_lock(opening, key);
	result = scan_rest(opening, &catalog->given);
	cache_lock_release(&opening->lock);
	return result;
}

/* A folder's entry of version 1 is checked by a walk, which only a new index can spare. */
static void upgrade_cached(struct opening *opening, const byte_vec *key, const char *path)
{
	struct catalog *catalog = opening->catalog;
	bool has_folder = false;

	vec_each (entry, &catalog->entries)
		has_folder |= entry->file.is_folder;
	if (!has_folder || catalog->cached.entries.at->version > 1)
		return;
	take_lock(opening, key);
	if (access(path, F_OK) < 0)
		write_cached(catalog, key, path);
	cache_lock_release(&opening->lock);
}

static int open_through_cache(struct opening *opening, const byte_vec *key)
{
	struct catalog *catalog = opening->catalog;
	struct cache_path path = cache_copy_path(&catalog->cache, key, "index");
	int result;

	open_cached(catalog, key, &catalog->cached);
	result = open_all(opening, &catalog->cached, false);
	if (result > 0)
		upgrade_cached(opening, key, path.text);
	if (result)
		return MIN(result, 0);
	if (catalog->cached.map)
		forget_cached(catalog);
	take_lock(opening, key);
	open_cached(catalog, key, &catalog->cached);
	result = open_all(opening, &catalog->cached, false);
	if (result == 0)
		result = scan_rest(opening, &catalog->cached);
	if (result == 0 && is_worth_caching(catalog) && write_cached(catalog, key, path.text) < 0)
		log_line(&opening->opener->log,
			 now_ns() - opening->began > NOTICEABLE_SCAN ? RF_LOG_WARNING : RF_LOG_INFO,
			 "the index cannot be cached, so every run will scan (%s); set cache_dir "
			 "or index",
			 rf_last_error());
	cache_lock_release(&opening->lock);
	return MIN(result, 0);
}

static int open_entries(struct opening *opening)
{
	struct catalog *catalog = opening->catalog;
	scoped(bytes_free) byte_vec key = { 0 };
	int result;

	if (opening->opener->on_damage)
		return scan_rest(opening, &catalog->cached);
	result = bytes_append(&key, catalog->options.at, catalog->options.count);
	vec_each (source, opening->sources) {
		uint32_t images = crc32c(0, source->images.at, source->images.count);

		if (result == 0)
			result = bytes_append(&key, source->path, strlen(source->path) + 1);
		if (result == 0 && source->images.count)
			result = bytes_append(&key, &images, sizeof(images));
	}
	if (result < 0)
		return result;
	opener_heartbeat(opening->opener, opening->sources->at[0].path);
	cache_set_copy(&catalog->cache, opening->sources->at[0].path);
	return (opening->options.index ? open_through_given : open_through_cache)(opening, &key);
}

/* Only an opening that may have added to the cache looks through it. */
static void prune_copies(const struct catalog *catalog)
{
	scoped(strings_free) string_vec in_use = { 0 };
	bool has_added = false;

	vec_each (entry, &catalog->entries)
		has_added |= entry->validators.was_digested;
	vec_each (entry, &catalog->entries)
		if (has_added && entry->is_open &&
		    copies_note_in_use(&in_use, entry->file.path, &entry->validators.rewritings) <
			    0)
			return;
	copies_prune(&catalog->cache, &in_use);
}

int catalog_open(struct catalog *catalog, source_vec *sources, const struct opener *opener)
{
	struct opener scanning = *opener;
	struct opening opening = {
		catalog,
		sources,
		opener,
		*opener->options,
		.plan = { &scanning, &catalog->cache, .sources = sources->count },
		.lock.fd = -1,
		.thread = pthread_self(),
	};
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
	catalog->cache.is_distrusted = opener->on_damage;
	err = index_options(opener->options, &catalog->options);
	if (err == 0)
		err = open_entries(&opening);
	catalog->scanned = opening.scanned;
	if (err == 0)
		prune_copies(catalog);
	vec_each (entry, &catalog->entries) {
		const byte_vec *warnings = &entry->validators.warnings;

		for (size_t at = 0; entry->is_open && at < warnings->count;
		     at += strlen((char *)warnings->at + at) + 1)
			log_line(&opener->log, RF_LOG_WARNING, "%s: %s", entry->file.path,
				 warnings->at + at);
		if (entry->validators.loss.count)
			opener_pass_over(opener, fail(EBADMSG, "%s: %s", entry->file.path,
						      entry->validators.loss.at));
		prefer_huge_pages(entry->shard.offsets.at, entry->shard.offsets.capacity
								   ? entry->shard.offsets.count * 8
								   : 0);
	}
	if (err == 0 && catalog->scanned)
		log_line(&opener->log, RF_LOG_INFO, "scanned %zu of %zu files in %.3g s",
			 catalog->scanned, sources->count, to_seconds(now_ns() - opening.began));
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
	index_file_close(&catalog->cached);
	cache_free(&catalog->cache);
}
