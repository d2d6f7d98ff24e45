#include "io/reader.h"

#include <sys/resource.h>

#include "base/clock.h"
#include "io/engine.h"
#include "io/warmer.h"

#define RETRIES 5
#define FIRST_RETRY_DELAY (10 * MILLISECOND)

/*
 * A page that is missing costs a mapping about as much as this many cached reads cost a queue.
 * Whichever engine has lost PATIENCE reads' worth gives way to the other.
 */
#define READS_WORTH_A_MISS 64
#define PATIENCE 4096
#define MAX_PATIENCE (1 << 22)

struct file_check {
	uint64_t round; /* the last wait in which the file was verified */
	uint64_t path_checked_at;
	uint64_t changed_ns; /* for file_verify() */
};

struct reader {
	struct engine_config config;
	struct read_plan plan;
	struct engine *engines[RF_ENGINE_MMAP + 1]; /* opened when first used */
	struct engine *unthreaded;		    /* for what the mmap engine cannot map */
	enum rf_engine current;

	int64_t lost; /* by the current engine lately, in reads */
	int64_t patience_for_mapping;
	struct rusage usage;
	struct warmer warmer;

	uint64_t round;
	struct file_check checks[];
};

static int use_engine(struct reader *reader, enum rf_engine which)
{
	int err = reader->engines[which]
			  ? 0
			  : engine_open(which, &reader->config, &reader->engines[which]);
	struct engine_config config = reader->config;

	config.depth = 1;
	if (err == 0 && which == RF_ENGINE_MMAP && !reader->unthreaded)
		err = engine_open(RF_ENGINE_PREAD, &config, &reader->unthreaded);
	if (err == 0)
		reader->current = which;
	return err;
}

/* Gives up the direct or uring engine for good, and returns the next simpler one. */
static enum rf_engine give_up(struct reader *reader, enum rf_engine which)
{
	if (which == RF_ENGINE_DIRECT) {
		fd_cache_stop_direct(reader->config.fds);
		return RF_ENGINE_URING;
	}
	if (reader->plan.cold == RF_ENGINE_URING)
		reader->plan.cold = RF_ENGINE_PREAD;
	return RF_ENGINE_PREAD;
}

static bool has_fallback(const struct reader *reader, enum rf_engine which)
{
	return reader->plan.may_fall_back &&
	       (which == RF_ENGINE_DIRECT || which == RF_ENGINE_URING);
}

/* The probe's one ring doesn't prove that a limit on locked memory leaves room for this one. */
static int use_engine_or_simpler(struct reader *reader, enum rf_engine which)
{
	int err;

	while ((err = use_engine(reader, which)) < 0 && has_fallback(reader, which))
		which = give_up(reader, which);
	return err;
}

/* Nor do the few files that it tried speak for all, which may be on several file systems. */
static void fall_back_if_refused(struct reader *reader, const struct read_list *list)
{
	bool is_refused = list->error == -EINVAL || list->error == -EOPNOTSUPP ||
			  list->error == -ENOMEM;

	if (is_refused && list->engine == reader->engines[reader->current] &&
	    has_fallback(reader, reader->current))
		use_engine_or_simpler(reader, give_up(reader, reader->current));
}

int reader_open(const file_vec *files, const struct read_plan *plan, struct progress *progress,
		struct reader **reader)
{
	struct reader *made = calloc(1, sizeof(*made) + files->count * sizeof(struct file_check));
	int err;

	if (!made)
		return fail_no_memory();
	made->plan = *plan;
	made->config = (struct engine_config){
		.files = files,
		.progress = progress,
		.depth = plan->depth,
		.alignment = plan->alignment,
		.random = plan->random,
		.one_thread = plan->in_worker,
	};
	made->patience_for_mapping = PATIENCE;
	getrusage(RUSAGE_SELF, &made->usage);
	err = fd_cache_open(files, plan->engine == RF_ENGINE_DIRECT, plan->random,
			    &made->config.fds);
	if (err == 0)
		err = use_engine_or_simpler(made, plan->engine);
	if (err < 0) {
		reader_close(made);
		return err;
	}
	made->warmer = (struct warmer){ files, made->config.fds, progress, files_stored_size(files),
					plan->warming_quota };
	*reader = made;
	return 0;
}

void reader_close(struct reader *reader)
{
	if (!reader)
		return;
	for (size_t i = 0; i < ARRAY_SIZE(reader->engines); i++)
		engine_close(reader->engines[i]);
	engine_close(reader->unthreaded);
	fd_cache_close(reader->config.fds);
	free(reader);
}

void reader_forget(struct reader *reader, uint32_t file)
{
	fd_cache_forget(reader->config.fds, file);
}

enum rf_engine reader_engine(const struct reader *reader)
{
	return reader->current;
}

