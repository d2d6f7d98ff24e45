#include "client/loader.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/options.h"
#include "client/memory_share.h"
#include "dataset/sources/sources.h"
#include "io/engine.h"
#include "order/ranks.h"

#define TIME_TO_CLOSE (90 * MILLISECOND)

static void set_status(struct rf_stats *stats, const struct wire_status *status)
{
	stats->prefetch = status->prefetch;
	stats->memory_used = status->memory_used;
}

static const char *engine_name(uint64_t engine)
{
	return engine >= RF_ENGINE_URING && engine <= RF_ENGINE_MMAP
		       ? engine_ops_for((enum rf_engine)engine)->name
		       : "none";
}

void loader_set_opened(struct rf_loader *loader, const struct wire_opened *opened)
{
	struct rf_stats *stats = &loader->stats;
	char size[40] = "";

	loader->samples = opened->samples;
	loader->facts = opened->facts;
	loader->facts.text[sizeof(loader->facts.text) - 1] = '\0';
	loader->first_engine = (enum rf_engine)opened->engine;
	memcpy(loader->engine_reason, opened->engine_reason, sizeof(loader->engine_reason) - 1);
	stats->workers = opened->workers;
	stats->threads = opened->threads;
	stats->memory_budget = opened->memory_budget;
	stats->engine = engine_name(opened->engine);
	stats->engine_reason = loader->engine_reason;
	set_status(stats, &opened->status);
	if (loader->samples)
		text_append(size, sizeof(size), "%lu samples, ", loader->samples);
	log_line(&loader->log, RF_LOG_INFO,
		 "%s%lu workers, prefetch %lu, a budget of %s; engine %s: %s", size, stats->workers,
		 stats->prefetch, size_phrase(stats->memory_budget).text, stats->engine,
		 stats->engine_reason);
}

void loader_set_started(struct rf_loader *loader, const struct wire_started *started)
{
	loader->next = started->at;
	loader->next_steps = started->steps;
}

void loader_set_watch(struct rf_loader *loader, const char *watch, const char *reason)
{
	snprintf(loader->watch_reason, sizeof(loader->watch_reason), "%s", reason);
	loader->stats.watch = watch;
	loader->stats.watch_reason = loader->watch_reason;
}

void loader_explain_starved(const struct rf_loader *loader, uint64_t held_bytes,
			    uint64_t needed_bytes)
{
	error_set("held batches take %s of the %s memory budget, and the next needs %s; release "
		  "one, or raise memory",
		  size_phrase(held_bytes).text, size_phrase(loader->stats.memory_budget).text,
		  size_phrase(needed_bytes).text);
}

static int find_first_place(struct rf_loader *loader)
{
	const struct rf_options *options = &loader->options;

	if (options->state)
		return rf_load_state(loader, options->state);
	return loader->feed == &feed_shared ? loader_move(loader, NULL, false)
					    : rf_seek_epoch(loader, (uint64_t)options->epoch);
}

/* The caller frees it, even on failure. */
static int create(const struct rf_options *options, struct rf_loader **loader)
{
	struct rf_loader *made = *loader = calloc(1, sizeof(*made));
	int err = made ? options_import(&made->options, options) : fail_no_memory();

	if (err == 0)
		made->log = (struct logger){ made->options.log, made->options.log_context };
	return err;
}

/* Takes `made`. */
static int open_feed(struct rf_loader *made, const char *const *sources, size_t count,
		     struct rf_loader **loader)
{
	bool needs_share = made->feed != &feed_shared && made->options.memory == RF_AUTO;
	uint64_t divisor;
	int err = slot_map_create(made->options.seal, made->options.writable, &made->slot_map);

	if (err < 0) {
		free(made);
		return err;
	}
	made->slot_map->returned = made->feed->returned;
	made->slot_map->context = made;
	divisor = needs_share ? memory_share_take(made) : 0;
	err = reporter_open(made, count ? sources[0] : "a Python dataset");
	if (err < 0 || (err = made->feed->open(made, sources, count, divisor)) < 0 ||
	    (err = find_first_place(made)) < 0 || (err = reporter_open_files(made)) < 0) {
		rf_close(made);
		return err;
	}
	*loader = made;
	return 0;
}

