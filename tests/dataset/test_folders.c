#include <sys/resource.h>
#include <sys/stat.h>

#include "support/samples.h"

/* Each file holds its own name. */
static void write_images(const char *folder, const char *names)
{
	char *rest = (char *)text("%s", names);

	while (rest) {
		const char *name = strsep(&rest, "|");

		write_text(text("%s/%s", folder, name), name);
	}
}

static const char *spell_sample(const struct rf_batch *batch, size_t row)
{
	const struct rf_field *label = rf_batch_field(batch, "label");
	size_t size;
	const char *image = rf_field_sample(rf_batch_field(batch, "image"), row, &size);

	return label ? text("%.*s=%ld ", (int)size, image, ((const int64_t *)label->data)[row])
		     : text("%.*s ", (int)size, image);
}

/* "name=label name=label ", through a real loader. */
static const char *spell(const char *source, const char *settings)
{
	struct rf_options options = options_from(settings);
	struct rf_loader *loader;
	struct rf_batch *batch;
	const char *spelt = "";
	int result;

	assert_ok(rf_open(source, &options, &loader));
	while ((result = rf_next(loader, &batch)) > 0) {
		for (size_t row = 0; row < rf_batch_size(batch); row++)
			spelt = text("%s%s", spelt, spell_sample(batch, row));
		rf_batch_release(batch);
	}
	assert_ok(result);
	rf_close(loader);
	return spelt;
}

static void the_order_is_torchvisions(void **state)
{
	need_engine(*state);
	write_images("d", "a/z.png|a/sub/b.JPG|a/sub.x/a.jpg|a/sub/deep/a.jpg|10/x.webp|2/x.bmp|"
			  "Z/é è.jpeg|cover.jpg|a/notes.txt");
	assert_string_equal(spell(scratch("d"), text("batch_size=3 engine=%s", (char *)*state)),
			    "10/x.webp=0 2/x.bmp=1 Z/é è.jpeg=2 a/z.png=3 a/sub/b.JPG=3 "
			    "a/sub.x/a.jpg=3 a/sub/deep/a.jpg=3 ");
}

static void assert_path(const char *source, uint64_t sample, const char *name)
{
	struct rf_dataset *dataset = open_dataset(scratch(source), "fields=__path__");

	assert_value(dataset, sample, "__path__", "text", scratch(name), strlen(scratch(name)));
	rf_dataset_close(dataset);
}

static void a_path_is_the_images_own_or_its_shards(void **state)
{
	write_images("d", "a/1.jpg|b/sub/é 2.jpg");
	write_text("d.txt", text("d/b/sub/é 2.jpg 0\n%s 1\n", scratch("d/a/1.jpg")));
	assert_int_equal(ringfeed("pack d s0.tar").status + ringfeed("pack d s1.tar").status, 0);
	assert_path("d", 1, "d/b/sub/é 2.jpg");
	assert_path("d/", 0, "d/a/1.jpg");
	assert_path("d/*/*.jpg", 0, "d/a/1.jpg");
	assert_path("d.txt", 0, "d/b/sub/é 2.jpg");
	assert_path("d.txt", 1, "d/a/1.jpg");
	assert_path("s*.tar", 1, "s0.tar");
	assert_path("s*.tar", 2, "s1.tar");
	assert_contains(ringfeed("dump d --batch-size 2 --fields __path__,label").out,
			text("\"label\": 1, \"__path__\": \"%s\"}", scratch("d/b/sub/é 2.jpg")));
	assert_int_equal(count_occurrences(ringfeed("dump d").out, "__path__"), 0);
}

static void labels_alone_open_no_file(void **state)
{
	need_engine(*state);
	write_images("d", "a/1.jpg|b/2.jpg");
	assert_int_equal(ringfeed("index d").status, 0);
	require(truncate(scratch("d/b/2.jpg"), 0) == 0);
	assert_contains(ringfeed("dump d --fields label --engine %s", (char *)*state).out,
			"\"label\": 1");
	assert_contains(ringfeed("dump d --engine %s", (char *)*state).err, "empty");
}

