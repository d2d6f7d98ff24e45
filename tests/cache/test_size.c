/* The cache's bound, and compressed files that don't fit within it. */
#include <fcntl.h>
#include <sys/stat.h>
#include <zlib.h>
#include <zstd.h>

#include "base/cleanup.h"
#include "io/listing.h"
#include "order/permutation.h"
#include "support/samples.h"

#define DAY (24L * 60 * 60)
#define SHUFFLED "--shuffle --batch-size 50"

struct usage {
	uint64_t bytes;
	size_t files;
};

static struct usage usage_of(const char *pattern)
{
	scoped(strings_free) string_vec paths = { 0 };
	struct usage usage = { 0 };
	struct stat status;

	assert_ok(glob_list(scratch(text("cache/ringfeed/%s", pattern)), &paths));
	vec_each (path, &paths) {
		require(lstat(*path, &status) == 0);
		usage = (struct usage){ usage.bytes + (uint64_t)status.st_size, usage.files + 1 };
	}
	return usage;
}

static void age_cache(time_t seconds)
{
	scoped(strings_free) string_vec paths = { 0 };
	const struct timespec times[] = { { time(NULL) - seconds }, { .tv_nsec = UTIME_OMIT } };

	assert_ok(glob_list(scratch("cache/ringfeed/*"), &paths));
	vec_each (path, &paths)
		require(utimensat(AT_FDCWD, *path, times, 0) == 0);
}

/* Lines of about 1,000 letters, which pack to half their size. */
static const char *make_lines(size_t size, uint64_t key)
{
	char *lines = keep_until_test_ends(calloc(size + 1, 1));

	for (size_t i = 0; i < size; i++) {
		uint64_t bits = key_derive(key, i);

		lines[i] = (char)(bits % 1000 == 0 || i + 1 == size ? '\n'
								    : 'a' + (bits >> 20) % 16);
	}
	return lines;
}

/* Each `piece` of the content is packed by itself. */
static void write_packed(const char *name, const char *content, size_t piece)
{
	scoped_stream FILE *stream = create_file(name);
	scoped_free uint8_t *packed = malloc(2 * piece + KIB);
	size_t size = strlen(content);

	for (size_t at = 0; at < size; at += piece) {
		size_t length = MIN(piece, size - at), made = 2 * piece + KIB;
		const void *bytes = packed;

		if (text_ends_with(name, ".zst"))
			made = ZSTD_compress(packed, made, content + at, length, 1);
		else if (text_ends_with(name, ".zz"))
			require(compress(packed, &made, (const uint8_t *)content + at, length) ==
				Z_OK);
		else
			bytes = read_file(write_gzip("piece", content + at, length), &made);
		fwrite(bytes, 1, made, stream);
		unlink(scratch("piece"));
	}
}

static const char *write_shard(const char *name, size_t size)
{
	return write_gzip(name, make_lines(size, (uint64_t)*name), size);
}

static bool scans(const char *arguments)
{
	struct outcome outcome = ringfeed("info -v %s", arguments);

	assert_int_equal(outcome.status, 0);
	return strstr(outcome.err, "scanned");
}

static void the_least_recently_used_go_first(void **state)
{
	write_shard("a.txt.gz", 300 * KIB);
	write_shard("b.txt.gz", 300 * KIB);
	write_shard("c.txt.gz", 300 * KIB);
	require(scans("a.txt.gz --cache-size 800K") && scans("b.txt.gz --cache-size 800K"));
	assert_false(scans("a.txt.gz --cache-size 800K"));
	assert_true(scans("c.txt.gz --cache-size 800K"));
	assert_in_range(usage_of("*").bytes, 600 * KIB, 800 * KIB);
	assert_false(scans("a.txt.gz --cache-size 800K"));
	assert_true(scans("b.txt.gz --cache-size 800K"));
}

/* Most of its copies keep no descriptor, and are opened by name. */
static void what_a_loader_uses_is_not_evicted(void **state)
{
	struct rf_dataset *running;

	require(mkdir(scratch("d"), 0700) == 0);
	for (int i = 0; i < 40; i++)
		write_gzip(text("d/%02d.txt.gz", i), text("line %02d", i), 7);
	running = open_dataset(scratch("d"), "");
	write_shard("a.txt.gz", 300 * KIB);
	assert_true(scans("a.txt.gz --cache-size 200K"));
	assert_contains(ringfeed("cache").out, "in use    160 KiB in 40 files");
	assert_contains(ringfeed("cache clear").out, "kept      160 KiB in 40 files");
	assert_string_equal(read_value(running, 39, "text").data, "line 39");
	rf_dataset_close(running);
	assert_contains(ringfeed("cache clear").out, "removed   160 KiB in 40 files");
	assert_int_equal(usage_of("*").files, 0);
}

