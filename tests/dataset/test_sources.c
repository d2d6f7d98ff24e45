#include <sys/stat.h>

#include "dataset/sources/braces.h"
#include "support/samples.h"

static const char *write_bytes(const char *name, const char *values)
{
	return write_npy(
		name,
		text("{'descr': '|u1', 'fortran_order': False, 'shape': (%zu,)}", strlen(values)),
		values, strlen(values));
}

/* One character for each sample. */
static const char *spell(const char *sources, const char *field)
{
	struct rf_dataset *dataset = open_dataset(sources, "");
	const char *spelt = "";

	for (uint64_t i = 0; i < rf_dataset_sample_count(dataset); i++)
		spelt = text("%s%s", spelt, (const char *)read_value(dataset, i, field).data);
	rf_dataset_close(dataset);
	return spelt;
}

static void braces_expand_as_in_a_shell(void **state)
{
	static const char *const cases[][2] = {
		{ "s-{008..011}.x", "s-008.x s-009.x s-010.x s-011.x " },
		{ "{9..10}{a,b}", "9a 9b 10a 10b " },
		{ "{2..0}", "2 1 0 " },
		{ "{a,{b,c}d,}", "a bd cd  " },
		{ "{a}{1..}{,", "{a}{1..}{, " },
	};
	string_vec expansions = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		const char *joined = "";

		assert_ok(braces_expand(cases[i][0], &expansions));
		vec_each (expansion, &expansions)
			joined = text("%s%s ", joined, *expansion);
		assert_string_equal(joined, cases[i][1]);
		strings_free(&expansions);
	}
	assert_fails(braces_expand("{0..99999999999}", &expansions), E2BIG, "1000000 expansions");
	strings_free(&expansions);
}

static void patterns_and_folders_are_read_end_to_end(void **state)
{
	write_bytes("d/10.npy", "ab");
	write_bytes("d/11.npy", "");
	write_bytes("d/9.npy", "c");
	write_bytes("d/LICENSE_PLATES.npy", "d");
	write_bytes("d/Z.npy", "e");
	write_text("d/.DS_Store", "litter");
	write_text("d/README.md", "words");
	assert_string_equal(spell(scratch("d"), "data"), "abcde");
	assert_string_equal(spell(scratch("d/*"), "data"), "abcde");
	assert_string_equal(spell(scratch("d/{9..11}.npy"), "data"), "cab");
	assert_string_equal(spell(text("%s|%s", scratch("d/Z.npy"), scratch("d/1?.npy")), "data"),
			    "eab");
	assert_fails(try_reading(scratch("d/{9..12}.npy"), ""), ENOENT, "d/12.npy: No such file");
	assert_fails(try_reading(scratch("d/*.rec"), ""), ENOENT, "d/*.rec: no data file matches");
	/* Passing over this would shorten the epoch without a word. */
	write_text("d/12.npy", "\x01\x02\x03 damaged");
	assert_fails(try_reading(scratch("d"), ""), ENOTSUP,
		     "12.npy: not in a format that ringfeed reads");
}

static void sidecars_are_not_data(void **state)
{
	struct records records = { .count = 3, .least = 4 };
	struct rf_dataset *dataset;

	write_records(&records, "d/a");
	write_records(&records, "d/b");
	write_text("d/a.lst", "0\t0\tx.jpg\n");
	dataset = open_dataset(scratch("d/*"), "");
	assert_int_equal(rf_dataset_sample_count(dataset), 6);
	rf_dataset_close(dataset);
}

static void a_real_name_heartbeats_a_pattern(void **state)
{
	write_bytes("split=train/{a,b}[1].npy", "xy");
	in_child {
		require(chdir(scratch("")) == 0);
		assert_string_equal(spell("split=train/{a,b}[1].npy", "data"), "xy");
		assert_string_equal(spell("split=train/*.npy", "data"), "xy");
		assert_string_equal(spell("x=split=train", "x"), "xy");
	}
}