int loader_open(const char *const *sources, size_t count, const struct rf_options *options,
		struct zygote_source zygote, struct rf_loader **loader)
{
	scoped_free struct rf_loader *made = NULL;
	int err = zygote.connect && !count ? 0 : sources_check_given(sources, count);

	if (err < 0 || (err = create(options, &made)) < 0)
		return err;
	if (made->options.submit) {
		made->options.rank = 0;
		made->options.world_size = 1;
	}
	err = ranks_settle(&made->options, getenv, &made->log);
	if (err < 0)
		return err;
	made->stats.rank = (uint64_t)made->options.rank;
	made->stats.world_size = (uint64_t)made->options.world_size;
	made->feed = made->options.workers == 0 ? &feed_inline : &feed_remote;
	made->zygote = zygote;
	return open_feed(take(made), sources, count, loader);
}

/* A consumer's rank and world_size choose nothing, but say which server it must have. */
static int settle_consumer(struct rf_loader *loader)
{
	struct rf_options others = loader->options;

	others.rank = others.world_size = RF_AUTO;
	return options_check_only_trainers(&others)
		       ?: ranks_settle(&loader->options, getenv, &loader->log);
}

int rf_connect(const char *path, const struct rf_options *options, struct rf_loader **loader)
{
	scoped_free struct rf_loader *made = NULL;
	int err = path && *path ? create(options, &made) : fail(EINVAL, "no socket was given");

	if (err < 0 || (err = settle_consumer(made)) < 0)
		return err;
	/* The server counts them. */
	made->options.max_errors = INT64_MAX;
	made->feed = &feed_shared;
	return open_feed(take(made), &path, 1, loader);
}

int rf_open_sources(const char *const *sources, size_t count, const struct rf_options *options,
		    struct rf_loader **loader)
{
	return loader_open(sources, count, options, (struct zygote_source){ 0 }, loader);
}

int rf_open(const char *source, const struct rf_options *options, struct rf_loader **loader)
{
	return rf_open_sources(&source, 1, options, loader);
}

void rf_close(struct rf_loader *loader)
{
	uint64_t began = now_ns();

	/* A forked child leaves even its descriptors alone: it may have reused their numbers. */
	if (!loader || slot_map_is_inherited(loader->slot_map))
		return;
	pthread_mutex_lock(&loader->slot_map->lock);
	slot_map_close(take(loader->slot_map));
	reporter_finish(&loader->reporter);
	loader->feed->close(loader);
	reporter_close(&loader->reporter, began + TIME_TO_CLOSE);
	loader_free_place(loader);
	memory_share_release(loader);
	free(loader);
}

/* Done on delivery, so that a skip is logged and counted once, however often a step is redone. */
static int count_skips(struct rf_loader *loader, const struct rf_batch *batch)
{
	for (const char *note = batch->notes; note < batch->notes + batch->notes_size;
	     note += strlen(note) + 1) {
		if (++loader->skipped_this_epoch > (uint64_t)loader->options.max_errors)
			return fail(EBADMSG,
				    "more than max_errors=%ld samples are damaged in epoch %lu, "
				    "the last being %s",
				    loader->options.max_errors, batch->epoch, note);
		loader->stats.skipped++;
		log_line(&loader->log, RF_LOG_WARNING, "skipping %s", note);
	}
	return 0;
}

static void count_batch(struct rf_loader *loader, const struct delivery *delivery)
{
	const struct wire_work *work = &delivery->ready.work;
	struct rf_stats *stats = &loader->stats;

	loader->work = *work;
	stats->batches++;
	stats->samples += delivery->batch->samples;
	stats->bytes += delivery->batch->record_bytes;
	stats->plan_ns += work->plan_ns;
	stats->slot_ns += work->slot_ns;
	stats->read_ns += work->read_ns;
	stats->network_ns += work->network_ns;
	stats->collate_ns += work->collate_ns;
	stats->decode_ns += work->decode_ns;
	set_status(stats, &delivery->ready.status);
	/* An automatic budget grows for a batch that needs it. */
	stats->memory_budget = MAX(stats->memory_budget,
				   loader->reporter.stats_page->server.memory_budget);
	stats->engine = engine_name(work->engine);
	if (work->engine == loader->first_engine)
		stats->engine_reason = loader->engine_reason;
	else if (work->engine == RF_ENGINE_MMAP)
		stats->engine_reason =
			"reads have stopped reaching the disk, and copying is fastest";
	else if (loader->first_engine != RF_ENGINE_MMAP)
		stats->engine_reason = work->engine == RF_ENGINE_URING
					       ? "O_DIRECT was refused for one of the files"
					       : "io_uring was refused to a worker";
	else
		stats->engine_reason = "reads are missing the page cache";
}

