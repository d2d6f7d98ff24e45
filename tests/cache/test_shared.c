/* Nodes that share a cache, each with its own copy of the data at the same path. */
#include <fcntl.h>
#include <sys/stat.h>

#include "base/crc32c.h"
#include "cache/cache.h"
#include "cache/validators.h"
#include "io/listing.h"
#include "support/samples.h"

/* More than keep a descriptor for their unpacked copy. */
#define SHARDS 40

static void stage(const char *node, const char *word)
{
	require(mkdir(scratch(node), 0700) == 0);
	for (int i = 0; i < SHARDS; i++) {
		const char *line = text("%s %d", word, i);

		write_gzip(text("%s/%02d.txt.gz", node, i), line, strlen(line));
	}
}

static const char *go_to(const char *node)
{
	unlink(scratch("staged"));
	require(symlink(node, scratch("staged")) == 0);
	return scratch("staged");
}

static void check_job(struct rf_dataset *dataset, const char *word)
{
	for (uint64_t i = 0; i < SHARDS; i++)
		assert_string_equal(read_value(dataset, i, "text").data, text("%s %lu", word, i));
	rf_dataset_close(dataset);
}

static bool scans(const char *flags)
{
	struct outcome outcome = ringfeed("info staged -v %s", flags);

	assert_int_equal(outcome.status, 0);
	return strstr(outcome.err, "scanned");
}

/* Gives the cache's files of a kind the last use `when`, unless that is 0, and counts them. */
static size_t touch_cached(const char *extension, time_t when)
{
	string_vec paths = { 0 };
	size_t count;

	assert_ok(glob_list(scratch(text("cache/ringfeed/*.%s", extension)), &paths));
	for (count = 0; count < paths.count; count++)
		require(!when ||
			utimensat(AT_FDCWD, paths.at[count],
				  (struct timespec[]){ { when }, { .tv_nsec = UTIME_OMIT } },
				  0) == 0);
	strings_free(&paths);
	return count;
}

#define count_cached(extension) touch_cached(extension, 0)

static void one_job_leaves_anothers_files_alone(void **state)
{
	const char *word = *state;
	struct rf_dataset *first;

	stage("a", "same");
	stage("b", word);
	first = open_dataset(go_to("a"), "");
	check_job(open_dataset(go_to("b"), ""), word);
	assert_false(scans(""));
	go_to("a");
	check_job(first, "same");
	assert_false(scans(""));
	assert_int_equal(count_cached("data"), same_text(word, "same") ? SHARDS : 2 * SHARDS);
}

static void an_index_file_finds_another_nodes_copies(void **state)
{
	stage("a", "same");
	stage("b", "same");
	go_to("a");
	assert_int_equal(ringfeed("index staged -o x.index").status, 0);
	go_to("b");
	assert_false(scans("--index x.index"));
}

static void rewrite(const char *word)
{
	for (int i = 0; i < SHARDS; i++) {
		const char *line = text("%s %d", word, i);

		require(rename(write_gzip("new", line, strlen(line)),
			       scratch(text("a/%02d.txt.gz", i))) == 0);
	}
}

static void copies_of_earlier_content_go_after_a_day_unless_in_use(void **state)
{
	struct rf_dataset *running;

	stage("a", "first");
	running = open_dataset(go_to("a"), "");
	rewrite("second");
	assert_true(scans(""));
	assert_int_equal(touch_cached("data", time(NULL) - 25L * 60 * 60), 2 * SHARDS);
	rewrite("third");
	check_job(open_dataset(go_to("a"), ""), "third");
	assert_int_equal(count_cached("data"), 2 * SHARDS);
	check_job(running, "first");
}

static void replacing_the_first_file_spares_the_rest(void **state)
{
	stage("a", "same");
	go_to("a");
	assert_true(scans(""));
	require(rename(write_gzip("new", "new", 3), scratch("a/00.txt.gz")) == 0);
	assert_contains(ringfeed("info staged -v").err, "scanned 1 of 40");
	assert_false(scans(""));
}

