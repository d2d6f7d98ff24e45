/* A folder or a glob sweeps up compressed copies and backups with their originals. */
#include "support/samples.h"

static const char *write_pair(size_t number, const char *const names[2])
{
	write_text(text("%zu/%s", number, names[0]), "x\n");
	write_text(text("%zu/%s", number, names[1]), "x\n");
	return scratch(text("%zu", number));
}

static void a_file_beside_its_copy_is_refused(void **state)
{
	static const char *const pairs[][2] = {
		{ "0.tar", "0.tgz" },	   { "v1.0.tar.gz", "v1.0.tgz" },
		{ "a.csv", "a.gz" },	   { "a.jsonl", "a.jsonl.bak" },
		{ "a.jsonl", "a.jsonl~" }, { "a.jsonl.gz", "a.jsonl.gz.orig" },
		{ "a.bin", "a.bin.xz" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
		const char *folder = write_pair(i, pairs[i]);

		assert_fails(try_reading(folder, ""), EINVAL, "look like copies");
		assert_fails(try_reading(text("%s/*", folder), ""), EINVAL, pairs[i][1]);
	}
}

static void names_that_are_only_alike_are_read(void **state)
{
	static const char *const pairs[][2] = {
		{ "a", "a.txt" },     { "a.1", "a.gz" },
		{ "a.en", "a.fr" },   { "a.txt.gz", "a.txt.more" },
		{ "a.bak", "b.txt" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(pairs); i++)
		assert_ok(try_reading(write_pair(i, pairs[i]), "format=lines"));
}

TEST_MAIN(TEST(a_file_beside_its_copy_is_refused), TEST(names_that_are_only_alike_are_read))
