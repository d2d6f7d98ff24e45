/* The index cache, index files, and unpacked copies. */
#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <zlib.h>
#include <zstd.h>

#include "base/cleanup.h"
#include "base/crc32c.h"
#include "cache/lock.h"
#include "cache/validators.h"
#include "io/listing.h"
#include "support/samples.h"

static char log_text[16 * KIB];

static void keep_log(void *context, enum rf_log_level level, const char *message)
{
	text_append(log_text, sizeof(log_text), "%s\n", message);
}

/* Reads every line, and gives them end to end. */
static const char *spell(const char *source, const char *settings)
{
	struct rf_options options = options_from(settings);
	struct rf_dataset *dataset;
	const char *spelt = "";

	options.log = keep_log;
	log_text[0] = '\0';
	assert_ok(rf_dataset_open(source, &options, &dataset));
	for (uint64_t i = 0; i < rf_dataset_sample_count(dataset); i++)
		spelt = text("%s%s ", spelt, (const char *)read_value(dataset, i, "text").data);
	rf_dataset_close(dataset);
	return spelt;
}

#define assert_scanned(what) assert_contains(log_text, "scanned " what)
#define assert_not_scanned() assert_null(strstr(log_text, "scanned"))

static size_t count_matches(const char *pattern, const char **first)
{
	string_vec matches = { 0 };
	size_t count;

	assert_ok(glob_list(scratch(pattern), &matches));
	count = matches.count;
	if (count && first)
		*first = text("%s", matches.at[0]);
	strings_free(&matches);
	return count;
}

static const char *cached(const char *extension)
{
	const char *path = NULL;

	require(count_matches(text("cache/ringfeed/*.%s", extension), &path) == 1);
	return path;
}

static void only_what_changed_is_scanned_again(void **state)
{
	struct stat before;

	write_text("d/1.txt", "a\nb\n");
	write_text("d/2.txt", "cc\nd\n");
	assert_string_equal(spell(scratch("d"), ""), "a b cc d ");
	assert_scanned("2 of 2");
	assert_string_equal(spell(scratch("d"), "batch_size=7 shuffle=true"), "a b cc d ");
	assert_not_scanned();

	/* The size and time are as they were, which is how cp -p and rsync can leave a file. */
	require(stat(scratch("d/2.txt"), &before) == 0);
	overwrite(scratch("d/2.txt"), 0, "c\ndd\n", 5);
	require(utimensat(AT_FDCWD, scratch("d/2.txt"),
			  (struct timespec[]){ before.st_atim, before.st_mtim }, 0) == 0);
	assert_string_equal(spell(scratch("d"), ""), "a b c dd ");
	assert_scanned("1 of 2");
	assert_int_equal(count_matches("d/*", NULL) + count_matches("d/.[!.]*", NULL), 2);
}

static void a_sidecar_that_appears_or_changes_is_noticed(void **state)
{
	struct records records = { .count = 3, .least = 4, .without_index = true };

	write_records(&records, "a");
	assert_ok(try_reading(records.path, ""));
	write_text("a.idx", "0\t0\n");
	assert_fails(try_reading(records.path, ""), EBADMSG, "disagrees with its index");
}

static void any_damage_to_a_cache_file_is_mended(void **state)
{
	const char *path = write_gzip("a.txt.gz", "one\ntwo\n", 8);
	size_t size;

	spell(path, "");
	read_file(cached(*state), &size);
	for (size_t at = 0; at < size; at += 7) {
		char flipped = (char)(read_file(cached(*state), &size)[at] ^ 0x10);

		overwrite(cached(*state), at, &flipped, 1);
		assert_string_equal(spell(path, ""), "one two ");
		assert_scanned("1 of 1");
	}
	for (size_t length = 0; length < size; length += 31) {
		require(truncate(cached(*state), (off_t)length) == 0);
		assert_string_equal(spell(path, ""), "one two ");
	}
	require(unlink(cached(*state)) == 0);
	assert_string_equal(spell(path, ""), "one two ");
}