static void litter_and_loops_change_nothing(void **state)
{
	write_images("d", "a/1.jpg|b/2.jpg|a/._1.jpg|.DS_Store|__MACOSX/a/._1.jpg|.git/config|"
			  ".ipynb_checkpoints/3.png|a/.ipynb_checkpoints/1-checkpoint.jpg|"
			  "b/@eaDir/2.jpg/THUMB.jpg|b/.trashed-4.jpg|__pycache__/x.pyc");
	require(symlink("..", scratch("d/a/up")) == 0 && symlink(".", scratch("d/self")) == 0 &&
		symlink("loop", scratch("d/b/loop")) == 0 &&
		symlink("loop.jpg", scratch("d/b/loop.jpg")) == 0);
	assert_string_equal(spell(scratch("d"), ""), "a/1.jpg=0 b/2.jpg=1 ");
}

static void classes_number_one_folder_as_another(void **state)
{
	write_images("train", "ant/1.jpg|bee/2.jpg|cat/3.jpg");
	write_images("val", "cat/4.jpg|ant/5.jpg");
	write_images("test", "6.jpg");
	write_text("names.txt", "\xef\xbb\xbf"
				"cat\r\nbee\r\n\r\nant");
	assert_string_equal(spell(scratch("val"), ""), "ant/5.jpg=0 cat/4.jpg=2 ");
	assert_string_equal(spell(scratch("val/*"), ""), "ant/5.jpg=0 cat/4.jpg=2 ");
	assert_string_equal(spell(scratch("val/*/*.jpg"), ""), "ant/5.jpg=0 cat/4.jpg=2 ");
	assert_string_equal(spell(scratch("val"), text("classes=%s", scratch("train"))),
			    "ant/5.jpg=0 cat/4.jpg=2 ");
	assert_string_equal(spell(scratch("val"), text("classes=%s", scratch("names.txt"))),
			    "ant/5.jpg=2 cat/4.jpg=0 ");
	assert_string_equal(spell(scratch("test"), "classes=ant,bee"), "6.jpg=-1 ");
	assert_string_equal(spell(scratch("{val,train}"), ""),
			    "ant/5.jpg=0 cat/4.jpg=2 ant/1.jpg=0 bee/2.jpg=1 cat/3.jpg=2 ");
	assert_string_equal(spell(scratch("train/*/*.jpg"), ""),
			    "ant/1.jpg=0 bee/2.jpg=1 cat/3.jpg=2 ");
	assert_fails(try_reading(scratch("train"), "classes=ant,cat"), EINVAL,
		     "class bee isn't among");
	assert_fails(try_reading(scratch("val"), "classes=ant,cat,ant"), EINVAL, "a class twice");

	require(mkdir(scratch("val/bee"), 0700) == 0);
	require(mkdir(scratch("train/dog"), 0700) == 0);
	assert_fails(try_reading(scratch("train"), ""), ENOENT,
		     "train/dog: the class has no images");
	assert_string_equal(spell(scratch("val"), text("classes=%s", scratch("val"))),
			    "ant/5.jpg=0 cat/4.jpg=2 ");
}

static void a_changed_folder_is_listed_again(void **state)
{
	write_images("d", "a/x/1.jpg");
	assert_string_equal(spell(scratch("d"), ""), "a/x/1.jpg=0 ");
	write_images("d", "a/x/0.jpg");
	assert_string_equal(spell(scratch("d"), ""), "a/x/0.jpg=0 a/x/1.jpg=0 ");
}

/* The folder's own time doesn't change, so the cached sizes are used. */
static void a_file_edited_in_place_is_read_whole(void **state)
{
	const char *settings = text("batch_size=2 engine=%s", (char *)*state);

	need_engine(*state);
	write_images("d", "a/1.jpg|a/2.jpg");
	assert_string_equal(spell(scratch("d"), settings), "a/1.jpg=0 a/2.jpg=0 ");
	overwrite(scratch("d/a/1.jpg"), 7, " has grown", 10);
	require(truncate(scratch("d/a/2.jpg"), 3) == 0);
	assert_string_equal(spell(scratch("d"), settings), "a/1.jpg has grown=0 a/2=0 ");
}

