/* Which engine runs, and what happens when one cannot. */
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "base/cleanup.h"
#include "storage/storage.h"
#include "support/refuse.h"
#include "support/trainer.h"

/* A page stays for as long as any process maps it, such as a worker that is still exiting. */
static bool try_evicting(const char *path)
{
	scoped_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
	scoped_free unsigned char *resident = NULL;
	struct stat status;
	size_t size, pages;
	void *map;

	require(fd >= 0 && fstat(fd, &status) == 0);
	size = (size_t)status.st_size;
	pages = divide_up(size, (uint64_t)getpagesize());
	resident = malloc(pages);
	evict_from_page_cache(path);
	map = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);
	require(resident && map != MAP_FAILED && mincore(map, size, resident) == 0);
	munmap(map, size);
	while (pages && !(resident[pages - 1] & 1))
		pages--;
	return !pages;
}

static void need_a_disk(void)
{
	struct statfs filesystem;

	require(statfs(scratch(""), &filesystem) == 0);
	if (filesystem.f_type != EXT4_SUPER_MAGIC && filesystem.f_type != XFS_SUPER_MAGIC &&
	    filesystem.f_type != BTRFS_SUPER_MAGIC && filesystem.f_type != OVERLAYFS_SUPER_MAGIC)
		skip_because("the scratch folder isn't on a disk whose page cache can be emptied");
	if (filesystem.f_type == OVERLAYFS_SUPER_MAGIC && !try_evicting(write_text(".page", "x")))
		skip_because("the scratch folder is on an overlay that keeps its files in memory");
}

static void auto_follows_the_page_cache(void **state)
{
	struct records records = { .count = 20000, .least = 4000 };
	struct trainer *trainer;

	need_engine("uring");
	need_a_disk();
	write_records(&records, "a");
	trainer = trainer_open(&records, "batch_size=100 shuffle workers=1");
	assert_string_equal(trainer->stats->engine, "mmap");
	assert_contains(trainer->stats->engine_reason, "is in the page cache");
	rf_close(trainer->loader);

	await(try_evicting(records.path));
	trainer = trainer_open(&records, "batch_size=100 shuffle workers=1");
	assert_string_equal(trainer->stats->engine, "uring");
	await((trainer_run(trainer, 10), same_text(trainer->stats->engine, "mmap")));
	assert_contains(trainer->stats->engine_reason, "stopped reaching the disk");
	rf_close(trainer->loader);
}

static void auto_stops_mapping_when_the_cache_is_lost(void **state)
{
	struct records records = { .count = 20000, .least = 4000 };
	struct trainer *trainer;

	need_engine("uring");
	need_a_disk();
	write_records(&records, "a");
	trainer = trainer_open(&records, "batch_size=20 shuffle workers=1 prefetch=1");
	assert_string_equal(trainer->stats->engine, "mmap");
	evict_from_page_cache(records.path);
	for (int step = 0; same_text(trainer->stats->engine, "mmap"); step++) {
		assert_in_range(step, 0, 1000);
		trainer_run(trainer, 1);
	}
	assert_string_equal(trainer->stats->engine, "uring");
	rf_close(trainer->loader);
}

static void auto_bypasses_a_cache_that_is_too_small(void **state)
{
	struct rf_options options = options_from("workers=2 queue_depth=8 shuffle");
	struct records records = { .count = 1000, .least = 4000 };
	scoped(file_free) struct file file = { .copy_fd = -1 };
	const file_vec files = { &file, 1, 1 };
	struct read_plan plan;

	need_engine("direct");
	need_a_disk();
	write_records(&records, "a");
	require(close(file_open(&file, records.path)) == 0);
	await(try_evicting(records.path));
	assert_ok(read_plan_probe(&plan, &files, &options, records.count, MIB));
	assert_int_equal(plan.engine, RF_ENGINE_DIRECT);
	assert_contains(plan.reason, "won't stay in 1 MiB of page cache");
	assert_int_equal(plan.warming_quota, 0);
	assert_ok(read_plan_probe(&plan, &files, &options, records.count, GIB));
	assert_int_equal(plan.engine, RF_ENGINE_URING);
	assert_true(plan.warming_quota >= file.size / 2);
}

static void data_is_not_mapped_by_more_workers_than_memory_allows(void **state)
{
	const struct rf_options few = options_from("workers=2 queue_depth=8");
	const struct rf_options many = options_from("workers=64 queue_depth=8");
	scoped(file_free) struct file file;
	const file_vec files = { &file, 1, 1 };
	struct read_plan plan;

	require(truncate(write_text("a", ""), 8 * GIB) == 0);
	require(close(file_open(&file, scratch("a"))) == 0);
	assert_ok(read_plan_probe(&plan, &files, &few, 1000, 16 * GIB));
	assert_int_not_equal(plan.cold, RF_ENGINE_AUTO);
	assert_ok(read_plan_probe(&plan, &files, &many, 1000, 16 * GIB));
	assert_int_not_equal(plan.engine, RF_ENGINE_MMAP);
	assert_int_equal(plan.cold, RF_ENGINE_AUTO);
	assert_contains(plan.reason, "page tables");
}