static void named_sources_join_as_fields(void **state)
{
	struct records records = { .count = 3, .least = 4 };
	const char *joined;
	struct rf_dataset *dataset;

	write_records(&records, "a");
	joined = text("x=%s|y=%s|x=%s|r=%s", write_bytes("1.npy", "ab"),
		      write_bytes("2.npy", "ABC"), write_bytes("3.npy", "c"), records.path);
	assert_string_equal(spell(joined, "x"), "abc");
	assert_string_equal(spell(joined, "y"), "ABC");
	dataset = open_dataset(joined, "fields=r.label,y");
	assert_array(dataset, 2, "r.label", "float32", float, 2);
	rf_dataset_close(dataset);
	assert_fails(try_reading(joined, "fields=r.lable"), EINVAL,
		     "there is no 'r.lable' among x, y, r.image, r.label; did you mean 'r.label'?");
	assert_fails(try_reading(text("%s|label=%s", records.path, scratch("2.npy")), ""), EINVAL,
		     "two sources give a field named label");
	assert_fails(try_reading(text("x=%s|y=%s", scratch("1.npy"), scratch("2.npy")), ""), EINVAL,
		     text("joined sources differ in length: %s has 2 samples, but %s has 3",
			  scratch("1.npy"), scratch("2.npy")));
}

static void files_that_dont_belong_together_are_refused(void **state)
{
	struct records records = { .count = 3, .least = 4 };
	const char *bytes = write_bytes("1.npy", "ab");
	const char *rows = write_npy(
		"2.npy", "{'descr': '|u1', 'fortran_order': False, 'shape': (1, 2)}", "ab", 2);

	write_records(&records, "a");
	assert_fails(try_reading(text("%s|%s", bytes, rows), ""), EINVAL,
		     "2.npy: it holds data as uint8[2], but");
	assert_fails(try_reading(text("%s|%s", bytes, records.path), ""), EINVAL,
		     "a.rec: it is recordio, but");
	assert_fails(try_reading(bytes, "format=idx"), EBADMSG, "1.npy: not in the idx format");
	assert_fails(try_reading(bytes, "format=recordIO"), EINVAL, "did you mean 'recordio'?");
}

static void what_isnt_a_file_is_refused_at_once(void **state)
{
	require(mkfifo(scratch("pipe"), 0600) == 0 && mkdir(scratch("empty"), 0700) == 0);
	assert_fails(try_reading(scratch("pipe"), ""), EINVAL, "pipe: not a regular file");
	assert_fails(try_reading(scratch("empty"), ""), ENOENT,
		     "empty: the folder holds no data files");
	assert_fails(try_reading("", ""), EINVAL, "empty path");
	assert_fails(rf_dataset_open(NULL, NULL, &(struct rf_dataset *){ NULL }), EINVAL,
		     "no source was given");
}

static void a_glob_fails_where_it_cannot_look(void **state)
{
	write_bytes("a/p.npy", "a");
	write_bytes("b/p.npy", "b");
	write_bytes("c/other.npy", "c");
	assert_string_equal(spell(scratch("*/p.npy"), "data"), "ab");
	/* A loop fails for root too, as a denied permission wouldn't. */
	require(symlink("loop", scratch("loop")) == 0);
	assert_fails(try_reading(scratch("*/p.npy"), ""), ELOOP, "loop/p.npy");
	assert_fails(try_reading(scratch("*/p*"), ""), ELOOP, "loop/");
}

TEST_MAIN(TEST(a_glob_fails_where_it_cannot_look), TEST(braces_expand_as_in_a_shell),
	  TEST(patterns_and_folders_are_read_end_to_end), TEST(sidecars_are_not_data),
	  TEST(a_real_name_heartbeats_a_pattern), TEST(named_sources_join_as_fields),
	  TEST(files_that_dont_belong_together_are_refused),
	  TEST(what_isnt_a_file_is_refused_at_once))