static void a_file_that_vanishes_is_a_damaged_sample(void **state)
{
	struct rf_options options = options_from(text("workers=0 engine=%s", (char *)*state));
	struct rf_loader *raising, *skipping;
	struct rf_batch *batch;

	need_engine(*state);
	write_images("d", "a/1.jpg|a/2.jpg");
	assert_ok(rf_open(scratch("d"), &options, &raising));
	options.on_error = RF_ON_ERROR_SKIP;
	assert_ok(rf_open(scratch("d"), &options, &skipping));
	require(unlink(scratch("d/a/1.jpg")) == 0);
	assert_fails(rf_next(raising, &batch), EBADMSG, "d/a/1.jpg): No such file");
	assert_int_equal(rf_next(skipping, &batch), 1);
	assert_string_equal(spell_sample(batch, 0), "a/2.jpg=0 ");
	rf_batch_release(batch);
	rf_close(raising);
	rf_close(skipping);
}

static void many_files_need_few_descriptors(void **state)
{
	const char *expected = "";

	need_engine(*state);
	for (int i = 1000; i < 1500; i++) {
		write_images("d", text("a/%d.jpg", i));
		expected = text("%sa/%d.jpg=0 ", expected, i);
	}
	in_child {
		require(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 64, 64 }) == 0);
		assert_string_equal(
			spell(scratch("d"), text("batch_size=250 engine=%s", (char *)*state)),
			expected);
	}
}

static void lists_give_files_and_labels(void **state)
{
	static const char *const cases[][3] = {
		{ "d/plain.txt", "a/1.jpg\r\n\r\nb/two 2.jpg", "a/1.jpg b/two 2.jpg " },
		{ "d/caffe.txt", "b/two 2.jpg 7\na/1.jpg\t-1\n", "b/two 2.jpg=7 a/1.jpg=-1 " },
		{ "d/mx.lst", "5\t3\ta/1.jpg\n0 \t 4 \t b/two 2.jpg\n",
		  "a/1.jpg=3 b/two 2.jpg=4 " },
		{ "d/named.lst", "a/1.jpg,sea lion\nb/two 2.jpg,ant\n",
		  "a/1.jpg=1 b/two 2.jpg=0 " },
	};
	struct rf_dataset *dataset;

	write_images("d", "a/1.jpg|b/two 2.jpg");
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_string_equal(spell(write_text(cases[i][0], cases[i][1]), ""), cases[i][2]);

	dataset = open_dataset(write_text("d/multi.lst", "0\t1\t0.5\ta/1.jpg\n"), "");
	assert_array(dataset, 0, "label", "float32[2]", float, 1, 0.5F);
	rf_dataset_close(dataset);

	write_text("away.txt", "a/1.jpg 3\n");
	assert_fails(try_reading(scratch("away.txt"), ""), ENOENT, "root changes that");
	assert_string_equal(spell(scratch("away.txt"), text("root=%s", scratch("d"))),
			    "a/1.jpg=3 ");
	assert_string_equal(spell(write_text("full.txt", scratch("d/a/1.jpg")), ""), "a/1.jpg ");
	assert_fails(try_reading(write_text("d/half.txt", "a/1.jpg 3\na/1.jpg\n"), ""), EBADMSG,
		     "record 1 at offset 10: a/1.jpg has no label");
}

static void a_folder_named_by_a_dot_keeps_its_class(void **state)
{
	write_images("bee", "1.jpg");
	assert_string_equal(spell(scratch("bee/."), "classes=ant,bee"), "1.jpg=1 ");
}

static void verify_goes_past_a_listed_path_that_is_no_file(void **state)
{
	write_images("d", "a/1.jpg");
	write_text("d/bad.lst", "a\t0\na/1.jpg/2.jpg\t1\ngone.jpg\t2\na/1.jpg\t3\n");
	assert_contains(ringfeed("verify d/bad.lst").out, "4 records read, 3 damaged\n");
}

static void an_index_file_is_not_taken_for_another_folder(void **state)
{
	const char *settings = text("index=%s", scratch("x.index"));

	write_text("train/a/1.jpg", "one");
	write_text("copy/a/1.jpg", "one");
	write_images("val", "a/1.jpg|a/2.jpg");
	assert_int_equal(ringfeed("index train -o x.index").status, 0);
	assert_string_equal(spell(scratch("copy"), settings), "one=0 ");
	assert_fails(try_reading(scratch("val"), settings), ESTALE, "made from other content");
}