static void each_compression_is_unpacked_once(void **state)
{
	uint8_t packed[128];
	uLongf size = sizeof(packed);
	const char *paths[3];
	struct stat first, second;

	paths[0] = write_gzip("a.txt.gz", "one\ntwo", 7);
	require(compress(packed, &size, (const uint8_t *)"one\ntwo", 7) == Z_OK);
	paths[1] = write_file("b.txt", packed, size);
	size = ZSTD_compress(packed, sizeof(packed), "one\n", 4, 3);
	size += ZSTD_compress(packed + size, sizeof(packed) - size, "two", 3, 3);
	paths[2] = write_file("c.TXT.ZST", packed, size);
	for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
		assert_string_equal(spell(paths[i], ""), "one two ");
		require(stat(cached("data"), &first) == 0);
		assert_string_equal(spell(paths[i], "format=lines"), "one two ");
		require(stat(cached("data"), &second) == 0 && unlink(cached("data")) == 0);
		assert_int_equal(first.st_ino, second.st_ino);
	}
	assert_fails(try_reading(write_file("cut.txt", packed, size - 1), ""), EBADMSG,
		     "truncated: the zstd data stops");
	assert_fails(try_reading(write_text("d.tar.xz", "\3757zXZ"), ""), ENOTSUP,
		     "packed with xz");
}

static void a_bomb_is_refused(void **state)
{
	void *zeroes = keep_until_test_ends(calloc(16, MIB));
	FILE *stream = create_file("bomb.zst");
	uint8_t packed[4 * KIB];
	size_t size = ZSTD_compress(packed, sizeof(packed), zeroes, 16 * MIB, 1);

	for (int i = 0; i < 4096; i++)
		fwrite(packed, 1, size, stream);
	fclose(stream);
	assert_fails(try_reading(scratch("bomb.zst"), ""), EFBIG, "past the limit of 256 to 1");
	assert_int_equal(count_matches("cache/ringfeed/*", NULL), 0);
}

static void eight_ranks_scan_once(void **state)
{
	struct records records = { .count = 200000, .least = 4, .without_index = true };
	int start[2], scans[2];
	pid_t ranks[8];
	char bytes[9];

	write_records(&records, "a");
	require(pipe(start) == 0 && pipe(scans) == 0);
	for (size_t i = 0; i < ARRAY_SIZE(ranks); i++) {
		struct trainer *trainer;

		ranks[i] = child_fork();
		if (ranks[i])
			continue;
		close(start[1]);
		require(read(start[0], bytes, 1) == 0);
		trainer = trainer_open(&records, "workers=1 shuffle=true batch_size=64");
		trainer_run(trainer, 3);
		require(write(scans[1], "x", strstr(trainer->log, "scanned") != NULL) >= 0);
		rf_close(trainer->loader);
		_exit(0);
	}
	close(start[1]);
	close(scans[1]);
	for (size_t i = 0; i < ARRAY_SIZE(ranks); i++)
		child_join(ranks[i]);
	assert_int_equal(read(scans[0], bytes, sizeof(bytes)), 1);
	assert_int_equal(count_matches("cache/ringfeed/*", NULL), 1);
	close(start[0]);
	close(scans[0]);
}

static void a_stuck_builder_holds_nobody_up(void **state)
{
	const char *path = write_text("a.txt", "a\n");
	struct file_version version = file_version_at(path, false);
	struct rf_options options = options_from("");
	scoped(bytes_free) byte_vec key = { 0 };
	struct cache_lock lock;
	struct cache cache;
	uint64_t began = now_ns();

	assert_ok(bytes_append(&key, path, strlen(path) + 1));
	assert_ok(bytes_append(&key, &version, sizeof(version)));
	cache_init(&cache, &options);
	cache_lock_take(&lock, &cache, &key, 0, NULL, NULL);
	assert_string_equal(spell(path, "stall_timeout=0.1"), "a ");
	/* The least patience, which shows that this was the lock to wait for. */
	assert_true(now_ns() - began >= 2 * SECOND);
	cache_lock_release(&lock);
}

