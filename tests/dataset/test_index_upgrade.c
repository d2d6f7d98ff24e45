/* What version 1 of the index got wrong isn't carried on. tests/compat has what it got right. */
#include <fcntl.h>

#include "base/cleanup.h"
#include "dataset/index/catalog.h"
#include "dataset/sources/sources.h"
#include "io/listing.h"
#include "support/samples.h"

static struct cache_path cached_index_of(const char *path)
{
	struct rf_options options = options_from("");
	struct cache_path result;
	struct cache cache;

	cache_init(&cache, &options);
	result = cache_path(&cache, &(byte_vec){ (uint8_t *)path, strlen(path) + 1 }, "index");
	cache_free(&cache);
	return result;
}

/* Indexes a file with `settings`, and stores that as version 1's result with the `named` options.
 */
static void write_old_index_with(const byte_vec *named, const char *path, const char *settings,
				 bool is_sampled, const char *to)
{
	struct rf_options options = options_from(settings);
	struct opener opener = { &options };
	scoped(sources_free) source_vec sources = { 0 };
	scoped(catalog_close) struct catalog catalog = { 0 };
	scoped(strings_free) string_vec todays = { 0 };
	scoped_fd int fd = -1;

	assert_ok(sources_resolve(&sources, &path, 1, &opener));
	assert_ok(catalog_open(&catalog, &sources, &opener));
	if (is_sampled) {
		catalog.entries.at->shard.sampled = true;
		catalog.entries.at->shard.fields.at->dtype = RF_INT64;
	}
	assert_ok(glob_list(text("%s/*.index", catalog.cache.folder), &todays));
	vec_each (index, &todays)
		unlink(*index);
	unlink(to);
	fd = open(to, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
	assert_ok(index_file_write(fd, named, catalog.entries.at, 1, NULL));
	overwrite(to, 8, &(uint32_t){ 1 }, 4);
}

static void write_old_index(const char *path, const char *settings, bool is_sampled, const char *to)
{
	write_old_index_with(&(byte_vec){ 0 }, path, settings, is_sampled, to);
}

static void types_from_a_sample_of_records_are_found_again(void **state)
{
	const char *path = write_gzip("a.jsonl.gz", "{\"n\": 1}\n{\"n\": 0.5}\n", 20);

	write_old_index(path, "", true, cached_index_of(path).text);
	for (int pass = 0; pass < 2; pass++) {
		struct outcome outcome = ringfeed("dump %s -v", path);

		assert_contains(outcome.out, "\"n\": 0.5");
		assert_int_equal(count_occurrences(outcome.err, "scanned 1"), !pass);
	}
	write_old_index(path, "", true, scratch("x.index"));
	assert_contains(ringfeed("dump %s --index x.index", path).out, "\"n\": 0.5");
	assert_contains(ringfeed("info %s --index x.index", path).err, "make that again");
}

static void a_misread_table_is_scanned_again(void **state)
{
	const char *const cases[][2] = {
		{ write_text("a.csv", "a,b\nx,1\ny,2\nTotal,3\n"), "skip_rows=0" },
		{ write_text("a.txt", "a\tb\nx\t1\ny\t2\n"), "format=lines" },
		{ write_text("a.json", "[{\"a\": 1}, {\"a\": 2}]"), "format=jsonl" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		const char *path = cases[i][0];

		write_old_index(path, cases[i][1], false, cached_index_of(path).text);
		assert_contains(ringfeed("info %s", path).out, "samples  2\n");
		write_old_index(path, cases[i][1], false, scratch("x.index"));
		assert_contains(ringfeed("info %s --index x.index", path).out, "samples  2\n");
		assert_int_equal(ringfeed("verify %s --index x.index", path).status, 0);
	}
}

static void what_only_gave_a_warning_is_refused(void **state)
{
	const char *path = scratch("a.tar");

	for (int i = 0; i < 3; i++)
		write_text(text("d/a/%d.jpg", i), "image");
	assert_int_equal(ringfeed("pack d a.tar").status, 0);
	require(truncate(path, 4 * KIB) == 0);
	write_old_index(path, "format=tar", false, cached_index_of(path).text);
	assert_fails(try_reading(path, ""), EBADMSG, "no end marker");
}

static void tokens_that_were_read_at_the_wrong_width_are_refused(void **state)
{
	struct rf_options options = options_from("format=tokens");
	scoped(bytes_free) byte_vec named = { 0 };
	scoped(bytes_free) byte_vec key = { 0 };
	uint32_t tokens[256];
	struct cache_path index;
	struct cache cache;
	const char *path;

	for (uint32_t i = 0; i < ARRAY_SIZE(tokens); i++)
		tokens[i] = i * 7919 % 128000;
	path = write_file("a.bin", tokens, sizeof(tokens));
	assert_ok(index_options(&options, &named));
	assert_ok(bytes_append(&key, named.at, named.count));
	assert_ok(bytes_append(&key, path, strlen(path) + 1));
	cache_init(&cache, &options);
	index = cache_path(&cache, &key, "index");
	cache_free(&cache);
	assert_int_equal(ringfeed("info %s", write_text("b.txt", "makes\nthe cache\n")).status, 0);
	write_old_index_with(&named, path, "format=tokens token_dtype=uint16", false, index.text);
	assert_contains(ringfeed("info %s --format tokens", path).err, "token_dtype");
	write_old_index_with(&named, path, "format=tokens token_dtype=uint16", false,
			     scratch("x.index"));
	assert_contains(ringfeed("info %s --index x.index", path).err, "token_dtype");
}

/* The new one spares later openings a walk. */
static void a_folders_index_is_made_again_without_a_scan(void **state)
{
	scoped(strings_free) string_vec indexes = { 0 };

	write_text("d/a/1.jpg", "one");
	write_old_index(scratch("d"), "", false, cached_index_of(scratch("d")).text);
	assert_null(strstr(ringfeed("info %s -v", scratch("d")).err, "scanned"));
	assert_ok(glob_list(scratch("cache/ringfeed/*.*.index"), &indexes));
	assert_int_equal(indexes.count, 1);
	assert_int_equal(read_text(indexes.at[0])[8], 2);
}

TEST_MAIN(TEST(a_folders_index_is_made_again_without_a_scan),
	  TEST(tokens_that_were_read_at_the_wrong_width_are_refused),
	  TEST(what_only_gave_a_warning_is_refused),
	  TEST(types_from_a_sample_of_records_are_found_again),
	  TEST(a_misread_table_is_scanned_again))
