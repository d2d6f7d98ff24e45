/* Each file holds a number, which its partner must hold too. */
#include <glob.h>

#include "support/samples.h"

#define COUNT 12

/* `pattern` has '#' for each place that the number goes, and '@' for a letter that it picks. */
static const char *name_of(const char *pattern, int number)
{
	const char *name = "";

	for (; *pattern; pattern++)
		name = *pattern == '#'
			       ? text("%s%d", name, number)
			       : text("%s%c", name, *pattern == '@' ? 'a' + number % 2 : *pattern);
	return name;
}

static void write_files(const char *pattern)
{
	for (int i = 1; i <= COUNT; i++)
		write_text(name_of(pattern, i), text("%d", i));
}

static const char *side(const char *name, const char *source)
{
	return text("%s=%s", name, scratch(source));
}

/* As Python's sorted(glob()) gives them. */
static const char *sorted_side(const char *name, const char *pattern)
{
	const char *paths = "";
	glob_t found;

	require(glob(scratch(pattern), 0, NULL, &found) == 0);
	for (size_t i = 0; i < found.gl_pathc; i++)
		paths = text("%s%s%s", paths, i ? "," : "", found.gl_pathv[i]);
	globfree(&found);
	return text("%s={%s}", name, paths);
}

static bool same_value(struct sample_value a, struct sample_value b)
{
	return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

static int count_wrong(const char *sources, const char *left, const char *right)
{
	struct rf_dataset *dataset = open_dataset(sources, "");
	int wrong = 0;

	for (uint64_t i = 0; i < rf_dataset_sample_count(dataset); i++)
		wrong += !same_value(read_value(dataset, i, left), read_value(dataset, i, right));
	rf_dataset_close(dataset);
	return wrong;
}

static int try_joining(const char *left, const char *right)
{
	return try_reading(text("%s|%s", side("l", left), side("r", right)), "");
}

static void files_are_paired_by_name(void **state)
{
	static const char *const cases[][4] = {
		{ "i/#.jpg", "m/#_mask.png", "i", "m" },
		{ "i/#.jpg", "m/#_mask.png", "i/*.jpg", "m/*.png" },
		{ "i/img_#.jpg", "m/seg_00#x2.png", "i", "m" },
		{ "i/case_#_0000.png", "m/case_#.png", "i", "m" },
		{ "i/#_training.tif", "m/#_manual1.gif", "i", "m" },
		{ "i/@_img_#.png", "m/@_mask_#_m.png", "i", "m" },
		{ "d/s#/images/s#.png", "d/s#/masks/s#.png", "d/*/images/*.png",
		  "d/*/masks/*.png" },
		{ "d/#/t1.png", "d/#/t2.png", "d/*/t1.png", "d/*/t2.png" },
		{ "i/#/0.png", "m/#_mask/0.png", "i/*", "m/*" },
		{ "i/#/0.png", "m/#_mask/0.png", "i", "m/*" },
		{ "i/@/#.png", "m/#.png", "i", "m" },
		{ "i/#.png", "m/#_caption.txt", "i", "m" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		const char *left = side("l", text("%zu/%s", i, cases[i][2]));
		const char *right = side("r", text("%zu/%s", i, cases[i][3]));
		const char *field = strstr(cases[i][1], ".txt") ? "r" : "r.image";

		write_files(text("%zu/%s", i, cases[i][0]));
		write_files(text("%zu/%s", i, cases[i][1]));
		assert_int_equal(count_wrong(text("%s|%s", left, right), "l.image", field), 0);
		assert_int_equal(count_wrong(text("%s|%s", right, left), "l.image", field), 0);
	}
}

static void files_without_partners_are_refused(void **state)
{
	write_files("p1/p01_#.png");
	write_files("p2/p02_#.png");
	write_files("train/train_#.png");
	write_files("val/val_#.png");
	write_files("masks/#_mask.txt");
	assert_fails(try_joining("p1", "p2"), EINVAL, "of different things");
	assert_fails(try_joining("train", "val"), EINVAL, "of different things");
	assert_int_equal(
		count_wrong(text("%s|%s", sorted_side("l", "p1/*"), sorted_side("r", "p2/*")),
			    "l.image", "r.image"),
		0);
	require(unlink(scratch("masks/7_mask.txt")) == 0);
	assert_fails(try_joining("p1", "masks"), EINVAL, "p01_7.png has no partner");
	assert_fails(try_joining("masks", "p1"), EINVAL, "p01_7.png has no partner");
	write_text("masks/70_mask.txt", "70");
	assert_fails(try_joining("p1", "masks"), EINVAL, "p01_7.png has no partner");
}

static void lists_keep_an_order_that_was_chosen(void **state)
{
	const char *sources;

	write_files("i/#.png");
	write_files("m/#_mask.png");
	sources = text("%s|%s", sorted_side("l", "i/*"), sorted_side("r", "m/*"));
	assert_int_equal(count_wrong(sources, "l.image", "r.image"), 0);
	assert_fails(try_joining("i/{1,2}.png", "m/{2,1}_mask.png"), EINVAL, "in another order");
	sources = text("%s|%s", side("l", "i/{1,2}.png"), side("r", "i/{2,1}.png"));
	assert_int_equal(count_wrong(sources, "l.image", "r.image"), 2);
	sources = text("%s|%s", side("l", "i/{1..3}.png"), side("r", "m/{2..4}_mask.png"));
	assert_int_equal(count_wrong(sources, "l.image", "r.image"), 3);
	sources = text("l=%s|r=%s", write_text("l.lst", "i/1.png\ni/2.png\n"),
		       write_text("r.lst", "m/2_mask.png\nm/1_mask.png\n"));
	assert_int_equal(count_wrong(sources, "l", "r"), 2);
}

static void shards_are_paired_by_name_if_their_lengths_agree(void **state)
{
	write_text("x/1.txt", "a\nb\n");
	write_text("x/10.txt", "c\n");
	write_text("y/1_y.txt", "a\nb\n");
	write_text("y/10_y.txt", "c\n");
	assert_int_equal(count_wrong(text("%s|%s", side("l", "x"), side("r", "y")), "l", "r"), 0);
	write_text("y/1_y.txt", "a\n");
	write_text("y/10_y.txt", "b\nc\n");
	assert_fails(try_joining("x", "y"), EINVAL, "x/1.txt would be paired with");
	assert_int_equal(
		count_wrong(text("%s|%s", side("l", "x"), side("r", "y/{1,10}_y.txt")), "l", "r"),
		0);
}

static void a_column_of_names_gives_the_order(void **state)
{
	static const char *const cases[][3] = {
		{ "a.csv", "row,file,y\n", "#,i/#.png,#\n" },
		{ "b.csv", "id,y\n", "#,#\n" },
		{ "c.jsonl", "", "{\"file\": \"#.jpg\", \"y\": \"#\"}\n" },
	};

	write_files("i/#.png");
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		const char *rows = cases[i][1];
		struct rf_dataset *dataset;

		for (int number = 1; number <= COUNT; number++)
			rows = text("%s%s", rows, name_of(cases[i][2], number));
		write_text(cases[i][0], rows);
		dataset = open_dataset(text("%s|%s", side("l", cases[i][0]), side("r", "i")), "");
		assert_bytes(dataset, 1, "r.image", "2");
		assert_bytes(dataset, 9, "r.image", "10");
		rf_dataset_close(dataset);
		assert_fails(try_joining("i", cases[i][0]), EINVAL, "give it as the first source");
		assert_ok(try_joining("i/{1..12}.png", cases[i][0]));
	}
}

/* They may be the images' numbers, or only what pandas wrote for rows that are in sorted order. */
static void row_numbers_settle_nothing(void **state)
{
	const char *rows = "row,y\n";

	write_files("i/#.png");
	write_text("i/0.png", "0");
	for (int number = 0; number <= COUNT; number++)
		rows = text("%s%d,cat\n", rows, number);
	write_text("a.csv", rows);
	assert_fails(try_joining("a.csv", "i"), EINVAL, "as a file list");
	assert_ok(try_joining("a.csv", "i/{0..12}.png"));
}

TEST_MAIN(TEST(files_are_paired_by_name), TEST(files_without_partners_are_refused),
	  TEST(lists_keep_an_order_that_was_chosen),
	  TEST(shards_are_paired_by_name_if_their_lengths_agree),
	  TEST(a_column_of_names_gives_the_order), TEST(row_numbers_settle_nothing))
