/* One suite, run on every engine. */
#include <sys/resource.h>

#include "base/cleanup.h"
#include "io/reader.h"
#include "order/permutation.h"
#include "support/flaky_mount.h"
#include "support/trainer.h"
#include "worker/crash.h"

#define UNTOUCHED 0xee

struct rig {
	file_vec files;
	struct read_plan plan;
	struct progress progress;
	struct reader *reader;
};

static void add_file(struct rig *rig, const char *path)
{
	struct file file;
	scoped_fd int fd = file_open(&file, path);

	assert_ok(fd);
	assert_ok(vec_push(&rig->files, file));
}

static const uint8_t *make_content(size_t size, uint64_t seed)
{
	uint8_t *content = keep_until_test_ends(malloc(size));

	fill_sample(content, size, seed);
	return content;
}

static const uint8_t *add_new_file(struct rig *rig, size_t size)
{
	const uint8_t *content = make_content(size, rig->files.count);

	add_file(rig, write_file(text("%zu", rig->files.count), content, size));
	return content;
}

static void start(struct rig *rig, const char *engine, int depth)
{
	struct rf_options options =
		options_from(text("engine=%s queue_depth=%d workers=1 shuffle", engine, depth));

	assert_ok(read_plan_probe(&rig->plan, &rig->files, &options, 1, 64 * GIB));
	assert_ok(reader_open(&rig->files, &rig->plan, &rig->progress, &rig->reader));
}

static void stop(struct rig *rig)
{
	reader_close(rig->reader);
	vec_each (file, &rig->files)
		file_free(file);
	vec_free(&rig->files);
}

static uint8_t **destination(const struct read_list *list)
{
	return (uint8_t **)(list + 1);
}

static struct read_list *make_list(size_t size)
{
	struct read_list *list = keep_until_test_ends(calloc(1, sizeof(*list) + sizeof(void *)));

	(*destination(list)) =
		keep_until_test_ends(aligned_alloc(64 * KIB, align_up(size, 64 * KIB)));
	memset((*destination(list)), UNTOUCHED, size);
	return list;
}

static void add(struct read_list *list, uint32_t file, uint64_t offset, uint64_t at,
		uint64_t length)
{
	assert_ok(read_list_add(list,
				&(struct read){ .file = file,
						.offset = offset,
						.to = *destination(list) + at,
						.sample = 7 },
				length));
}

static int finish(struct rig *rig, struct read_list *list)
{
	int err = reader_wait(rig->reader, list);

	vec_free(&list->reads);
	return err;
}

static int read_all(struct rig *rig, struct read_list *list)
{
	reader_submit(rig->reader, list);
	return finish(rig, list);
}

static void scattered_reads_land_exactly_and_nowhere_else(void **state)
{
	enum {
		SIZE = 3 * MIB + 77,
		LISTS = 3,
		READS = 300,
		ROOM = 9001
	};
	struct read_list *lists[LISTS];
	uint8_t *expected[LISTS];
	struct rig rig = { 0 };
	const uint8_t *content;

	need_engine(*state);
	content = add_new_file(&rig, SIZE);
	evict_from_page_cache(rig.files.at[0].path);
	start(&rig, *state, 8);
	for (size_t i = 0; i < LISTS; i++) {
		lists[i] = make_list((size_t)READS * ROOM);
		expected[i] = (*destination(make_list((size_t)READS * ROOM)));
		for (size_t read = 0; read < READS; read++) {
			uint64_t length = key_derive(i, read) % ROOM;
			uint64_t offset = read ? key_derive(read, i) % (SIZE - length)
					       : SIZE - length;

			add(lists[i], 0, offset, read * ROOM, length);
			memcpy(expected[i] + read * ROOM, content + offset, length);
		}
		reader_submit(rig.reader, lists[i]);
	}
	for (size_t i = LISTS; i-- > 0;) {
		assert_ok(finish(&rig, lists[i]));
		assert_true(memcmp((*destination(lists[i])), expected[i], (size_t)READS * ROOM) ==
			    0);
	}
	stop(&rig);
}

static void padded_reads_stay_within_their_padding(void **state)
{
	struct rig rig = { 0 };
	struct read_list *list = make_list(2 * MIB);
	const uint8_t *content;
	uint64_t at;

	need_engine(*state);
	content = add_new_file(&rig, MIB + 1001);
	start(&rig, *state, 8);
	at = 8 * KIB + 1001 % rig.plan.alignment;
	assert_ok(read_list_add(
		list,
		&(struct read){ .offset = 1001, .to = *destination(list) + at, .padded = true },
		MIB));
	assert_ok(read_all(&rig, list));
	assert_true(memcmp((*destination(list)) + at, content + 1001, MIB) == 0);
	assert_int_equal((*destination(list))[8 * KIB - 1], UNTOUCHED);
	assert_int_equal((*destination(list))[align_up(at + MIB, rig.plan.alignment)], UNTOUCHED);
	stop(&rig);
}