static void only_the_caches_own_files_are_removed(void **state)
{
	static const char *const names[] = { "train.data", "0123456789abcdef.npy",
					     "0123456789abcdef.data.bak",
					     "0123456789abcdef.x.index" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		write_text(text("cache/ringfeed/%s", names[i]), "mine");
	write_shard("a.txt.gz", 10 * KIB);
	age_cache(100 * DAY);
	assert_true(scans("a.txt.gz"));
	assert_contains(ringfeed("cache").out, scratch("a.txt.gz"));
	assert_contains(ringfeed("cache trim --cache-size 1").out, "unpacked  0 ");
	assert_int_equal(ringfeed("cache clear").status, 0);
	assert_int_equal(usage_of("*").files, ARRAY_SIZE(names));
}

static void what_is_out_of_date_goes_below_the_size_too(void **state)
{
	write_shard("a.txt.gz", 10 * KIB);
	write_shard("b.txt.gz", 10 * KIB);
	assert_true(scans("a.txt.gz b.txt.gz"));
	age_cache(2 * DAY);
	write_shard("a.txt.gz", 11 * KIB);
	assert_true(scans("a.txt.gz"));
	assert_int_equal(usage_of("*.data").files, 2);
	assert_int_equal(usage_of("*.index").files, 2);

	age_cache(31 * DAY);
	write_text("c.txt", "c\n");
	assert_true(scans("c.txt"));
	assert_int_equal(usage_of("*.data").files, 0);
	assert_int_equal(usage_of("*.index").files, 3);
}

static void each_shard_has_an_index_for_any_list(void **state)
{
	for (int i = 0; i < 3; i++)
		write_text(text("%d.txt", i), "line\n");
	assert_true(scans("0.txt 1.txt"));
	assert_false(scans("1.txt"));
	assert_contains(ringfeed("info -v 2.txt 1.txt 0.txt").err, "scanned 1 of 3");
}

static void check_same_samples(const char *source, const char *flags)
{
	struct outcome plain = ringfeed("dump plain.txt --cache-dir other %s", flags);
	struct outcome packed = ringfeed("dump %s --cache-size 300K %s", source, flags);

	assert_int_equal(packed.status, 0);
	assert_contains(packed.err, "unpacked as it is read");
	assert_true(strlen(plain.out) > MIB && same_text(plain.out, packed.out));
	assert_in_range(usage_of("*").bytes, 1, 300 * KIB);
}

struct packing {
	const char *name;
	size_t piece;
};

static void a_file_that_does_not_fit_is_read_in_chunks(void **state)
{
	const struct packing *packing = *state;
	const char *lines = make_lines(3 * MIB, 1);

	write_text("plain.txt", lines);
	write_packed(packing->name, lines, packing->piece);
	check_same_samples(packing->name, SHUFFLED);
	assert_false(scans(text("%s --cache-size 300K", packing->name)));
	check_same_samples(packing->name, "--batch-size 7 --engine pread --workers 0");
	check_same_samples(packing->name, SHUFFLED " --engine mmap --shuffle-block 100K");

	/* With room, it is unpacked after all. */
	assert_null(strstr(ringfeed("info %s", packing->name).err, "as it is read"));
	assert_int_equal(usage_of("*.data").files, 1);
}

static void shards_fill_the_cache_and_the_rest_are_read_in_chunks(void **state)
{
	const char *whole;

	require(mkdir(scratch("d"), 0700) == 0);
	for (int i = 0; i < 12; i++)
		write_gzip(text("d/%02d.txt.gz", i), make_lines(200 * KIB, (uint64_t)i), 200 * KIB);
	whole = ringfeed("dump d --cache-dir other " SHUFFLED).out;
	for (int run = 0; run < 3; run++) {
		assert_true(same_text(ringfeed("dump d --cache-size 1M " SHUFFLED).out, whole));
		assert_in_range(usage_of("*").bytes, 400 * KIB, MIB);
	}
	assert_int_equal(usage_of("*.index").files, 12);
	assert_false(scans("d --cache-size 1M"));
}

static void a_chunked_file_that_changes_ends_the_run(void **state)
{
	const char *path = write_shard("a.txt.gz", 2 * MIB);
	struct rf_dataset *dataset = open_dataset(path, "cache_size=200K");
	struct rf_batch *batch;

	read_value(dataset, 0, "text");
	overwrite(path, 900 * KIB, "changed", 7);
	assert_fails(rf_dataset_read(dataset, rf_dataset_sample_count(dataset) - 1, &batch), ESTALE,
		     "was modified");
	rf_dataset_close(dataset);
}

static void one_long_frame_passes_the_size_only_while_in_use(void **state)
{
	const char *lines = make_lines(9 * MIB, 1);
	struct rf_dataset *dataset;

	write_packed("a.txt.zst", lines, 9 * MIB);
	dataset = open_dataset(scratch("a.txt.zst"), "cache_size=1M");
	assert_memory_equal(read_value(dataset, 0, "text").data, lines, strcspn(lines, "\n"));
	assert_true(usage_of("*.data").bytes > 9 * MIB);
	rf_dataset_close(dataset);
	assert_true(usage_of("*").bytes <= MIB);
	assert_contains(ringfeed("info a.txt.zst --cache-size 1M").err, "past its cache_size");
}

static void nothing_is_evicted_for_what_cannot_fit(void **state)
{
	const struct packing *packing = *state;

	write_shard("b.txt.gz", 700 * KIB);
	write_shard("c.txt.gz", 700 * KIB);
	write_shard("d.txt.gz", 100 * KIB);
	write_packed(packing->name, make_lines(9 * MIB, 1), packing->piece);
	require(scans("b.txt.gz c.txt.gz --cache-size 3M"));
	assert_true(scans(text("%s d.txt.gz --cache-size 3M", packing->name)));
	assert_false(scans("b.txt.gz c.txt.gz d.txt.gz --cache-size 3M"));
	assert_true(usage_of("*").bytes <= 3 * MIB);
}

static void an_index_file_suits_a_cache_of_any_size(void **state)
{
	write_shard("a.txt.gz", 2 * MIB);
	assert_int_equal(ringfeed("index a.txt.gz -o roomy --cache-dir one").status, 0);
	assert_int_equal(
		ringfeed("index a.txt.gz -o tight --cache-dir two --cache-size 99K").status, 0);
	assert_true(scans("a.txt.gz --index roomy --cache-size 200K"));
	assert_false(scans("a.txt.gz --index roomy --cache-size 200K"));
	assert_false(scans("a.txt.gz --index tight --cache-size 200K"));
	assert_int_equal(usage_of("*.data").files, 0);
	assert_null(strstr(ringfeed("info a.txt.gz --index tight").err, "as it is read"));
	assert_int_equal(usage_of("*.data").files, 1);
	assert_false(scans("a.txt.gz --index tight"));
}

static void indexing_fails_if_nothing_can_be_kept(void **state)
{
	struct outcome outcome;

	write_text("a.txt", make_lines(MIB, 1));
	outcome = ringfeed("index a.txt --cache-size 1K");
	assert_int_equal(outcome.status, 1);
	assert_contains(outcome.err, "is full at its cache_size");
}

#define PACKED(label, name, piece) \
	TEST_WITH(a_file_that_does_not_fit_is_read_in_chunks, label, \
		  (&(struct packing){ name, piece }))

TEST_MAIN(TEST(the_least_recently_used_go_first), TEST(what_a_loader_uses_is_not_evicted),
	  TEST(only_the_caches_own_files_are_removed),
	  TEST(what_is_out_of_date_goes_below_the_size_too),
	  TEST(each_shard_has_an_index_for_any_list), PACKED("gzip", "a.txt.gz", 3 * MIB),
	  PACKED("gzip members", "a.txt.gz", 60000), PACKED("zlib", "a.txt.zz", 3 * MIB),
	  PACKED("zstd frames", "a.txt.zst", 100000),
	  TEST(shards_fill_the_cache_and_the_rest_are_read_in_chunks),
	  TEST(a_chunked_file_that_changes_ends_the_run),
	  TEST_WITH(nothing_is_evicted_for_what_cannot_fit, "gzip",
		    (&(struct packing){ "a.txt.gz", 9 * MIB })),
	  TEST_WITH(nothing_is_evicted_for_what_cannot_fit, "zstd",
		    (&(struct packing){ "a.txt.zst", 9 * MIB })),
	  TEST(an_index_file_suits_a_cache_of_any_size),
	  TEST(indexing_fails_if_nothing_can_be_kept),
	  TEST(one_long_frame_passes_the_size_only_while_in_use))