static void a_split_follows_the_training_split_or_says_why_not(void **state)
{
	write_images("seg_Train", "ant/1.jpg|bee/2.jpg|cat/3.jpg");
	write_images("seg_Test", "cat/4.jpg");
	write_images("seg_val", "cat/5.jpg|dog/6.jpg");
	write_images("seg_dev", "unknown/7.jpg");
	write_images("pets", "cat/8.jpg");
	assert_string_equal(spell(scratch("seg_Test/"), ""), "cat/4.jpg=2 ");
	assert_fails(try_reading(scratch("seg_val"), ""), EINVAL, "class dog isn't in");
	assert_string_equal(spell(scratch("seg_dev"), ""), "unknown/7.jpg=0 ");
	assert_string_equal(spell(scratch("pets"), ""), "cat/8.jpg=0 ");
	assert_int_equal(ringfeed("pack seg_Test test.tar").status, 0);
	assert_contains(ringfeed("dump test.tar --fields cls").out, "\"cls\": 2");
}

static void splits_are_found_under_many_names(void **state)
{
	static const char *const cases[][2] = {
		{ "seg_train/seg_train", "seg_test/seg_test" },
		{ "training_set/training_set", "test_set/test_set" },
		{ "train/images", "val/images" },
		{ "TrainData", "TestData" },
		{ "train_set", "validation" },
		{ "train_aug", "val" },
		{ "train", "val_small" },
		{ "train", "later" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		write_images(text("%zu/%s", i, cases[i][0]), "a/1.jpg|b/1.jpg|c/1.jpg");
		write_images(text("%zu/%s", i, cases[i][1]), "a/1.jpg|c/1.jpg");
		assert_string_equal(spell(scratch(text("%zu/%s", i, cases[i][1])), "workers=0"),
				    "a/1.jpg=0 c/1.jpg=2 ");
	}
	write_images("5/train_raw", "a/1.jpg|c/1.jpg");
	assert_fails(try_reading(scratch("5/val"), ""), EINVAL, "train_aug or from");
	write_images("5/train", "0/1.jpg|a/1.jpg|c/1.jpg");
	assert_string_equal(spell(scratch("5/val"), ""), "a/1.jpg=1 c/1.jpg=2 ");
}

static void classes_that_are_picked_count_from_zero(void **state)
{
	write_images("train", "bird/1.jpg|cat/2.jpg|dog/3.jpg|@eaDir/4.jpg");
	write_images("val", "bird/1.jpg|cat/2.jpg|dog/3.jpg");
	assert_string_equal(spell(scratch("train/{cat,dog}"), ""), "cat/2.jpg=0 dog/3.jpg=1 ");
	assert_string_equal(spell(scratch("val/{cat,dog}"), ""), "cat/2.jpg=0 dog/3.jpg=1 ");
	assert_string_equal(spell(scratch("val/[cd]*/*.jpg"), ""), "cat/2.jpg=0 dog/3.jpg=1 ");
	assert_string_equal(spell(scratch("train/*/*.jpg"), ""),
			    "bird/1.jpg=0 cat/2.jpg=1 dog/3.jpg=2 ");
}

static void a_list_follows_the_training_list(void **state)
{
	write_images("d", "1.jpg|2.jpg");
	write_text("d/train.lst", "gone.jpg ant\ngone.jpg bee\ngone.jpg cat\n");
	write_text("d/val.lst", "1.jpg cat\n2.jpg ant\n");
	write_text("d/test.lst", "1.jpg cat\n2.jpg dog\n");
	assert_string_equal(spell(scratch("d/val.lst"), ""), "1.jpg=2 2.jpg=0 ");
	assert_fails(try_reading(scratch("d/test.lst"), ""), EINVAL, "class dog isn't in");
}

static void one_class_has_a_label_only_among_others(void **state)
{
	write_images("d", "train/a/1.jpg|train/b/1.jpg|val/b/1.jpg");
	write_images("e", "train/images/1.jpg|train/masks/1.jpg|test/images/1.jpg");
	assert_string_equal(spell(scratch("d/val/*/*.jpg"), ""), "val/b/1.jpg=1 ");
	assert_string_equal(spell(scratch("e/test/images"), ""), "test/images/1.jpg=-1 ");
	assert_contains(ringfeed("dump d/train/b --classes d/train/b").out, "\"label\": 0");
}

static void images_in_one_folder_have_no_label(void **state)
{
	write_images("d", "1.jpg|2.GIF|3.avif|4.jfif|5.heic|6.tga|7.mpo|8.dng");
	assert_string_equal(
		spell(scratch("d"), ""),
		"1.jpg=-1 2.GIF=-1 3.avif=-1 4.jfif=-1 5.heic=-1 6.tga=-1 7.mpo=-1 8.dng=-1 ");
	assert_string_equal(spell(scratch("d/*.jpg"), ""), "1.jpg=-1 ");
	write_images("tiny", "train/a/images/1.png|train/b/images/1.png|val/images/1.png");
	assert_contains(ringfeed("dump tiny/val").out, "\"label\": -1");
	assert_contains(ringfeed("dump tiny/val --format folder").out, "\"label\": 0");
	assert_int_equal(ringfeed("pack tiny/val val.tar").status, 0);
	assert_contains(ringfeed("dump val.tar --fields cls").out, "\"cls\": -1");
	assert_int_equal(ringfeed("pack d d.tar").status, 0);
	assert_contains(ringfeed("dump d.tar --fields cls").out, "\"cls\": -1");
}

static void an_index_file_misses_no_image_that_was_added(void **state)
{
	const char *settings = text("index=%s", scratch("x.index"));

	write_images("d", "a/1.jpg|a/x/2.jpg");
	assert_int_equal(ringfeed("index d -o x.index").status, 0);
	assert_null(strstr(ringfeed("info d -v --index x.index").err, "scanned"));
	write_images("d", "a/x/3.jpg|b/4.jpg");
	assert_string_equal(spell(scratch("d"), settings),
			    "a/1.jpg=0 a/x/2.jpg=0 a/x/3.jpg=0 b/4.jpg=1 ");
	assert_contains(ringfeed("info d --index x.index").err, "other images than the index");
}

static void images_named_one_by_one_are_one_source(void **state)
{
	const char *named = "{d/b/2.jpg,d/a/1.jpg,e/b/3.jpg,d/b/2.jpg}";

	write_images("d", "a/1.jpg|b/2.jpg");
	write_images("e", "b/3.jpg");
	for (int pass = 0; pass < 2; pass++)
		assert_string_equal(spell(scratch(named), ""),
				    "b/2.jpg=1 a/1.jpg=0 b/3.jpg=1 b/2.jpg=1 ");
	assert_contains(ringfeed("index d/a/1.jpg d/b/2.jpg -v -o x.index").err, "1 of 1 files");
	assert_string_equal(spell(scratch("d/*/*.jpg"), text("index=%s", scratch("x.index"))),
			    "a/1.jpg=0 b/2.jpg=1 ");
	assert_contains(ringfeed("dump d/a/1.jpg d/b/2.jpg --weights 0,1").out,
			"\"__source__\": 1");
	assert_contains(ringfeed("info d/a/1.jpg d/a/gone.jpg").err, "gone.jpg: No such file");
}

static void a_file_beside_its_compressed_copy_is_refused(void **state)
{
	write_images("d", "a.txt|a.txt.more|a.txt.zst");
	assert_fails(try_reading(scratch("d"), ""), EINVAL, "look like copies");
	assert_fails(try_reading(scratch("d/a.*"), ""), EINVAL, "a.txt.zst");
}

static void a_state_outlasts_a_repair_and_says_what_else_differs(void **state)
{
	write_images("d", "a/1.jpg|a/2.jpg|b/3.jpg");
	assert_int_equal(ringfeed("dump d --steps 1 --save-state s").status, 0);
	write_images("moved", "a/1.jpg|b/3.jpg");
	write_text("moved/a/2.png", "mended, and longer");
	assert_int_equal(count_occurrences(ringfeed("dump moved --load-state s").out, "\n"), 2);
	require(rename(scratch("moved/a/2.png"), scratch("moved/b/2.png")) == 0);
	assert_contains(ringfeed("dump moved --load-state s").err,
			text("file 2 of 3 (%s) differs", scratch("moved/b/2.png")));
	require(unlink(scratch("moved/b/2.png")) == 0);
	assert_contains(ringfeed("dump moved --load-state s").err, "an empty file in its place");
	write_text("moved/a/2.jpg", "");
	assert_contains(ringfeed("dump moved --load-state s --on-error skip").out, "\"label\": 1");
}

static void a_state_tells_other_images_from_moved_ones(void **state)
{
	static const char *const others[] = { "a/1.jpg 0\nb/1.jpg 2\n", "b/1.jpg 0\na/1.jpg 1\n" };

	write_images("d", "a/1.jpg|b/1.jpg");
	write_text("d/x.lst", "a/1.jpg 0\nb/1.jpg 1\n");
	assert_int_equal(ringfeed("dump d/x.lst --steps 1 --save-state s").status, 0);
	for (size_t i = 0; i < ARRAY_SIZE(others); i++)
		assert_contains(
			ringfeed("dump %s --load-state s", write_text("d/y.lst", others[i])).err,
			"name, label or place");
	write_images("moved", "a/1.jpg|b/1.jpg");
	write_text("z.lst",
		   text("%s 0\n%s 1\n", scratch("moved/a/1.jpg"), scratch("moved/b/1.jpg")));
	assert_int_equal(ringfeed("dump z.lst --load-state s").status, 0);
	write_text("moved/a/1.jpg", "as long");
	write_text("moved/b/1.jpg", "as ever");
	assert_contains(ringfeed("dump z.lst --load-state s").err, "have other content, such as");
}

/* The state is 0.1.0's, for which each image of a glob was a source. */
static void a_state_with_no_digest_resumes(void **state)
{
	write_images("d", "a/1.jpg|a/2.jpg|b/3.jpg");
	write_text("folder", "{\"version\": 1, \"epoch\": 0, \"step\": 1, \"cursor\": 1, "
			     "\"order\": {\"samples\": \"3\", \"fingerprint\": \"5fc059f3\"}}");
	write_text("glob", "{\"version\": 1, \"epoch\": 0, \"step\": 1, \"cursor\": 1, "
			   "\"order\": {\"samples\": \"3\", \"fingerprint\": \"8285f34b\"}}");
	assert_int_equal(count_occurrences(ringfeed("dump d --load-state folder").out, "\n"), 2);
	assert_int_equal(count_occurrences(ringfeed("dump d/*/* --load-state glob").out, "\n"), 2);
	assert_contains(ringfeed("dump d --load-state glob").err, "another dataset");
}

#define ON_EACH_ENGINE(test) \
	TEST_WITH(test, "uring", "uring"), TEST_WITH(test, "direct", "direct"), \
		TEST_WITH(test, "pread", "pread"), TEST_WITH(test, "mmap", "mmap")

TEST_MAIN(ON_EACH_ENGINE(the_order_is_torchvisions), TEST(litter_and_loops_change_nothing),
	  TEST(classes_number_one_folder_as_another), TEST(a_changed_folder_is_listed_again),
	  ON_EACH_ENGINE(a_file_edited_in_place_is_read_whole),
	  ON_EACH_ENGINE(a_file_that_vanishes_is_a_damaged_sample),
	  ON_EACH_ENGINE(many_files_need_few_descriptors), TEST(lists_give_files_and_labels),
	  TEST(a_folder_named_by_a_dot_keeps_its_class),
	  TEST(verify_goes_past_a_listed_path_that_is_no_file),
	  TEST(an_index_file_is_not_taken_for_another_folder),
	  TEST(a_split_follows_the_training_split_or_says_why_not),
	  TEST(images_in_one_folder_have_no_label),
	  TEST(an_index_file_misses_no_image_that_was_added),
	  TEST(images_named_one_by_one_are_one_source), TEST(splits_are_found_under_many_names),
	  TEST(classes_that_are_picked_count_from_zero), TEST(a_list_follows_the_training_list),
	  TEST(one_class_has_a_label_only_among_others),
	  TEST(a_state_tells_other_images_from_moved_ones),
	  TEST(a_file_beside_its_compressed_copy_is_refused),
	  TEST(a_state_outlasts_a_repair_and_says_what_else_differs),
	  TEST(a_state_with_no_digest_resumes), TEST(a_path_is_the_images_own_or_its_shards),
	  ON_EACH_ENGINE(labels_alone_open_no_file))