static void the_index_is_mapped_and_small(void **state)
{
	struct records records = { .count = 50000, .least = 4, .without_index = true };
	struct trainer *trainer;
	char folder[PATH_MAX];
	size_t size;

	write_records(&records, "a");
	trainer = trainer_open(&records, "workers=1");
	trainer_run(trainer, 1);
	/* /var/tmp or TMPDIR may be a symlink, which the kernel's name for the file isn't. */
	require(realpath(scratch("cache/ringfeed"), folder));
	assert_contains(proc_text(trainer_workers(trainer).at[0], "maps"), text("%s/", folder));
	rf_close(trainer->loader);
	read_file(cached("index"), &size);
	assert_true(size < 8 * records.count + KIB);
}

static void an_index_file_moves_with_its_data(void **state)
{
	const char *settings = text("index=%s cache_dir=/dev/null", scratch("x.index"));

	write_text("old/1.txt", "a\nb\n");
	write_text("old/2.txt", "c\n");
	assert_int_equal(ringfeed("index old -o x.index").status, 0);
	assert_contains(ringfeed("index old -o x.index").err, "already exists");
	write_text("new/1.txt", "a\nb\n");
	write_text("new/2.txt", "c\n");
	assert_string_equal(spell(scratch("new"), settings), "a b c ");
	assert_not_scanned();
	assert_string_equal(spell(scratch("new/2.txt"), settings), "c ");

	assert_fails(try_reading(scratch("new"), text("%s format=csv", settings)), EINVAL,
		     "it wasn't made with format=csv");
	assert_fails(try_reading(write_text("3.txt", "c\n"), settings), ESTALE,
		     "doesn't cover this file");
	assert_fails(try_reading(write_text("1.txt", "ab\n\n"), settings), ESTALE,
		     "was made from other content");
	overwrite(scratch("x.index"), 100, "?", 1);
	assert_fails(try_reading(scratch("new"), settings), EBADMSG, "x.index: it is damaged");
	overwrite(scratch("x.index"), 8, "\x63", 1);
	assert_fails(try_reading(scratch("new"), settings), ENOTSUP,
		     "version 99 of the index format");
}

/* Changes one byte of x.index, at `offset` from `marker`, and mends the checksum. */
static const char *forge_index(const char *marker, long offset, uint8_t byte)
{
	size_t size;
	char *index = (char *)read_file(scratch("x.index"), &size);
	char *found = memmem(index, size, marker, strlen(marker));

	require(found);
	found[offset] = (char)byte;
	memcpy(index + 12, &(uint32_t){ crc32c(0, index + 16, size - 16) }, 4);
	return text("index=%s", write_file("forged.index", index, size));
}

static void an_index_with_a_good_checksum_is_still_checked(void **state)
{
	const char *path = write_text("a.csv", "first,second\n1,2\n");
	struct records records = { .count = 3, .least = 40, .without_index = true };

	assert_int_equal(ringfeed("index a.csv -o x.index").status, 0);
	/* A field's type, rule, flags, rank and name's length come before its name. */
	assert_ok(try_reading(path, forge_index("first", -5, RF_TEXT)));
	assert_fails(try_reading(path, forge_index("first", -3, 0)), EBADMSG, "its index: it is");
	/* The notes begin with the delimiter, the quote and a bool. */
	assert_fails(try_reading(path, forge_index(",\"", 2, 7)), EBADMSG, "its index: it is");

	write_records(&records, "a");
	assert_int_equal(ringfeed("index a.rec -o x.index --force").status, 0);
	/* The entry ends with its variant and 8 bytes of flags, and the path's size follows. */
	assert_fails(try_reading(records.path, forge_index(records.path, -20, 3)), EBADMSG,
		     "its index: it is");
	assert_fails(try_reading(records.path, forge_index(records.path, -16, 2)), EBADMSG,
		     "its index: it is");
}