static void neighbours_merge_and_long_reads_split(void **state)
{
	struct read_list *list = make_list(4 * MIB);

	for (uint64_t i = 0; i < 64; i++)
		add(list, 0, 500 + i * 100, i * 100, 100);
	assert_int_equal(list->reads.count, 1);
	assert_int_equal(list->reads.at[0].length, 6400);
	add(list, 1, 6900, 6400, 100);
	add(list, 1, 7000, 6501, 100);
	assert_int_equal(list->reads.count, 3);
	add(list, 2, 0, 0, 4 * READ_PIECE + 1);
	assert_int_equal(list->reads.count, 8);
	vec_free(&list->reads);
}

static void offsets_past_4_gib_are_whole(void **state)
{
	const uint8_t *content = make_content(10000, 1);
	const char *path = write_text("sparse", "");
	struct read_list *list = make_list(20000);
	struct rig rig = { 0 };

	need_engine(*state);
	overwrite(path, 4 * GIB - 5000, content, 10000);
	overwrite(path, 9 * GIB + 3, content, 10000);
	add_file(&rig, path);
	start(&rig, *state, 8);
	add(list, 0, 4 * GIB - 5000, 0, 10000);
	add(list, 0, 9 * GIB + 3, 10000, 10000);
	assert_ok(read_all(&rig, list));
	assert_memory_equal((*destination(list)), content, 10000);
	assert_memory_equal((*destination(list)) + 10000, content, 10000);
	stop(&rig);
}

static void files_may_outnumber_descriptors(void **state)
{
	need_engine(*state);
	in_child {
		enum {
			FILES = 200
		};
		struct read_list *list = make_list((size_t)FILES * 100);
		const uint8_t *contents[FILES];
		struct rig rig = { 0 };

		require(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 32, 32 }) == 0);
		for (uint32_t i = 0; i < FILES; i++) {
			contents[i] = add_new_file(&rig, 200);
			add(list, i, 50, (uint64_t)i * 100, 100);
		}
		start(&rig, *state, 128);
		assert_ok(read_all(&rig, list));
		for (size_t i = 0; i < FILES; i++)
			assert_memory_equal((*destination(list)) + i * 100, contents[i] + 50, 100);
	}
}

static void a_truncated_file_is_an_error_not_zeroes(void **state)
{
	/* A mapping raises SIGBUS for the first, but reads zeroes for the second. */
	static const off_t new_sizes[] = { 5000, MIB - 10 };

	need_engine(*state);
	for (size_t i = 0; i < ARRAY_SIZE(new_sizes); i++) {
		in_child {
			struct read_list *list = make_list(MIB);
			struct rig rig = { 0 };

			crash_handlers_install(&rig.progress);
			add_new_file(&rig, MIB);
			start(&rig, *state, 8);
			add(list, 0, 0, 0, MIB);
			assert_ok(read_all(&rig, list));
			require(truncate(rig.files.at[0].path, new_sizes[i]) == 0);
			add(list, 0, 0, 0, MIB);
			assert_fails(
				read_all(&rig, list), ESTALE,
				text("/0 was truncated from 1048576 to %ld bytes", new_sizes[i]));
		}
	}
}

static void short_reads_are_resubmitted(void **state)
{
	need_engine(*state);
	in_child {
		const uint8_t *content = make_content(100000, 1);
		struct flaky_mount *mount = flaky_mount_start(write_file("data", content, 100000));
		struct read_list *list = make_list(90000);
		struct rig rig = { 0 };

		mount->longest_read = 1536;
		add_file(&rig, mount->path);
		start(&rig, *state, 8);
		add(list, 0, 333, 0, 90000);
		assert_ok(read_all(&rig, list));
		assert_memory_equal((*destination(list)), content + 333, 90000);
		assert_true(mount->reads > 90000 / 1536);
		stop(&rig);
		flaky_mount_stop(mount);
	}
}

#define ON_READING_ENGINES(test) \
	TEST_WITH(test, "uring", "uring"), TEST_WITH(test, "direct", "direct"), \
		TEST_WITH(test, "pread", "pread")
#define ON_EVERY_ENGINE(test) ON_READING_ENGINES(test), TEST_WITH(test, "mmap", "mmap")

TEST_MAIN(ON_EVERY_ENGINE(scattered_reads_land_exactly_and_nowhere_else),
	  ON_EVERY_ENGINE(padded_reads_stay_within_their_padding),
	  ON_EVERY_ENGINE(offsets_past_4_gib_are_whole),
	  ON_EVERY_ENGINE(files_may_outnumber_descriptors),
	  ON_EVERY_ENGINE(a_truncated_file_is_an_error_not_zeroes),
	  ON_READING_ENGINES(short_reads_are_resubmitted),
	  TEST(neighbours_merge_and_long_reads_split))