/* What the reads cost says more than mincore(), which hides the truth about others' files. */
static void adapt(struct reader *reader, const struct read_list *list)
{
	bool maps = reader->current == RF_ENGINE_MMAP;
	struct rusage before = reader->usage;
	int64_t reads = (int64_t)list->reads.count;
	int64_t misses;

	getrusage(RUSAGE_SELF, &reader->usage);
	misses = maps ? reader->usage.ru_majflt - before.ru_majflt
		      : (reader->usage.ru_inblock - before.ru_inblock) * 512 / getpagesize();
	reader->lost = MAX(0,
			   reader->lost + (maps ? 1 : -1) * (misses * READS_WORTH_A_MISS - reads));
	if (maps && (reader->lost > PATIENCE || list->error)) {
		/* More evidence is needed for each return, so that a cache that churns settles. */
		reader->patience_for_mapping = MIN(reader->patience_for_mapping * 2, MAX_PATIENCE);
		reader->lost = 0;
		use_engine_or_simpler(reader, reader->plan.cold);
	} else if (!maps && reader->lost > reader->patience_for_mapping) {
		reader->lost = 0;
		use_engine(reader, RF_ENGINE_MMAP);
	}
}

/*
 * A file rewritten in place reads without error, as does a mapping's last page past a new end, so
 * every file is checked after every list. Only the path shows one that was moved aside.
 */
static int verify_files(struct reader *reader, const struct read_list *list)
{
	uint64_t now = now_ns();

	reader->round++;
	vec_each (read, &list->reads) {
		struct file_check *check = &reader->checks[read->file];
		int err;

		if (check->round == reader->round)
			continue;
		check->round = reader->round;
		progress_at(reader->config.progress, read->sample, read->file);
		if (now - check->path_checked_at < SECOND) {
			err = fd_cache_verify(reader->config.fds, read->file, &check->changed_ns);
		} else {
			err = file_verify(&reader->config.files->at[read->file], -1,
					  &check->changed_ns);
			check->path_checked_at = err < 0 ? 0 : now;
		}
		if (err < 0)
			return err;
	}
	return 0;
}

static struct engine *engine_for(const struct reader *reader, const struct read_list *list)
{
	return reader->current == RF_ENGINE_MMAP && list->method ? reader->unthreaded
								 : reader->engines[reader->current];
}

void reader_submit(struct reader *reader, struct read_list *list)
{
	read_list_rewind(list);
	list->engine = engine_for(reader, list);
	if (list->reads.count)
		list->engine->ops->submit(list->engine, list);
}

void reader_warm(struct reader *reader, uint64_t cursor, uint64_t count, uint64_t samples)
{
	/* Some `lost` means that the last reads were cached, so little is left to bring in. */
	if (reader->current != RF_ENGINE_MMAP && !reader->lost && reader->warmer.quota)
		warmer_step(&reader->warmer, cursor, count, samples);
}

void reader_ask_for(struct reader *reader, uint32_t file, uint64_t start, uint64_t end)
{
	if (reader->current != RF_ENGINE_DIRECT && start < end)
		warmer_ask_for(&reader->warmer, file, start, end);
}

static int explain_failure(struct reader *reader, const struct read_list *list)
{
	const struct read *read = &list->reads.at[list->failed];
	const struct file *file = &reader->config.files->at[read->file];

	fd_cache_forget(reader->config.fds, read->file);
	if (file_verify(file, -1, &reader->checks[read->file].changed_ns) == -ESTALE)
		return -ESTALE;
	if (list->engine->ops == &engine_direct && list->error == -EINVAL)
		return fail(EINVAL,
			    "engine=direct cannot run: the file system of %s refuses O_DIRECT",
			    file->path);
	if (list->method)
		return fail(list->error == -ESTALE ? EIO : -list->error,
			    "%s: cannot read sample %ld, %s: %s", file->path, read->sample,
			    read->name, strerror(-list->error));
	/* ESTALE is kept for a changed file; from NFS it is worth a retry with a new descriptor. */
	return fail(list->error == -ESTALE || list->error == -ENODATA ? EIO : -list->error,
		    "%s: cannot read sample %ld at offset %lu: %s", file->path, read->sample,
		    read->offset,
		    list->error == -ENODATA ? "the file ends early" : strerror(-list->error));
}

static int wait_once(struct reader *reader, struct read_list *list)
{
	int err;

	/* With no SIGBUS handler, looking first is the only defence against a truncated file. */
	if (list->engine->ops == &engine_mmap && !reader->plan.in_worker) {
		err = verify_files(reader, list);
		if (err < 0)
			return err;
	}
	list->engine->ops->wait(list->engine, list);
	fall_back_if_refused(reader, list);
	if (reader->plan.cold != RF_ENGINE_AUTO)
		adapt(reader, list);
	return list->error ? explain_failure(reader, list) : verify_files(reader, list);
}

static bool may_pass(const struct reader *reader, const struct read_list *list, int err)
{
	bool has_other_engine = list->engine != engine_for(reader, list);

	return err != -ESTALE &&
	       (has_other_engine || (err != -EACCES && err != -EPERM && err != -EINVAL));
}

int reader_wait(struct reader *reader, struct read_list *list)
{
	uint64_t delay = FIRST_RETRY_DELAY;
	int err;

	if (!list->reads.count)
		return 0;
	for (int retry = 0; (err = wait_once(reader, list)) < 0 && may_pass(reader, list, err);
	     retry++) {
		struct timespec pause = to_timespec(delay);

		if (retry == RETRIES)
			return fail(-err, "%s (tried %d times)", rf_last_error(), RETRIES + 1);
		while (nanosleep(&pause, &pause) < 0)
			;
		delay *= 3;
		reader_submit(reader, list);
	}
	return err;
}
