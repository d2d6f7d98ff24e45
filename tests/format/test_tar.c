#include "format/archives.h"

static void neighbours_with_one_key_make_a_sample(void **state)
{
	const char *path = WRITE("a.tar", USTAR, { "a.b/C.seg.PNG", "mask" },
				 { "a.b/C.cls", " 7\n" }, { "a.b/C.json", "{}" },
				 { "d.txt.gz", "zipped" }, { "d.json", "" }, { "a.b/C.cls", "-2" });
	struct rf_dataset *dataset = open_dataset(path, "");

	assert_string_equal(keys_of(path, ""), "a.b/C;d;a.b/C;");
	assert_string_equal(read_value(dataset, 0, "__key__").type, "text");
	assert_bytes(dataset, 0, "seg.png", "mask");
	assert_bytes(dataset, 0, "json", "{}");
	assert_array(dataset, 0, "cls", "int64", int64_t, 7);
	assert_bytes(dataset, 1, "txt.gz", "zipped");
	assert_bytes(dataset, 1, "seg.png", "");
	assert_array(dataset, 1, "cls", "int64", int64_t, -1);
	assert_array(dataset, 2, "cls", "int64", int64_t, -2);
	rf_dataset_close(dataset);

	WRITE("b.tar", GNU, { "e.webp", "other" });
	assert_string_equal(keys_of(scratch("{a,b}.tar"), ""), "a.b/C;d;a.b/C;e;");
}

/* `names` are separated by commas. */
static const char *write_named(const char *name, const char *names)
{
	struct archive archive = { create_file(name), USTAR };

	for (char *rest = (char *)text("%s", names); rest;)
		put_file(&archive, strsep(&rest, ","), "1");
	put_end(&archive);
	fclose(archive.stream);
	return scratch(name);
}

