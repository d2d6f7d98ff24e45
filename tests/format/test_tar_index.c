/* Indexes that other tools wrote for tar archives. */
#include "format/archives.h"

static void an_index_is_used_and_shows_truncation(void **state)
{
	for (int version = 0; version <= 2; version++) {
		struct numbered set = { .count = 20, .dialect = version == 1 ? GNU : PAX };

		write_numbered(&set, text("%d.tar", version));
		write_index(&set, text(version == 1 ? "%d.idx" : "%d.tar.idx", version), version,
			    20);
		/* A scan would stop at this. */
		overwrite(set.path, set.starts[15], "!", 1);
		check_numbered(&set, "", 15);
		assert_string_equal(ringfeed("info %s", set.path).err, "");
		require(truncate(set.path, (off_t)set.starts[10]) == 0);
		assert_fails(try_reading(set.path, "on_error=skip"), EBADMSG, "lists 20 samples");
		assert_int_equal(ringfeed("verify %s", set.path).status, 1);
	}
}

static void check_index_is_ignored(const struct numbered *set, const char *why)
{
	assert_contains(ringfeed("info %s", set->path).err, why);
	check_numbered(set, "", SIZE_MAX);
}

static void a_wrong_index_is_ignored_with_a_warning(void **state)
{
	struct numbered set = { .count = 6 };
	struct numbered other = { .count = 30, .dialect = PAX, .seed = 1 };

	write_numbered(&set, "a.tar");
	write_numbered(&other, "other.tar");
	for (int version = 0; version <= 2; version++) {
		write_index(&set, "a.idx", version, 5);
		check_index_is_ignored(&set, "before the archive does");
		write_index(&other, "a.idx", version, 30);
		check_index_is_ignored(&set, "ignoring its index");
	}
	other = (struct numbered){ .count = 30 };
	write_numbered(&other, "longer.tar");
	write_index(&other, "a.idx", 2, 30);
	check_index_is_ignored(&set, "after the archive's end marker");
	write_text("a.idx", "v2.0 6\n");
	check_index_is_ignored(&set, "neither DALI's");
	write_text("a.idx", "v1.1 6\ncls 512 1\n");
	check_index_is_ignored(&set, "promises 6 samples, but lists 1");
	write_file("a.idx", (uint64_t[]){ 0, set.starts[2], set.starts[6] }, 24);
	check_index_is_ignored(&set, "it omits 'a b/001.cls'");
	write_file("a.idx", (uint64_t[]){ 0, 2 * BLOCK, set.starts[6] }, 24);
	check_index_is_ignored(&set, "aren't one sample");

	write_text("a.idx", "0\t0\n");
	assert_string_equal(ringfeed("info a.tar").err, "");
}

static void what_spot_checks_miss_is_caught_on_reading(void **state)
{
	struct numbered set = { .count = 200, .least = 90 * KIB };
	struct archive archive;

	write_numbered(&set, "a.tar");
	write_index(&set, "a.tar.idx", 0, 200);
	archive = (struct archive){ fopen(set.path, "r+") };
	require(archive.stream && fseek(archive.stream, (long)set.starts[1], SEEK_SET) == 0);
	put_file(&archive, "a b/001.rare", "x");
	fflush(archive.stream);
	assert_fails(try_reading(set.path, ""), EBADMSG, "survey=all");
	assert_ok(try_reading(set.path, "survey=all"));
	require(fseek(archive.stream, 0, SEEK_SET) == 0);
	put_file(&archive, "a b/000.other", "x");
	fclose(archive.stream);
	assert_ok(try_reading(set.path, ""));

	write_numbered(&set, "a.tar");
	memmove(set.starts + 2, set.starts + 3, 198 * sizeof(uint64_t));
	write_index(&set, "a.tar.idx", 0, 199);
	assert_fails(try_reading(set.path, "on_error=skip"), EILSEQ, "it omits 'a b/002.cls'");
}

TEST_MAIN(TEST(an_index_is_used_and_shows_truncation),
	  TEST(a_wrong_index_is_ignored_with_a_warning),
	  TEST(what_spot_checks_miss_is_caught_on_reading))
