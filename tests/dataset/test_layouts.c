/* Folders as they are downloaded: what is harmless opens, and what would lose data doesn't. */
#include "support/samples.h"

/* Each file is one line of JSON, which also does for an image that isn't decoded. */
static const char *write_folder(const char *folder, const char *names)
{
	for (char *rest = (char *)text("%s", names); rest;) {
		const char *name = text("%s/%s", folder, strsep(&rest, "|"));

		if (strstr(name, ".npy"))
			write_npy(name, "{'descr': '|u1', 'fortran_order': False, 'shape': (1,)}",
				  "x", 1);
		else
			write_text(name, "{\"label\": 7}\n");
	}
	return scratch(folder);
}

/* Each sample's label, or "x" for a row of an array. */
static const char *labels_of(const char *source, const char *settings)
{
	struct rf_dataset *dataset = open_dataset(source, settings);
	const char *spelt = "";

	for (uint64_t i = 0; i < rf_dataset_sample_count(dataset); i++) {
		const struct rf_field *label;
		struct rf_batch *batch;

		assert_ok(rf_dataset_read(dataset, i, &batch));
		label = rf_batch_field(batch, "label");
		spelt = label ? text("%s%ld", spelt, *(const int64_t *)label->data)
			      : text("%sx", spelt);
		rf_batch_release(batch);
	}
	rf_dataset_close(dataset);
	return spelt;
}