static void without_io_uring_the_same_bytes_arrive(void **state)
{
	struct records records = { .count = 2000, .least = 10, .most = 9000 };

	need_a_disk();
	write_records(&records, "a");
	/* The scan of so small a file would bring it all back. */
	rf_close(trainer_open(&records, "workers=0")->loader);
	await(try_evicting(records.path));
	in_child {
		struct trainer *trainer;

		block_io_uring();
		trainer = trainer_open(&records, "batch_size=64 shuffle workers=2");
		assert_string_equal(trainer->stats->engine, "pread");
		assert_contains(trainer->stats->engine_reason, "io_uring is blocked");
		trainer_run(trainer, 70);
		rf_close(trainer->loader);
		assert_fails(trainer_try_open(&trainer, &records, "engine=uring"), EPERM,
			     "engine=uring cannot run: io_uring is blocked");
		assert_fails(trainer_try_open(&trainer, &records, "engine=direct workers=0"), EPERM,
			     "engine=direct cannot run");
	}
}

static void direct_is_an_error_where_the_file_system_lacks_it(void **state)
{
	need_engine("uring");
	in_child {
		struct records records = { .count = 10, .least = 10 };
		struct trainer *trainer;

		enter_mount_namespace();
		require(mount("none", scratch(""), "ramfs", 0, NULL) == 0);
		write_records(&records, "a");
		assert_fails(trainer_try_open(&trainer, &records, "engine=direct"), ENOTSUP,
			     "a.rec refuses O_DIRECT");
	}
}

#define SHARDS 16
#define SHARD_SIZE (64 * KIB)

static void read_every_shard(struct reader *reader)
{
	static uint8_t got[SHARDS][SHARD_SIZE];
	uint8_t expected[SHARD_SIZE];
	struct read_list list = { 0 };

	for (uint32_t i = 0; i < SHARDS; i++)
		assert_ok(read_list_add(&list, &(struct read){ .file = i, .to = got[i] },
					SHARD_SIZE));
	reader_submit(reader, &list);
	assert_ok(reader_wait(reader, &list));
	for (uint32_t i = 0; i < SHARDS; i++) {
		fill_sample(expected, SHARD_SIZE, i);
		assert_memory_equal(got[i], expected, SHARD_SIZE);
	}
	vec_free(&list.reads);
}

/* The probe tries every second shard. */
static void auto_falls_back_for_a_file_that_it_did_not_probe(void **state)
{
	need_engine("direct");
	need_a_disk();
	in_child {
		struct rf_options options = options_from("workers=0 queue_depth=8 shuffle");
		struct file shards[SHARDS];
		const file_vec files = { shards, SHARDS, SHARDS };
		struct progress progress = { 0 };
		struct read_plan plan;
		struct reader *reader;

		enter_mount_namespace();
		write_text("ram/covered", "");
		require(mount("none", scratch("ram"), "ramfs", 0, NULL) == 0);
		for (uint32_t i = 0; i < SHARDS; i++) {
			uint8_t content[SHARD_SIZE];

			fill_sample(content, SHARD_SIZE, i);
			assert_ok(file_open(&shards[i], write_file(i == 9 ? "ram/9" : text("%u", i),
								   content, SHARD_SIZE)));
		}
		assert_ok(read_plan_probe(&plan, &files, &options, SHARDS, KIB));
		assert_int_equal(plan.engine, RF_ENGINE_DIRECT);
		assert_ok(reader_open(&files, &plan, &progress, &reader));
		read_every_shard(reader);
		assert_int_equal(reader_engine(reader), RF_ENGINE_URING);

		/* As when other ranks' rings have used up the locked memory since the probe. */
		refuse_call(SYS_io_uring_setup, ENOMEM);
		assert_ok(reader_open(&files, &plan, &progress, &reader));
		read_every_shard(reader);
		assert_int_equal(reader_engine(reader), RF_ENGINE_PREAD);
	}
}

static void a_folder_is_read_when_its_ring_is_refused(void **state)
{
	need_engine("uring");
	write_text("photos/a.jpg", "pixels");
	in_child {
		struct rf_options options = options_from("workers=1 queue_depth=8");
		struct read read = { .to = (uint8_t[7]){ 0 } };
		struct read_list list = { 0 };
		struct progress progress = { 0 };
		struct file folder;
		const file_vec files = { &folder, 1, 1 };
		struct read_plan plan;
		struct reader *reader;

		assert_ok(file_open_or_folder(&folder, scratch("photos")));
		assert_ok(read_plan_probe(&plan, &files, &options, 1, GIB));
		assert_int_equal(plan.engine, RF_ENGINE_URING);
		assert_ok(storage_folder.queue(&list, &(struct extent){ 0, "a.jpg", 0, 6 }, read));
		refuse_call((long)*state, ENOMEM);
		assert_ok(reader_open(&files, &plan, &progress, &reader));
		reader_submit(reader, &list);
		assert_ok(reader_wait(reader, &list));
		assert_string_equal((char *)list.reads.at->to, "pixels");
		assert_int_equal(reader_engine(reader), RF_ENGINE_PREAD);
	}
}

TEST_MAIN(TEST(data_is_not_mapped_by_more_workers_than_memory_allows),
	  TEST(auto_falls_back_for_a_file_that_it_did_not_probe),
	  TEST_WITH(a_folder_is_read_when_its_ring_is_refused, "at once", SYS_io_uring_setup),
	  TEST_WITH(a_folder_is_read_when_its_ring_is_refused, "later", SYS_io_uring_enter),
	  TEST(auto_follows_the_page_cache), TEST(auto_stops_mapping_when_the_cache_is_lost),
	  TEST(auto_bypasses_a_cache_that_is_too_small),
	  TEST(without_io_uring_the_same_bytes_arrive),
	  TEST(direct_is_an_error_where_the_file_system_lacks_it))