static void check_numbered_shards(int count, const char *settings)
{
	struct rf_options options = options_from(text("batch_size=500 shuffle=true %s", settings));
	struct rf_loader *loader;
	struct rf_batch *batch;
	int result, seen = 0;

	require(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 256, 256 }) == 0);
	assert_ok(rf_open(scratch("d"), &options, &loader));
	for (; (result = rf_next(loader, &batch)) > 0; rf_batch_release(batch)) {
		const int64_t *indices = rf_batch_field(batch, "__index__")->data;

		for (size_t row = 0; row < rf_batch_size(batch); row++, seen++)
			assert_memory_equal(
				rf_field_sample(rf_batch_field(batch, "text"), row, NULL),
				text("%05ld", indices[row]), 5);
	}
	assert_ok(result);
	assert_int_equal(seen, count);
	rf_close(loader);
}

static void ten_thousand_shards_need_few_descriptors(void **state)
{
	for (int i = 0; i < 10000; i++)
		write_text(text("d/%05d.txt", i), text("%05d", i));
	for (int pass = 0; pass < 2; pass++)
		in_child {
			check_numbered_shards(10000, "");
		}
}

static void nor_do_compressed_ones_with_or_without_a_cache(void **state)
{
	static const char *const settings[] = { "", "workers=0", "cache_dir=/dev/null",
						"cache_dir=/dev/null engine=pread" };

	require(mkdir(scratch("d"), 0700) == 0);
	for (int i = 0; i < 400; i++)
		write_gzip(text("d/%05d.txt.gz", i), text("%05d", i), 5);
	for (size_t i = 0; i < ARRAY_SIZE(settings); i++)
		in_child {
			check_numbered_shards(400, settings[i]);
		}
}

static void verify_lists_every_damaged_record(void **state)
{
	struct records first = { .count = 50, .least = 40, .without_index = true };
	struct records second = first;
	struct outcome outcome;

	write_records(&first, "d/a");
	write_records(&second, "d/b");
	outcome = ringfeed("verify d");
	assert_int_equal(outcome.status, 0);
	assert_string_equal(outcome.out, "100 records read, 0 damaged\n");

	overwrite(first.path, first.offsets[3], "XXXX", 4);
	overwrite(first.path, first.offsets[20], "XXXX", 4);
	require(truncate(second.path, (off_t)second.offsets[9] + 12) == 0);
	write_text("d/c.rec", "\1\2\3");
	outcome = ringfeed("verify d");
	assert_int_equal(outcome.status, 1);
	assert_contains(outcome.out, text("a.rec, record 3 at offset %lu)", first.offsets[3]));
	assert_contains(outcome.out, text("a.rec, record 20 at offset %lu)", first.offsets[20]));
	assert_contains(outcome.out, text("b.rec, record 9 at offset %lu)", second.offsets[9]));
	assert_contains(outcome.out, "c.rec: not in a format");
	assert_contains(outcome.out, "60 records read, 3 damaged; 1 file cannot be read whole");

	/* Neither a file that doesn't belong, nor an index that shows a loss, hides the rest. */
	first.without_index = false;
	write_records(&first, "e/a");
	require(truncate(first.path, (off_t)first.offsets[30]) == 0);
	write_text("e/b.txt", "words\n");
	outcome = ringfeed("verify e");
	assert_int_equal(outcome.status, 1);
	assert_contains(outcome.out, "is it truncated?");
	assert_contains(outcome.out, "30 records read, 0 damaged; 2 files cannot be read whole");
}