static void what_is_harmless_is_passed_over(void **state)
{
	static const char *const cases[][2] = {
		{ "a/1.jpg|b/2.jpg|README.md|LICENSE|Preview.png|class_distribution.png", "01" },
		{ "a/1.jpg|b/2.jpg|class_dict.csv|labels.txt|label_map.json|train.lst|x.py", "01" },
		{ "bus/1.jpg|test tube/2.jpg|train/3.jpg", "012" },
		{ "invalid/1.jpg|valid/2.jpg", "01" },
		{ "a.png/1.jpg|b/2.jpg", "01" },
		{ "all/1.jpg|all/x/2.jpg|all/y/3.jpg", "000" },
		{ "1.jpg|2.jpg|notes.txt|download.sh|dataset-metadata.json", "-1-1" },
		{ "sample.jpg", "-1" },
		{ "a.jsonl|b.jsonl|preview.png", "77" },
		{ "a.jsonl|figures/loss.png|logs/run.jsonl|_temporary/0/a.jsonl", "7" },
		{ "a.jsonl|tokenizer/config.json|src/Makefile", "7" },
		{ "a.npy|cover.jpg|cat/1.jpg|dog/2.jpg|raw/a.jsonl", "x" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_string_equal(labels_of(write_folder(text("%zu", i), cases[i][0]), ""),
				    cases[i][1]);
	assert_string_equal(labels_of(scratch("0/*"), ""), "01");
	assert_string_equal(labels_of(scratch("7/*"), ""), "-1");
	assert_string_equal(labels_of(scratch("8/*"), ""), "77");
	assert_int_equal(ringfeed("pack 0 0.tar").status, 0);
}

static void what_would_be_lost_or_mislabelled_is_refused(void **state)
{
	static const struct {
		const char *names, *error, *setting, *labels;
	} cases[] = {
		{ "1.jpg|2.jpg|._1.jpg|thumbs/1.jpg", "(2, such as 1.jpg)", "format=folder", "0" },
		{ "a/1.jpg|b/2.jpg|rose.jpg", "such as rose.jpg", "format=folder", "01" },
		{ "a/1.jpg|b/2.jpg|sample_1.jpg", "sample_1.jpg", "format=folder", "01" },
		{ "1.jpg|labels.csv", "labels.csv would go unread", "format=folder", "-1" },
		{ "1.jpg|train.txt", "train.txt", "format=folder", "-1" },
		{ "1.jpg|1.txt", "1.txt", "format=folder", "-1" },
		{ "1.jpg|_annotations.coco.json", "coco.json", "format=folder", "-1" },
		{ "photos/1.jpg|train.csv", "train.csv", "format=folder", "0" },
		{ "images_1/1.jpg|images_2/2.jpg|a.csv.gz", "a.csv.gz", "format=folder", "01" },
		{ "a/1.jpg|b/2.jpg|metadata.jsonl", "metadata.jsonl", "format=folder", "01" },
		{ "train/a/1.jpg|val/a/2.jpg", "look like splits", "classes=val,train", "10" },
		{ "Test/a/1.jpg", "such as Test", "classes=Test", "0" },
		{ "x_pred/1.jpg|x_test/a/2.jpg|x_train/a/3.jpg", "such as x_train",
		  "classes=x_pred,x_test,x_train", "012" },
		{ "pets/cat/1.jpg|pets/dog/2.jpg", "only class would be pets", "classes=pets",
		  "00" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		const char *folder = write_folder(text("%zu", i), cases[i].names);

		/* First, so that there is an index in the cache. */
		assert_string_equal(labels_of(folder, cases[i].setting), cases[i].labels);
		assert_fails(try_reading(folder, ""), EINVAL, cases[i].error);
		assert_contains(ringfeed("pack %zu out.tar", i).err, cases[i].error);
	}
	assert_string_equal(labels_of(scratch("0/*.jpg"), ""), "-1-1");
}

static void splits_are_no_labels_for_flat_folders(void **state)
{
	write_folder("d", "test/1.jpg|train/2.jpg");
	assert_string_equal(labels_of(scratch("d/*"), ""), "-1-1");
	assert_string_equal(labels_of(scratch("d/*/*.jpg"), ""), "-1-1");
	assert_string_equal(labels_of(scratch("d/*"), "classes=train,test"), "10");
}

static void shards_in_subfolders_are_never_left_out(void **state)
{
	static const char *const cases[][2] = {
		{ "a.npy|more/b.npy", "more/b.npy" },
		{ "a.jsonl|year=1/month=2/b.JSONL.gz", "month=2/b.JSONL.gz" },
		{ "stats.json|train/0.tar", "train/0.tar" },
		{ "a.tfrecord-0-of-1|val/b.tfrecord-0-of-2", "val/b.tfrecord" },
		{ "train-0-of-1|val/val-0-of-1", "val/val-0-of-1" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_fails(try_reading(write_folder(text("%zu", i), cases[i][0]), ""), EINVAL,
			     cases[i][1]);
	assert_string_equal(labels_of(scratch("0/*"), ""), "xx");
	assert_string_equal(labels_of(scratch("0/*.npy"), ""), "x");
	assert_fails(try_reading(write_folder("d", "preview.png|train/a.npy"), ""), ENOENT,
		     "add /* to it");
}

static void a_list_beside_a_rec_gives_its_own_labels(void **state)
{
	struct records records = { .count = 3, .least = 4 };

	/* Every record that this writes has the id 0. */
	write_records(&records, "d/train");
	write_text("d/train.lst", "0\t0\ta/1.jpg\n0\t1.0\ta/1.jpg\n0\t2\ta/1.jpg\n\n");
	assert_string_equal(labels_of(scratch("d/train.lst"), "dtype=label:int64"), "012");
	write_text("d/train.lst", "0\t0\ta/1.jpg\n0\t1\ta/1.jpg\n");
	assert_fails(try_reading(scratch("d/train.lst"), ""), ENOENT, "naming the .rec beside it");
	write_text("d/train.lst", "0\t0\ta/1.jpg\n9\t1\ta/1.jpg\n0\t2\ta/1.jpg\n");
	assert_fails(try_reading(scratch("d/train.lst"), ""), ENOENT, "naming the .rec beside it");
	write_text("d/train.lst", "0\t0\ta/1.jpg\n0\t7\ta/1.jpg\n0\t2\ta/1.jpg\n");
	assert_fails(try_reading(scratch("d/train.lst"), ""), ENOENT, "naming the .rec beside it");
	write_text("d/train.lst", "0\t5\ta/1.jpg\n");
	assert_fails(try_reading(scratch("d/train.lst"), ""), ENOENT, "naming the .rec beside it");
	write_folder("d", "a/1.jpg");
	assert_string_equal(labels_of(scratch("d/train.lst"), ""), "5");
	assert_string_equal(labels_of(scratch("d/*.lst"), ""), "5");
	assert_string_equal(labels_of(scratch("d"), "dtype=label:int64"), "012");
	assert_string_equal(labels_of(scratch("d/train.idx"), "dtype=label:int64"), "012");
}

static void a_mistyped_label_is_refused(void **state)
{
	static const char *const cases[][2] = {
		{ "1.jpg 2\n1.jpg 10\n1.jpg 7x\n", "record 2: the label of 1.jpg, '7x', isn't" },
		{ "1.jpg 0\n1.jpg O\n1.jpg 0\n1.jpg 0\n1.jpg o\n", "'O'" },
		{ "1.jpg NA\n1.jpg NA\n1.jpg NA\n1.jpg 3\n1.jpg 4\n", "'NA'" },
		{ "0\t1\t1.jpg\n1\t2x\t1.jpg\n", "'2x'" },
		{ "1.jpg 1 0.5\n1.jpg 1 0.5x\n", "'1 0.5x'" },
	};

	write_folder("d", "1.jpg");
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		const char *path = write_text(text("d/%zu.lst", i), cases[i][0]);

		for (int pass = 0; pass < 2; pass++)
			assert_fails(try_reading(path, ""), EINVAL, cases[i][1]);
	}
	assert_fails(try_reading(write_text("d/a.txt", cases[0][0]), ""), EINVAL, cases[0][1]);
	assert_string_equal(labels_of(scratch("d/0.lst"), "classes=2,7x,10"), "021");
	assert_string_equal(
		labels_of(write_text("d/planes.lst", "1.jpg A320\n1.jpg 747\n1.jpg DC-3\n"), ""),
		"102");
}

TEST_MAIN(TEST(what_is_harmless_is_passed_over), TEST(what_would_be_lost_or_mislabelled_is_refused),
	  TEST(splits_are_no_labels_for_flat_folders),
	  TEST(shards_in_subfolders_are_never_left_out),
	  TEST(a_list_beside_a_rec_gives_its_own_labels), TEST(a_mistyped_label_is_refused))