static void parts_of_samples_are_refused_with_the_cause(void **state)
{
	static const char *const cases[][2] = {
		{ "b.txt,a.wav,c.txt,b.wav,a.txt,c.wav", "--sort=name" },
		{ "a.jpg,a.cls,b.jpg,c.jpg,c.cls,b.cls", "'b.jpg' and 'b.cls' are of one sample" },
		{ "a.jpg,b.jpg,a.seg.png,b.seg.png", "--sort=name" },
		{ "a.jpg,a.txt,Mr. X.jpg,Mr. X.txt", "'Mr. X.jpg' has a dot in its base name" },
		{ "a.jpg,Mr. X.jpg,Mr. Y.jpg", "'Mr. X.jpg' has a dot" },
		{ "a_jpg.rf.f1.jpg,a_jpg.rf.f1.txt,b_jpg.rf.e2.jpg,b_jpg.rf.e2.txt", "has a dot" },
		{ "a_1.5.wav,b_2.5.wav,c_1.7.wav,d_2.7.wav", "has a dot" },
		{ "img.1.jpg,img.1.txt,img.2.jpg,img.2.txt",
		  "the field '1.jpg' of the sample 'img'" },
		{ "images/1.jpg,images/2.jpg,labels/1.txt,labels/2.txt", "in different folders" },
		{ "1.jpg,1_mask.png,2.jpg,2_mask.png", "_mask.png'" },
		{ "1.png,1_mask.png,2.png,2_mask.png", "_mask.png'" },
		{ "al_b.png,al_b-seg.png,cy.png,cy-seg.png", "-seg.png'" },
		{ "img_1.png,img_2.png,mask_1.png,mask_2.png", "'mask_" },
		{ "images/1.jpg,images/2.jpg,masks/1_m.png,masks/2_m.png", "_m.png'" },
		{ "a/1_x.wav,a/2_x.wav,b/1_y.txt,b/2_y.txt", "_y.txt'" },
		{ "seg/images/1.png,seg/images/2.png,seg/masks/1.png,seg/masks/2.png", "masks/" },
		{ "README.md,1.jpg,1.cls,2.jpg,2.cls",
		  "'README.md' would be a sample with no jpg" },
		{ "1.jpg,2.png,3.jpg,4.png,all.csv", "'all.csv' would be a sample" },
		{ "1.jpg,1.txt,2.jpg,2.txt,classes.txt", "'classes.txt' would be a sample" },
		{ "1.json,2.json,d/README.md", "'d/README.md' would be a sample with no json" },
		{ "cat.a.jpg,cat.a.cls,cat.b.jpg,cat.b.cls,cat.c.jpg,cat.c.cls,dog.a.jpg,dog.a.cls",
		  "'cat.a.jpg' has a dot" },
		{ "2020.01.jpg,2020.02.jpg", "'2020.01.jpg' has a dot" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		const char *path = write_named(text("%zu.tar", i), cases[i][0]);

		assert_fails(try_reading(path, ""), EINVAL, cases[i][1]);
		assert_fails(try_reading(path, "on_error=skip"), EINVAL, cases[i][1]);
		if (i < 3)
			assert_fails(try_reading(path, "format=tar"), EINVAL, cases[i][1]);
		else
			assert_ok(try_reading(path, "format=tar"));
	}
	assert_int_equal(ringfeed("verify 0.tar").status, 1);
	write_file("0.tar.idx", (uint64_t[]){ 0, 1024, 2048, 3072, 4096, 5120, 6144 }, 56);
	assert_fails(try_reading(scratch("0.tar"), ""), EINVAL, "--sort=name");
}

static void a_sample_in_two_archives_is_refused(void **state)
{
	static const char *const cases[][3] = {
		{ "a.jpg,a.txt,b.jpg", "b.txt,c.jpg,c.txt", "'b.jpg' in" },
		{ "a.jpg,b.jpg,c.jpg", "a.cls,b.cls,c.cls", "'a.cls' in" },
		{ "a.jpg,b.png", "a.jpg,c.png,d.jpg" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		size_t size;
		const char *second = read_file(write_named("second", cases[i][1]), &size);
		const char *folder = scratch(text("%zu", i));

		write_named(text("%zu/0.tar", i), cases[i][0]);
		write_gzip(text("%zu/1.tgz", i), second, size);
		for (int pass = 0; cases[i][2] && pass < 2; pass++)
			assert_fails(try_reading(folder, ""), EINVAL, cases[i][2]);
		assert_int_equal(ringfeed("verify %s", folder).status, cases[i][2] != NULL);
		assert_ok(try_reading(folder, "format=tar"));
	}
	assert_ok(try_reading(text("x=%s|y=%s", scratch("1/0.tar"), scratch("1/1.tgz")), ""));
}

static void views_are_judged_by_all_the_archives(void **state)
{
	write_named("0.tar", "ant.0.jpg,ant.1.jpg,bee.0.jpg,bee.1.jpg");
	write_named("1.tar", "cat.0.jpg,cat.1.jpg");
	assert_string_equal(keys_of(scratch("*.tar"), ""), "ant;bee;cat;");
	assert_fails(try_reading(scratch("1.tar"), ""), EINVAL, "1.tar: 'cat.0.jpg' has a dot");
	assert_int_equal(ringfeed("verify 1.tar").status, 1);
}

static void an_archive_of_files_but_no_samples_is_refused(void **state)
{
	write_named("a.tar", "a.txt");
	write_named("b.tar", "0001,0002");
	assert_fails(try_reading(scratch("*.tar"), ""), ENODATA, "b.tar: it has no samples");
	assert_string_equal(keys_of(scratch("*.tar"), "format=tar"), "a;");
}

static void optional_files_and_dotted_fields_still_make_samples(void **state)
{
	static const char *const cases[][2] = {
		{ "b.jpg,b.txt,a.jpg,c.jpg,c.seg.png", "b;a;c;" },
		{ "a.jpg,b.png,c.txt.gz,d.json.gz", "a;b;c;d;" },
		{ "a.jpg,a.txt,b.png,a.jpg,a.txt", "a;b;a;" },
		{ "a.left.jpg,a.right.jpg,b.left.jpg,c.right.jpg", "a;b;c;" },
		{ "a.left.jpg,a.right.jpg", "a;" },
		{ "a.0.jpg,a.1.jpg,a.2.jpg,a.json", "a;" },
		{ "a.0.jpg,a.1.jpg,b.0.jpg,c.0.jpg,c.1.jpg,c.2.jpg", "a;b;c;" },
		{ "a.input.jpg,b.input.png", "a;b;" },
		{ "x/1.jpg,x/2.jpg,x/3.jpg,y/1.png,y/2.jpg,y/3.jpg", "x/1;x/2;x/3;y/1;y/2;y/3;" },
		{ "cat/1.png,cat/2.png,dog/1.png,dog/2.png", "cat/1;cat/2;dog/1;dog/2;" },
		{ "x/1.jpg,x/2.png,x/3.jpg,y/1.png,y/2.jpg,y/3.png", "x/1;x/2;x/3;y/1;y/2;y/3;" },
		{ "mask/1.png,mask/2.png,nomask/1.png,nomask/2.png",
		  "mask/1;mask/2;nomask/1;nomask/2;" },
		{ "img_1.jpg,img_2.png,img_3.jpg,img_4.png", "img_1;img_2;img_3;img_4;" },
		{ "2020_sea.jpg,2020_hill.png", "2020_sea;2020_hill;" },
		{ "1.jpg,1_flip.jpg,2.jpg,2_flip.jpg", "1;1_flip;2;2_flip;" },
		{ "1.jpg,1.txt,2.jpg,3.jpg,4.jpg,5.txt", "1;2;3;4;5;" },
		{ "s1.0.jpg,s1.1.jpg,s1.2.jpg,s1.3.jpg,s1.4.jpg,"
		  "s2.0.jpg,s2.1.jpg,s2.2.jpg,s2.3.jpg,s2.4.jpg",
		  "s1;s2;" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_string_equal(keys_of(write_named(text("%zu.tar", i), cases[i][0]), ""),
				    cases[i][1]);
}

static void litter_neither_splits_nor_makes_samples(void **state)
{
	const char *path =
		WRITE("a.tar", USTAR, { "pax_global_header", pax_record("comment=abc"), 'g' },
		      { "d.d/", NULL, '5' }, { "old.d/" }, { "d/._x.cls", "fork" },
		      { "d/x.cls", "1" }, { "d/._x.jpg", "fork" }, { "d/.DS_Store", "view" },
		      { "d/PaxHeader/x.jpg", "pax" }, { "./PaxHeaders.123/x.jpg", "pax" },
		      { "README", "words" }, { "d/Thumbs.db", "db" }, { "__meta__/a.json", "{}" },
		      { "d/y.jpg", NULL, '2' }, { "d/z.jpg", NULL, '1', .size = "00000001000" },
		      { "d/x.jpg", "image", '7' }, { "__MACOSX/d/._x.jpg", "fork" });
	struct rf_dataset *dataset = open_dataset(path, "format=tar");

	assert_fails(try_reading(path, ""), ENOTSUP, "'d/y.jpg' is a link");
	assert_string_equal(
		keys_of(WRITE("b.tar", USTAR, { "latest", NULL, '2' }, { "a.txt", "1" }), ""),
		"a;");
	assert_string_equal(keys_of(path, "format=tar"), "d/x;");
	assert_bytes(dataset, 0, "jpg", "image");
	assert_array(dataset, 0, "cls", "int64", int64_t, 1);
	rf_dataset_close(dataset);
	assert_contains(ringfeed("info a.tar --format tar").err, "passing over its links (2)");
}

static void names_and_sizes_come_in_every_form(void **state)
{
	const char *full = text("%096d.txt", 0);
	struct rf_dataset *dataset;

	WRITE("a.tar", USTAR, { "a.txt", "1", .prefix = "pre/fix" }, { full, "2" },
	      { "\xc3\xa9.txt", "3", .has_signed_sum = true },
	      { "b.txt", "four", .size = "\x80\0\0\0\0\0\0\0\0\0\0\4" },
	      { "\xe9t\xe9.txt", "five", .size = "         4  " },
	      { "h", text("%s%s", pax_record("size=3"), pax_record("path=d=\n.txt")), 'x' },
	      { "unused.bin", "six", .size = "00000000000" });
	assert_string_equal(keys_of(scratch("a.tar"), ""),
			    text("pre/fix/a;%.96s;\xc3\xa9;b;\\xe9t\\xe9;d=\n;", full));
	dataset = open_dataset(scratch("a.tar"), "");
	assert_bytes(dataset, 3, "txt", "four");
	assert_bytes(dataset, 4, "txt", "five");
	assert_bytes(dataset, 5, "txt", "six");
	rf_dataset_close(dataset);

	WRITE("b.tar", GNU, { "a.txt", "1", .prefix = "14712345670" }, { "l", "b.txt", 'L' },
	      { "k", "target", 'K' }, { "unused.bin", "2" });
	assert_string_equal(keys_of(scratch("b.tar"), ""), "a;b;");
}

static void what_cannot_be_read_is_refused_by_name(void **state)
{
	const struct {
		struct member first;
		int code;
		const char *message;
	} cases[] = {
		{ { "a.bin", "x", 'S' }, ENOTSUP, "sparse" },
		{ { "h", pax_record("GNU.sparse.major=1"), 'x' }, ENOTSUP, "sparse" },
		{ { "h", pax_record("path=a.b"), 'g' }, ENOTSUP, "global pax header" },
		{ { "h", text("%05000d", 0), 'L' }, ENOTSUP, "over the limit of 4096" },
		{ { "h", "99 path=a\n", 'x' }, EBADMSG, "pax header is malformed" },
		{ { "h", pax_record("size=1e3"), 'x' }, EBADMSG, "size is malformed" },
		{ { "a.bin", .size = "\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff" },
		  EBADMSG,
		  "size is malformed" },
		{ { "z.TXT", "twice" }, EBADMSG, "z.txt: the sample has two files" },
		{ { "z.cls", "cat" }, EBADMSG, "z.cls" },
		{ { "z.pkl", "pickle" }, ENOTSUP, "pickle" },
		{ { "z.state.PTH.gz", "pickle" }, ENOTSUP, "pickle" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_fails(try_reading(WRITE(text("%zu.tar", i), GNU, cases[i].first,
					       { "z.txt", "text" }),
					 ""),
			     cases[i].code, cases[i].message);
	assert_ok(try_reading(scratch("8.tar"), "fields=txt"));
	assert_ok(try_reading(scratch("9.tar"), "fields=txt"));
}

static void random_archives_round_trip(void **state)
{
	for (uint64_t seed = 0; seed < 8; seed++) {
		struct numbered set = { .count = 1 + seed * 5, .dialect = seed % 4, .seed = seed };
		const char *content;
		size_t size;

		write_numbered(&set, text("%lu", seed));
		check_numbered(&set, "", SIZE_MAX);
		content = read_file(set.path, &size);
		set.path = write_gzip(text("%lu.tgz", seed), content, size);
		check_numbered(&set, "", SIZE_MAX);
	}
}

static void truncation_is_never_silent(void **state)
{
	struct numbered set = { .count = 4, .dialect = PAX };
	size_t whole = set.count;

	write_numbered(&set, "a.tar");
	for (uint64_t size = set.starts[4] + 2 * BLOCK; size > set.starts[1]; size -= BLOCK / 2) {
		require(truncate(set.path, (off_t)size) == 0);
		if (size > set.starts[4]) {
			assert_string_equal(ringfeed("info a.tar").err, "");
		} else if (size == set.starts[whole]) {
			assert_fails(try_reading(set.path, "on_error=skip"), EBADMSG,
				     "no end marker");
			assert_int_equal(ringfeed("verify a.tar").status, 1);
			set.count = whole--;
			check_numbered(&set, "format=tar", SIZE_MAX);
			write_index(&set, "a.idx", 0, set.count);
			check_numbered(&set, "", SIZE_MAX);
			require(unlink(scratch("a.idx")) == 0);
		} else {
			assert_fails(try_reading(set.path, "on_error=skip"), EBADMSG, "truncated");
			assert_int_equal(ringfeed("verify a.tar").status, 1);
		}
	}
}

static void nothing_after_an_end_marker_is_lost_silently(void **state)
{
	struct archive archive = { create_file("a.tar"), GNU };

	for (int i = 0; i < 3; i++) {
		put_file(&archive, i ? "b.txt" : "a.txt", "text");
		put_end(&archive);
	}
	fputs("a signature", archive.stream);
	fclose(archive.stream);
	assert_string_equal(keys_of(scratch("a.tar"), ""), "a;b;b;");
	assert_contains(ringfeed("info a.tar").err, "another archive follows");
	assert_contains(ringfeed("info a.tar").err, "follow the end of the archive");

	write_file("empty.tar", (char[20 * BLOCK]){ 0 }, 20 * BLOCK);
	assert_string_equal(keys_of(scratch("{empty,a}.tar"), ""), "a;b;b;");

	require(truncate(WRITE("unfinished.tar", GNU, { "a.txt", "1" }), MIB) == 0);
	assert_fails(try_reading(scratch("unfinished.tar"), ""), EBADMSG, "of zeroes follow");
	assert_string_equal(keys_of(scratch("unfinished.tar"), "format=tar"), "a;");
}

/* One of the headers of a sample's two files, or of their extensions. */
static uint64_t pick_header(const struct numbered *set, size_t sample, uint64_t key)
{
	size_t file = key & 1;
	uint64_t start = file ? set->data[sample][0] + BLOCK : set->starts[sample];

	return key & 2 ? start : set->data[sample][file] - BLOCK;
}

static void a_damaged_header_costs_its_own_sample(void **state)
{
	for (uint64_t seed = 0; seed < 160; seed++) {
		struct numbered set = { .count = 5, .dialect = seed % 4, .seed = seed };
		uint64_t key = key_derive(seed, 1000);
		size_t sample = key % set.count;
		uint64_t at;

		write_numbered(&set, text("%lu.tar", seed));
		at = pick_header(&set, sample, key >> 8) + (key >> 16) % 148;
		overwrite(set.path, at, &(char){ (char)(read_text(set.path)[at] ^ 1 << seed % 7) },
			  1);
		assert_fails(try_reading(set.path, "format=tar"), EBADMSG, "fails its checksum");
		check_numbered(&set, "format=tar on_error=skip", sample);
	}
}

static void zeroed_headers_are_damage_and_not_the_end(void **state)
{
	struct numbered set = { .count = 9 };
	static const char zeroes[16 * KIB];

	write_numbered(&set, "a.tar");
	overwrite(set.path, set.starts[2], zeroes, BLOCK);
	assert_fails(try_reading(set.path, ""), EBADMSG, "after sample 1 ('a b/001'): zeroes");
	check_numbered(&set, "on_error=skip", 2);
	overwrite(set.path, set.starts[2], zeroes, set.starts[6] - set.starts[2]);
	assert_fails(try_reading(set.path, "on_error=skip"), EBADMSG, "too much to be one sample");

	WRITE("b.tar", USTAR, { "a.txt", "1" }, { "b.txt", text("%02000d", 0) });
	overwrite(scratch("b.tar"), 2 * BLOCK, zeroes, 2 * BLOCK);
	assert_fails(try_reading(scratch("b.tar"), ""), EBADMSG, "zeroes stand where");
}

static void an_archive_within_a_damaged_member_gives_no_samples(void **state)
{
	struct archive archive = { create_file("a.tar"), USTAR };
	struct rf_dataset *dataset;

	put_file(&archive, "a.tar", "first");
	put_raw(&archive, (struct member){ "b.tar", .size = "00000004000" });
	put_file(&archive, "inner1.txt", "text");
	put_file(&archive, "inner2.txt", "text");
	put_file(&archive, "c.tar", "last");
	put_end(&archive);
	fclose(archive.stream);
	overwrite(scratch("a.tar"), 2 * BLOCK, "!", 1);
	dataset = open_dataset(scratch("a.tar"), "on_error=skip");
	assert_int_equal(rf_dataset_sample_count(dataset), 3);
	assert_bytes(dataset, 2, "tar", "last");
	rf_dataset_close(dataset);
}

static void a_class_can_be_taken_as_text(void **state)
{
	const char *path = WRITE("a.tar", USTAR, { "a.cls", "n01440764" }, { "b.txt", "x" });
	struct rf_dataset *dataset = open_dataset(path, "dtype=cls:text");

	assert_value(dataset, 0, "cls", "text", "n01440764", 9);
	assert_value(dataset, 1, "cls", "text", "", 0);
	rf_dataset_close(dataset);
	assert_fails(try_reading(path, ""), EBADMSG, "dtype=cls:text");
}

static void samples_with_a_class_can_be_measured(void **state)
{
	const char *path = WRITE("a.tar", USTAR, { "a.cls", "1" }, { "a.txt", "xyz" });

	assert_ok(try_reading(path, "buckets=2 length_field=txt"));
}

static void samples_are_measured_by_their_text_and_never_by_their_key(void **state)
{
	WRITE("a.tar", USTAR, { "a.jpg", "a long image" }, { "a.txt", "caption" });
	WRITE("b.tar", USTAR, { "a long key.wav", "sound" });
	assert_contains(ringfeed("dump a.tar --max-tokens 4").err, "takes 7 tokens");
	assert_contains(ringfeed("dump b.tar --max-tokens 4").err, "takes 5 tokens");
}

TEST_MAIN(TEST(neighbours_with_one_key_make_a_sample),
	  TEST(parts_of_samples_are_refused_with_the_cause),
	  TEST(a_sample_in_two_archives_is_refused), TEST(views_are_judged_by_all_the_archives),
	  TEST(an_archive_of_files_but_no_samples_is_refused),
	  TEST(optional_files_and_dotted_fields_still_make_samples),
	  TEST(litter_neither_splits_nor_makes_samples), TEST(names_and_sizes_come_in_every_form),
	  TEST(what_cannot_be_read_is_refused_by_name), TEST(random_archives_round_trip),
	  TEST(truncation_is_never_silent), TEST(nothing_after_an_end_marker_is_lost_silently),
	  TEST(a_damaged_header_costs_its_own_sample),
	  TEST(zeroed_headers_are_damage_and_not_the_end),
	  TEST(an_archive_within_a_damaged_member_gives_no_samples),
	  TEST(a_class_can_be_taken_as_text), TEST(samples_with_a_class_can_be_measured),
	  TEST(samples_are_measured_by_their_text_and_never_by_their_key))