/* The edit is clear of the bytes by which an index file knows a file. */
static void an_index_file_is_not_served_a_stale_copy(void **state)
{
	static uint16_t wide[200000];
	const char *settings = text("index=%s", scratch("x.index"));

	for (size_t i = 0; i < ARRAY_SIZE(wide); i++)
		wide[i] = !i ? 0xfeff : i % 100 ? 'a' : '\n';
	write_file("a.txt", wide, sizeof(wide));
	assert_int_equal(ringfeed("index a.txt -o x.index").status, 0);
	overwrite(scratch("a.txt"), 50001 * sizeof(*wide), "b", 1);
	for (int pass = 0; pass < 2; pass++) {
		struct rf_dataset *dataset = open_dataset(scratch("a.txt"), settings);

		assert_int_equal(*(const char *)read_value(dataset, 500, "text").data, 'b');
		rf_dataset_close(dataset);
	}
}

/* Writes what 0.1.0 would have, had `path` unpacked to `content`. */
static void write_stamped_copy(const char *path, const char *content)
{
	struct rf_options options = options_from("");
	byte_vec key = { 0 };
	struct cache cache;
	struct file file;
	struct file_version version;
	FILE *stream;

	require(close(file_open(&file, path)) == 0);
	version = file_version_of(&file);
	file_free(&file);
	assert_ok(bytes_append(&key, path, strlen(path) + 1));
	assert_ok(bytes_append(&key, "unpacked", sizeof("unpacked")));
	cache_init(&cache, &options);
	stream = create_file(
		text("cache/ringfeed/%s", basename(cache_path(&cache, &key, "data").text)));
	fputs(content, stream);
	fwrite(key.at, 1, key.count, stream);
	fwrite(&version, sizeof(version), 1, stream);
	fwrite(&(uint64_t){ strlen(content) }, 8, 1, stream);
	fwrite((uint32_t[]){ crc32c(0, content, strlen(content)), 1 }, 4, 2, stream);
	fputs("RFUNPACK", stream);
	fclose(stream);
	vec_free(&key);
}

static const char *first_line(const char *path)
{
	struct rf_dataset *dataset = open_dataset(path, "");
	const char *line = read_value(dataset, 0, "text").data;

	rf_dataset_close(dataset);
	return line;
}

static void a_version_1_copy_serves_only_its_own_node(void **state)
{
	require(mkdir(scratch("a"), 0700) == 0 && mkdir(scratch("b"), 0700) == 0);
	write_gzip("a/1.txt.gz", "packed", 6);
	write_gzip("b/1.txt.gz", "packed", 6);
	write_stamped_copy(text("%s/1.txt.gz", go_to("a")), "cached");
	assert_string_equal(first_line(go_to("b")), "packed");
	assert_string_equal(first_line(go_to("a")), "cached");
}

static void the_first_to_publish_stands(void **state)
{
	struct rf_options options = options_from("");
	const char *path = scratch("cache/ringfeed/x.data");
	struct cache cache;

	cache_init(&cache, &options);
	for (int i = 0; i < 2; i++) {
		struct cache_draft draft;

		assert_true(cache_draft_open(&draft, &cache, path));
		require(dprintf(draft.fd, "%d", i) == 1);
		assert_int_equal(cache_put(&draft, path, false), i == 0);
		cache_draft_close(&draft);
	}
	assert_string_equal(read_text(path), "0");
}

TEST_MAIN(TEST_WITH(one_job_leaves_anothers_files_alone, "same", "same"),
	  TEST_WITH(one_job_leaves_anothers_files_alone, "other", "else"),
	  TEST(an_index_file_finds_another_nodes_copies),
	  TEST(copies_of_earlier_content_go_after_a_day_unless_in_use),
	  TEST(replacing_the_first_file_spares_the_rest),
	  TEST(an_index_file_is_not_served_a_stale_copy),
	  TEST(a_version_1_copy_serves_only_its_own_node), TEST(the_first_to_publish_stands))
