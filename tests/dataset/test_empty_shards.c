/* A writer that is given no records still leaves its shard. */
#include "support/samples.h"

static void assert_adds_nothing(const char *empty, const char *full, const char *settings)
{
	/* The second time, from the cache. */
	for (int pass = 0; pass < 2; pass++) {
		struct rf_dataset *dataset = open_dataset(text("%s|%s|%s", empty, full, empty),
							  settings);

		assert_int_equal(rf_dataset_sample_count(dataset), 2);
		rf_dataset_close(dataset);
	}
	assert_fails(try_reading(empty, settings), ENODATA, "it holds no samples");
}

static void text_with_no_records_has_no_samples(void **state)
{
	static const struct {
		const char *extension, *full, *empty[4];
	} kinds[] = {
		{ "jsonl", "{\"a\": 1}\n{\"a\": 2}\n", { "", "\n", "\xef\xbb\xbf" } },
		{ "json", "[{\"a\": 1}, {\"a\": 2}]", { "", "[]", "[\n]\n" } },
		{ "csv", "a,b\nx,1\ny,2\n", { "", "\r\n", "a,b\n", "\"\"\n" } },
		{ "txt", "x\ny\n", { "", "\xef\xbb\xbf" } },
	};

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		const char *full = write_text(text("full.%s", kinds[i].extension), kinds[i].full);

		for (size_t j = 0; j < 4 && kinds[i].empty[j]; j++)
			assert_adds_nothing(write_text(text("%zu.%s", j, kinds[i].extension),
						       kinds[i].empty[j]),
					    full, "");
		assert_adds_nothing(write_gzip(text("a.%s.gz", kinds[i].extension), "", 0), full,
				    "");
		assert_adds_nothing(write_text("part-00000", ""), full, "");
	}
}

static void formats_with_no_header_may_be_empty(void **state)
{
	struct records records = { .count = 2, .least = 4 };

	write_records(&records, "full");
	write_text("empty.idx", "");
	assert_adds_nothing(write_text("empty.rec", ""), records.path, "");
	assert_adds_nothing(write_text("unindexed.rec", ""), records.path, "");
	assert_adds_nothing(write_text("a.bin", ""), write_text("b.bin", "abcd"),
			    "format=tokens token_dtype=uint16");
	write_text("1.jpg", "x");
	assert_adds_nothing(write_text("a.lst", ""), write_text("b.lst", "1.jpg\n1.jpg\n"), "");
}

static void a_file_that_lost_its_content_is_refused(void **state)
{
	static const char *const names[] = { "a.tar", "a.npy", "a.mds", "a.bin", "a.jsonl.gz" };
	struct records records = { .count = 2, .least = 4 };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		assert_fails(try_reading(write_text(names[i], ""), ""), ENODATA,
			     "the file is empty");
	write_records(&records, "b");
	assert_fails(try_reading(write_text("b.rec", ""), ""), EBADMSG, "truncated");
}

TEST_MAIN(TEST(text_with_no_records_has_no_samples), TEST(formats_with_no_header_may_be_empty),
	  TEST(a_file_that_lost_its_content_is_refused))