static int accept_delivery(struct rf_loader *loader, const struct delivery *delivery, uint64_t now)
{
	const struct wire_ready *ready = &delivery->ready;
	int err;

	delivery->batch->epoch = ready->at.epoch;
	delivery->batch->step = ready->at.step;
	if (!loader_expects(loader, &ready->at))
		err = fail(EPROTO, "protocol error: step %lu arrived in place of step %lu",
			   ready->at.step, loader->next.step);
	else
		err = count_skips(loader, delivery->batch);
	if (err < 0) {
		rf_batch_release(delivery->batch);
		return err;
	}
	count_batch(loader, delivery);
	loader_advance(loader, ready);
	reporter_count_batch(loader, ready, now);
	return 1;
}

int loader_check_usable(struct rf_loader *loader)
{
	if (slot_map_is_inherited(loader->slot_map))
		return fail(EPERM, "this loader belongs to the process that opened it; open "
				   "another after fork");
	return loader->error ? fail(-loader->error, "%s", loader->cause) : 0;
}

int loader_fail(struct rf_loader *loader, int err)
{
	/* A fork() that failed with EAGAIN, say, mustn't read as a timeout. */
	loader->error = err == -EAGAIN ? -ENOMEM : err;
	snprintf(loader->cause, sizeof(loader->cause), "%s", rf_last_error());
	return loader->error;
}

static int check_quota(struct rf_loader *loader)
{
	uint64_t held;

	pthread_mutex_lock(&loader->slot_map->lock);
	held = loader->slot_map->held;
	pthread_mutex_unlock(&loader->slot_map->lock);
	if (held >= (uint64_t)loader->options.max_held)
		return fail(ENOBUFS,
			    "all %lu batches that max_held allows are held; release one, or raise "
			    "max_held",
			    held);
	return 0;
}

int rf_next_timeout(struct rf_loader *loader, struct rf_batch **batch, int timeout_ms)
{
	uint64_t began = now_ns(), ended;
	struct delivery delivery;
	int result = loader_check_usable(loader);

	if (result < 0)
		return result;
	if (loader->epoch_has_ended) {
		loader->epoch_has_ended = false;
		loader->skipped_this_epoch = 0;
		return 0;
	}
	if (loader->options.submit && !loader_submission(loader, 0))
		return 0;
	result = check_quota(loader);
	if (result < 0)
		return result;
	reporter_begin_wait(&loader->reporter, began);
	result = loader->feed->next(
		loader, timeout_ms < 0 ? NEVER : began + (uint64_t)timeout_ms * MILLISECOND,
		&delivery);
	ended = now_ns();
	reporter_end_wait(loader, ended);
	if (result == 0)
		return fail(EAGAIN, "no batch was ready within %d ms", timeout_ms);
	if (result > 0)
		result = accept_delivery(loader, &delivery, ended);
	if (result > 0)
		*batch = delivery.batch;
	else if (result != -EINTR && result != -ENOBUFS)
		result = loader_fail(loader, result);
	return result;
}

int rf_next(struct rf_loader *loader, struct rf_batch **batch)
{
	int result;

	do
		result = rf_next_timeout(loader, batch, -1);
	while (result == -EINTR);
	return result;
}

int rf_poll_fd(struct rf_loader *loader)
{
	return loader_check_usable(loader) ?: loader->feed->poll_fd(loader);
}

uint64_t rf_sample_count(const struct rf_loader *loader)
{
	return loader->samples;
}

const struct rf_stats *rf_loader_stats(const struct rf_loader *loader)
{
	if (!slot_map_is_inherited(loader->slot_map))
		reporter_conclude((struct rf_loader *)loader);
	return &loader->stats;
}