static void verify_passes_only_what_a_loader_opens(void **state)
{
	const char *const refused[] = { "a.jsonl", "a.txt --seq-len 4",
					text("a.txt --index %s", scratch("x.index")) };

	write_text("a.jsonl", "{\"__index__\": 1}\n");
	write_text("a.txt", "a\n");
	assert_int_equal(ringfeed("index a.txt -o x.index").status, 0);
	assert_int_equal(ringfeed("verify a.txt --index x.index").status, 0);
	write_text("a.txt", "a\nb\n");
	for (size_t i = 0; i < ARRAY_SIZE(refused); i++) {
		struct outcome outcome = ringfeed("verify %s", refused[i]);

		assert_int_equal(outcome.status, 1);
		assert_string_equal(outcome.err, ringfeed("dump %s", refused[i]).err);
	}
}

static void force_replaces_neither_a_source_nor_a_special_file(void **state)
{
	const char *path = write_text("a.txt", "a\n");

	require(mkfifo(scratch("pipe"), 0600) == 0);
	require(symlink(write_text("log", ""), scratch("stdout")) == 0);
	assert_contains(ringfeed("index a.txt -f -o pipe").err, "not a file to replace");
	assert_contains(ringfeed("index a.txt -f -o stdout").err, "not a file to replace");
	assert_contains(ringfeed("index a.txt -f -o ./a.txt").err, "is one of the sources");
	assert_string_equal(read_text(path), "a\n");
}

static void finish_building(void *lock)
{
	cache_lock_release(lock);
}

/* Were the lock handed on, ranks with a full cache would scan one after another. */
static void those_who_waited_do_not_take_turns(void **state)
{
	struct rf_options options = options_from("");
	const byte_vec key = { (uint8_t *)"key", 3 };
	struct cache_lock builder, waiter;
	struct cache cache;

	cache_init(&cache, &options);
	cache_lock_take(&builder, &cache, &key, PATIENCE, NULL, NULL);
	assert_true(builder.fd >= 0);
	cache_lock_take(&waiter, &cache, &key, PATIENCE, finish_building, &builder);
	assert_int_equal(builder.fd, -1);
	assert_int_equal(waiter.fd, -1);
	cache_free(&cache);
}

static void a_new_cache_unpacks_under_the_index_files_options(void **state)
{
	struct rf_dataset *dataset;

	write_text("1.csv", "a,b\nx,1\n");
	write_gzip("2.csv.gz", "a,b\ny,2\n", 8);
	assert_int_equal(
		ringfeed("index 1.csv 2.csv.gz --header off --cache-dir old -o x.index").status, 0);
	dataset = open_dataset(scratch("{1.csv,2.csv.gz}"), text("index=%s", scratch("x.index")));
	assert_int_equal(rf_dataset_sample_count(dataset), 4);
	rf_dataset_close(dataset);
	dataset = open_dataset(scratch("{1.csv,2.csv.gz}"), "");
	assert_int_equal(rf_dataset_sample_count(dataset), 2);
	rf_dataset_close(dataset);
}

TEST_MAIN(TEST(only_what_changed_is_scanned_again),
	  TEST(a_sidecar_that_appears_or_changes_is_noticed),
	  TEST_WITH(any_damage_to_a_cache_file_is_mended, "index", "index"),
	  TEST_WITH(any_damage_to_a_cache_file_is_mended, "unpacked", "data"),
	  TEST(each_compression_is_unpacked_once), TEST(a_bomb_is_refused),
	  TEST(eight_ranks_scan_once), TEST(a_stuck_builder_holds_nobody_up),
	  TEST(the_index_is_mapped_and_small), TEST(an_index_file_moves_with_its_data),
	  TEST(an_index_with_a_good_checksum_is_still_checked),
	  TEST(ten_thousand_shards_need_few_descriptors),
	  TEST(nor_do_compressed_ones_with_or_without_a_cache),
	  TEST(verify_lists_every_damaged_record), TEST(verify_passes_only_what_a_loader_opens),
	  TEST(force_replaces_neither_a_source_nor_a_special_file),
	  TEST(those_who_waited_do_not_take_turns),
	  TEST(a_new_cache_unpacks_under_the_index_files_options))
