#include "io/probe.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "base/cleanup.h"
#include "base/options.h"
#include "base/os/host.h"
#include "base/text.h"
#include "io/engine.h"

#define PROBED_FILES 8
#define PROBED_PAGES 64

/* A device reads these at random about as fast as in order. */
#define LARGE_RECORD (64 * KIB)

/* Page tables may take one part in this many of the free memory. */
#define PAGE_TABLE_SHARE 32
#define MIN_PAGE_TABLES (16 * MIB)

struct read_plan read_plan_simple(void)
{
	return (struct read_plan){ .engine = RF_ENGINE_PREAD,
				   .alignment = CACHE_LINE,
				   .depth = 1,
				   .range_kept_for = MIB };
}

static size_t probe_stride(const file_vec *files)
{
	return divide_up(files->count, PROBED_FILES);
}

/* NFS and FUSE don't report their alignment, so find the least at which a read works. */
int find_direct_alignment(int fd)
{
	size_t page = (size_t)getpagesize();
	scoped_free char *block = aligned_alloc(page, 2 * page);

	for (size_t alignment = 512; block && alignment <= page; alignment *= 2)
		if (pread(fd, block + alignment, alignment, 0) >= 0)
			return (int)alignment;
	return negative_errno();
}

static int probe_direct(struct read_plan *plan, const file_vec *files)
{
	unsigned most = 512;

	for (size_t i = 0; i < files->count; i += probe_stride(files)) {
		const struct file *file = &files->at[i];
		scoped_fd int fd = -1;
		int alignment;

		/* These are always read through the page cache. */
		if (file_has_copy(file) || file->remote || !file->size)
			continue;
		fd = file_reopen(file, O_DIRECT);
		alignment = fd < 0 ? fd : find_direct_alignment(fd);
		if (alignment < 0)
			return fail(ENOTSUP, "the file system of %s refuses O_DIRECT (%s)",
				    file->path, strerror(-alignment));
		most = MAX(most, (unsigned)alignment);
	}
	plan->alignment = most;
	return 0;
}

/* Reads one byte for real: a seccomp profile may allow the setup and block the rest. */
static int probe_engine(enum rf_engine which, const file_vec *files, unsigned depth)
{
	struct progress progress = { 0 };
	struct engine_config config = { files, .progress = &progress, .depth = depth,
					.one_thread = true };
	struct read read = { .to = (uint8_t[1]){ 0 }, .length = 1 };
	struct read_list list = { .reads = { &read, 1, 1 } };
	struct engine *engine = NULL;
	int err = fd_cache_open(files, false, true, &config.fds);

	while (read.file + 1 < files->count && !files->at[read.file].size)
		read.file++;
	if (err == 0)
		err = engine_open(which, &config, &engine);
	if (err == 0) {
		engine->ops->submit(engine, &list);
		engine->ops->wait(engine, &list);
		if (list.error && list.error != -ENODATA && list.error != -EISDIR)
			err = fail(-list.error, "%s cannot read %s: %s", engine->ops->name,
				   files->at[read.file].path, strerror(-list.error));
	}
	engine_close(engine);
	fd_cache_close(config.fds);
	return err;
}

struct residency {
	uint64_t cached_bytes, bytes;
};

/* Touches nothing, so it is safe without a SIGBUS handler. */
static int probe_mapping(const struct file *file, struct residency *residency)
{
	uint64_t page = (uint64_t)getpagesize();
	uint64_t size = file_stored_size(file);
	uint64_t beyond = align_up(size, page) + GIB;
	scoped_fd int fd = file_reopen(file, 0);
	unsigned char resident = 0;
	unsigned cached = 0;
	char *map;

	if (fd < 0)
		return fail(-fd, "%s: %s", file->path, strerror(-fd));
	map = mmap(NULL, beyond + page, PROT_READ, MAP_SHARED, fd, 0);
	if (map == MAP_FAILED)
		return fail_errno("%s cannot be mapped", file->path);
	/* To one who cannot write a file, every page is called resident, even past the end. */
	if (mincore(map + beyond, page, &resident) == 0 && !(resident & 1))
		for (uint64_t i = 0; i < PROBED_PAGES; i++)
			if (mincore(map + align_down(size / PROBED_PAGES * i, page), page,
				    &resident) == 0)
				cached += resident & 1;
	munmap(map, beyond + page);
	residency->bytes += size;
	residency->cached_bytes += cached == PROBED_PAGES ? size : size / PROBED_PAGES * cached;
	return 0;
}

static int probe_mappings(const file_vec *files, struct residency *residency)
{
	for (size_t i = 0; i < files->count; i += probe_stride(files)) {
		int err = files->at[i].size ? probe_mapping(&files->at[i], residency) : 0;

		if (err < 0)
			return err;
	}
	return 0;
}

