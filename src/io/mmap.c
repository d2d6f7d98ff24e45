/* Copies from a mapping: no system call for a cached record, one fault at a time for the rest. */
#include <setjmp.h>
#include <sys/mman.h>

#include "base/cleanup.h"
#include "io/engine.h"
#include "io/gather.h"

/* A smaller batch is better left in the cache, for whoever reads it next. */
#define SMALLEST_GATHER (512 * KIB)

/* Of a later record. The processor follows a longer one by itself. */
#define FETCHED_AHEAD KIB

struct mapper {
	struct engine engine;
	size_t mapped;
	size_t hand;
	const uint8_t *maps[];
};

struct guard {
	sigjmp_buf recovery;
	const struct mapper *mapper;
	struct read_list *list;
};

static _Thread_local struct guard *volatile active_guard;

void engine_mmap_recover(const siginfo_t *info)
{
	struct guard *guard = active_guard;

	if (!guard || info->si_code <= 0)
		return;
	vec_each (read, &guard->list->reads) {
		const uint8_t *map = guard->mapper->maps[read->file];

		if (map && (uintptr_t)info->si_addr - (uintptr_t)map - read->offset + CACHE_LINE <
				   read->length + 2 * CACHE_LINE) {
			guard->list->failed = (size_t)(read - guard->list->reads.at);
			siglongjmp(guard->recovery, 1);
		}
	}
}

static int mmap_open(const struct engine_config *config, struct engine **engine)
{
	struct mapper *mapper = calloc(1, sizeof(*mapper) + config->files->count * sizeof(void *));

	if (!mapper)
		return fail_no_memory();
	mapper->engine = (struct engine){ &engine_mmap, *config };
	*engine = &mapper->engine;
	return 0;
}

static void unmap(struct mapper *mapper, size_t file)
{
	if (!mapper->maps[file])
		return;
	munmap((void *)take(mapper->maps[file]),
	       file_stored_size(&mapper->engine.config.files->at[file]));
	mapper->mapped--;
}

static int map(struct mapper *mapper, uint32_t which)
{
	const struct engine_config *config = &mapper->engine.config;
	const struct file *file = &config->files->at[which];
	scoped_fd int fd = file_reopen(file, 0);
	void *map;

	if (fd < 0)
		return fd;
	while (mapper->mapped >= MAX_MAPPED)
		unmap(mapper, mapper->hand++ % config->files->count);
	map = mmap(NULL, file_stored_size(file), PROT_READ, MAP_SHARED, fd, 0);
	if (map == MAP_FAILED)
		return negative_errno();
	if (config->random)
		madvise(map, file_stored_size(file), MADV_RANDOM);
	mapper->maps[which] = map;
	mapper->mapped++;
	return 0;
}

/* A file that isn't mapped yet has no address, so any will do. */
static const uint8_t *source_to_prefetch(const struct mapper *mapper, const struct read_list *list,
					 size_t which)
{
	const struct read *read = &list->reads.at[MIN(which, list->reads.count - 1)];

	return mapper->maps[read->file] ? mapper->maps[read->file] + read->offset : read->to;
}

static bool is_worth_gathering(const struct mapper *mapper, const struct read_list *list)
{
	uint64_t bytes = 0;

	for (size_t i = 0; i < list->reads.count && bytes < SMALLEST_GATHER; i++)
		bytes += (uint64_t)list->reads.at[i].length *
			 (list->reads.at[i].widens ? list->widening.widener->growth : 1);
	/* An unfinished copy mustn't lose its mapping to make room for another. */
	return bytes >= SMALLEST_GATHER && mapper->engine.config.files->count <= MAX_MAPPED;
}

/* A slot has left this core's cache since it was last filled, so the later rows are fetched too. */
static inline void copy_small(uint8_t *to, const uint8_t *from, size_t length, const uint8_t *next)
{
	for (size_t at = 0; at < MIN(length, FETCHED_AHEAD); at += CACHE_LINE) {
		__builtin_prefetch(next + at, 0, 2);
		__builtin_prefetch(to + 2 * length + at, 1);
	}
	memcpy(to, from, length);
}

static int copy_all(struct mapper *mapper, struct read_list *list)
{
	bool gathers = is_worth_gathering(mapper, list);
	const struct read *reads = list->reads.at;
	size_t count = list->reads.count;
	const struct widener *widener = list->widening.widener;
	bool streams = gathers && widener && widener_can_stream();
	struct gather gather = { 0 };
	int err = 0;

	for (size_t i = 0; i < count; i++) {
		const struct read *read = &reads[i];
		/* Whole cache lines need no ordinary store, which would fetch them first. */
		bool rounds = read->padded && !read->widens;
		uint64_t lead = rounds ? read->offset % CACHE_LINE : 0;
		uint64_t length = rounds ? align_up(lead + read->length, CACHE_LINE) : read->length;
		uint8_t *to = read->to - lead;
		const uint8_t *next = source_to_prefetch(mapper, list, i + GATHER_LANES);
		const uint8_t *from;

		progress_at(mapper->engine.config.progress, read->sample, read->file);
		if (!mapper->maps[read->file] && (err = map(mapper, read->file)) < 0) {
			list->failed = i;
			break;
		}
		from = mapper->maps[read->file] + read->offset - lead;
		if (widener && read->widens) {
			uint8_t *widened = list->widening.to +
					   (to - list->widening.from) * widener->growth;

			if (streams)
				widener->streaming(widened, from, length,
						   source_to_prefetch(mapper, list, i + 1));
			else
				widener->plain(widened, from, length);
		} else if (gathers) {
			gather_add(&gather, to, from, length, next);
		} else if (length == 1) {
			*to = *from; /* a label, as a rule */
		} else {
			copy_small(to, from, length, next);
		}
	}
	gather_finish(&gather);
	list->widening.is_done = widener && err == 0;
	return err;
}

/* There is nothing to start early: the copy is the work. */
static void mmap_submit(struct engine *engine, struct read_list *list)
{
}

static void mmap_wait(struct engine *engine, struct read_list *list)
{
	struct guard guard;

	guard.mapper = (struct mapper *)engine;
	guard.list = list;
	if (sigsetjmp(guard.recovery, 0) == 0) {
		active_guard = &guard;
		list->error = copy_all((struct mapper *)engine, list);
	} else {
		list->error = -EIO;
	}
	active_guard = NULL;
}

static void mmap_close(struct engine *engine)
{
	for (size_t file = 0; file < engine->config.files->count; file++)
		unmap((struct mapper *)engine, file);
	free(engine);
}

const struct engine_ops engine_mmap = { "mmap", mmap_open, mmap_submit, mmap_wait, mmap_close };
