#include <math.h>

#include "base/options.h"
#include "support/test.h"

static void defaults_are_the_documented_ones(void **state)
{
	struct rf_options options;

	memset(&options, 0xff, sizeof(options));
	rf_options_init(&options);
	assert_int_equal(options.size, sizeof(options));
	assert_int_equal(options.batch_size, 1);
	assert_int_equal(options.workers, RF_AUTO);
	assert_int_equal(options.memory, RF_AUTO);
	assert_int_equal(options.seed, 0);
	assert_true(options.stall_timeout == 300);
	assert_false(options.shuffle);
	assert_null(options.format);
	assert_null(options.log);
}

static void sizes_take_suffixes(void **state)
{
	static const struct {
		const char *text;
		int64_t bytes;
	} sizes[] = {
		{ "4096", 4096 },	  { "512M", 512 << 20 }, { "2G", (int64_t)2 << 30 },
		{ "1.5GiB", 1536 << 20 }, { "64kb", 64 << 10 },	 { "auto", RF_AUTO },
	};
	static const char *const wrong[] = { "",  "0",	 "-1",		 "1.5", "2X",
					     "G", "2GG", "99999999999T", "1 G" };
	struct rf_options options;

	rf_options_init(&options);
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		assert_ok(rf_options_set(&options, "memory", sizes[i].text));
		assert_int_equal(options.memory, sizes[i].bytes);
	}
	for (size_t i = 0; i < ARRAY_SIZE(wrong); i++) {
		assert_fails(rf_options_set(&options, "memory", wrong[i]), EINVAL, "such as 512M");
		assert_int_equal(options.memory, RF_AUTO);
	}
}

static void a_misspelling_suggests_the_nearest(void **state)
{
	struct rf_options options;

	rf_options_init(&options);
	assert_fails(rf_options_set(&options, "batchsize", "2"), EINVAL,
		     "did you mean 'batch_size'?");
	assert_fails(rf_options_set(&options, "num_workers", "2"), EINVAL,
		     "did you mean 'workers'?");
	assert_fails(rf_options_set(&options, "engine", "io_uring"), EINVAL,
		     "did you mean 'uring'?");
	assert_fails(rf_options_set(&options, "xyzzy", "1"), EINVAL, "unknown option 'xyzzy'");
	assert_null(strstr(rf_last_error(), "did you mean"));
}

static void a_struct_gets_the_same_checks_as_text(void **state)
{
	struct rf_options options, imported;

	rf_options_init(&options);
	options.batch_size = 0;
	assert_fails(options_import(&imported, &options), EINVAL,
		     "batch_size must be a whole number from 1");
	options.batch_size = RF_AUTO;
	assert_fails(options_import(&imported, &options), EINVAL, "not '-1'");
	rf_options_init(&options);
	options.stall_timeout = NAN;
	assert_fails(options_import(&imported, &options), EINVAL, "stall_timeout");
	rf_options_init(&options);
	memset(&options.engine, 9, 1);
	assert_fails(options_import(&imported, &options), EINVAL,
		     "engine must be one of auto, uring");
	memset(&options, 0, sizeof(options));
	assert_fails(options_import(&imported, &options), EINVAL, "rf_options_init");
}

static void every_option_survives_import(void **state)
{
	struct rf_options options, imported;

	rf_options_init(&options);
	options.seed = UINT64_MAX;
	options.workers = 0;
	options.stall_timeout = 0.125;
	options.shuffle = true;
	options.seal = RF_SEAL_STRICT;
	options.fields = "label";
	assert_ok(options_import(&imported, &options));
	assert_memory_equal(&imported, &options, sizeof(options));
}

static void a_newer_caller_works_until_it_sets_a_newer_option(void **state)
{
	struct {
		struct rf_options options;
		uint64_t added_later;
	} newer = { .added_later = 7 };
	struct rf_options imported;

	rf_options_init_sized(&newer.options, sizeof(newer));
	assert_ok(options_import(&imported, &newer.options));
	newer.added_later = 1;
	assert_fails(options_import(&imported, &newer.options), E2BIG, "doesn't have");
}

static void a_message_is_always_one_line(void **state)
{
	struct rf_dataset *dataset;

	assert_fails(rf_dataset_open("/no\nsuch\033file", NULL, &dataset), ENOENT,
		     "/no?such?file: No such file");
}

TEST_MAIN(TEST(defaults_are_the_documented_ones), TEST(sizes_take_suffixes),
	  TEST(a_misspelling_suggests_the_nearest), TEST(a_struct_gets_the_same_checks_as_text),
	  TEST(every_option_survives_import),
	  TEST(a_newer_caller_works_until_it_sets_a_newer_option),
	  TEST(a_message_is_always_one_line))