static int probe_named(struct read_plan *plan, const file_vec *files)
{
	struct residency residency = { 0 };
	int err;

	if (plan->engine == RF_ENGINE_MMAP)
		return probe_mappings(files, &residency);
	if (plan->engine == RF_ENGINE_PREAD)
		return 0;
	err = probe_engine(RF_ENGINE_URING, files, plan->depth);
	return err == 0 && plan->engine == RF_ENGINE_DIRECT ? probe_direct(plan, files) : err;
}

/* Every worker of every rank comes to have its own page tables for all of the data. */
static bool can_afford_mapping(uint64_t bytes, int64_t workers, uint64_t room)
{
	uint64_t tables = bytes / (uint64_t)getpagesize() * sizeof(uint64_t);

	return tables * (uint64_t)workers * host_local_ranks() <=
	       MAX(room / PAGE_TABLE_SHARE, MIN_PAGE_TABLES);
}

static void choose(struct read_plan *plan, const file_vec *files, uint64_t bytes,
		   uint64_t cache_room, bool is_affordable)
{
	/* FUSE reads aren't counted as I/O, so the reader couldn't tell when to stop mapping. */
	bool may_map = plan->in_worker && files->count <= MAX_MAPPED && is_affordable;
	bool has_uring = probe_engine(RF_ENGINE_URING, files, plan->depth) == 0;
	struct residency residency = { 0 };
	char why_no_uring[160] = "";

	if (!has_uring)
		text_append(why_no_uring, sizeof(why_no_uring), "; %s", rf_last_error());
	vec_each (file, files) {
		may_map &= !file->on_fuse && !file->is_folder && !file->remote;
		cache_room = file->remote ? UINT64_MAX : cache_room;
	}
	may_map = may_map && probe_mappings(files, &residency) == 0;
	plan->engine = has_uring ? RF_ENGINE_URING : RF_ENGINE_PREAD;
	plan->cold = may_map ? plan->engine : RF_ENGINE_AUTO;

	if (may_map && residency.cached_bytes >= residency.bytes - residency.bytes / PROBED_PAGES) {
		plan->engine = RF_ENGINE_MMAP;
		strcpy(plan->reason, "the data is in the page cache, where copying is fastest");
	} else if (has_uring && bytes / 2 > cache_room && probe_direct(plan, files) == 0) {
		plan->engine = RF_ENGINE_DIRECT;
		plan->cold = RF_ENGINE_AUTO;
		text_append(plan->reason, sizeof(plan->reason),
			    "%s of data won't stay in %s of page cache", size_phrase(bytes).text,
			    size_phrase(cache_room).text);
	} else {
		text_append(plan->reason, sizeof(plan->reason), "%s",
			    may_map	     ? "the data isn't known to be in the page cache"
			    : !is_affordable ? "mapping the data would take too many page tables"
					     : "the data is read through the page cache, unmapped");
	}
	text_append(plan->reason, sizeof(plan->reason), "%s", why_no_uring);
}

static bool reads_in_runs(const struct rf_options *options)
{
	return options->shuffle_block != RF_NONE ||
	       named_options(options)->shuffle_mode == SHUFFLE_CHUNKED;
}

/* Whether this machine is about to read all of the data, in an order with no locality. */
static bool reads_everything(const file_vec *files, const struct rf_options *options)
{
	vec_each (file, files)
		if (file->is_partly_wanted && file->size)
			return false;
	return options_shuffle(options) && !reads_in_runs(options) && !options->state &&
	       !options->indices && !options->indices_array &&
	       options->world_size <= host_local_ranks();
}

int read_plan_probe(struct read_plan *plan, const file_vec *files, const struct rf_options *options,
		    uint64_t samples, uint64_t cache_room)
{
	int err;

	*plan = read_plan_simple();
	plan->engine = options->engine;
	plan->depth = (unsigned)options->queue_depth;
	plan->random = options_shuffle(options);
	if (options->shuffle_block != RF_NONE)
		plan->window_bytes = WINDOW_BLOCKS *
				     (MIN((uint64_t)options->shuffle_block, GIB) + MIB);
	plan->in_worker = options->workers != 0;
	plan->may_fall_back = options->engine == RF_ENGINE_AUTO;
	if (options->engine == RF_ENGINE_AUTO) {
		uint64_t bytes = files_stored_size(files);

		/* Blocks are read whole into the page cache, however little of the data fits. */
		choose(plan, files, bytes, reads_in_runs(options) ? UINT64_MAX : cache_room,
		       can_afford_mapping(bytes, options->workers, cache_room));
		/* Workers don't share the steps quite evenly, so each may do half as much again. */
		if (plan->cold != RF_ENGINE_AUTO && reads_everything(files, options) &&
		    bytes < cache_room / 2 && bytes / samples < LARGE_RECORD)
			plan->warming_quota = bytes / (uint64_t)MAX(options->workers, 1) / 2 * 3;
		return 0;
	}
	strcpy(plan->reason, "chosen by the engine option");
	err = probe_named(plan, files);
	return err < 0 ? fail_within(err, "engine=%s cannot run",
				     engine_ops_for(plan->engine)->name)
		       : 0;
}
