#include "base/cleanup.h"
#include "order/permutation.h"
#include "support/samples.h"

#define MAGIC "\x0a\x23\xd7\xce"

static void the_index_is_optional_and_its_order_and_keys_dont_matter(void **state)
{
	struct records records = { .count = 3, .least = 5, .most = 50, .without_index = true };
	uint8_t expected[50];

	write_records(&records, "a");
	for (int pass = 0; pass < 2; pass++) {
		struct rf_dataset *dataset = open_dataset(records.path, "");

		assert_int_equal(rf_dataset_sample_count(dataset), 3);
		for (uint64_t i = 0; i < 3; i++) {
			fill_sample(expected, record_size(&records, i), i);
			assert_value(dataset, i, "image", "uint8[]", expected,
				     record_size(&records, i));
			assert_array(dataset, i, "label", "float32", float, (float)i);
		}
		rf_dataset_close(dataset);
		write_text("a.idx", text("cat 1\t%lu\r\n\r\n90\t0\r\n7\t%lu", records.offsets[2],
					 records.offsets[1]));
	}
}

static void parts_are_joined_with_the_magic_between(void **state)
{
	static const char split[] = MAGIC "\x04\0\0\x20"
					  "AAAA" MAGIC "\x01\0\0\x60"
					  "B\0\0\0";
	struct rf_dataset *dataset = open_dataset(write_file("a.rec", split, sizeof(split) - 1),
						  "");
	FILE *stream = create_file("b.rec");
	float magic_label;

	assert_bytes(dataset, 0, "data", "AAAA" MAGIC "B");
	rf_dataset_close(dataset);

	memcpy(&magic_label, MAGIC, 4);
	append_image_record(stream, &(float){ 1 }, 1, MAGIC MAGIC "x" MAGIC "yyy" MAGIC, 20);
	append_image_record(stream, &magic_label, 1, "cut inside the header", 21);
	append_image_record(stream, &(float){ 3 }, 1, "", 0);
	fclose(stream);
	dataset = open_dataset(scratch("b.rec"), "");
	assert_bytes(dataset, 0, "image", MAGIC MAGIC "x" MAGIC "yyy" MAGIC);
	assert_bytes(dataset, 1, "image", "cut inside the header");
	assert_value(dataset, 1, "label", "float32", MAGIC, 4);
	assert_bytes(dataset, 2, "image", "");
	rf_dataset_close(dataset);
}

static void several_labels_are_dense_if_they_can_be(void **state)
{
	const float labels[] = { 1, 2, 3 };
	FILE *three = create_file("three.rec");
	FILE *two = create_file("two.rec");
	struct rf_dataset *dataset;

	append_image_record(three, labels, 3, "img", 3);
	append_image_record(two, labels + 1, 2, "img", 3);
	fclose(three);
	fclose(two);
	dataset = open_dataset(scratch("three.rec"), "");
	assert_array(dataset, 0, "label", "float32[3]", float, 1, 2, 3);
	assert_bytes(dataset, 0, "image", "img");
	rf_dataset_close(dataset);
	dataset = open_dataset(scratch("{three,two}.rec"), "");
	assert_array(dataset, 0, "label", "float32[]", float, 1, 2, 3);
	assert_array(dataset, 1, "label", "float32[]", float, 2, 3);
	rf_dataset_close(dataset);
}

static void a_rare_label_count_is_found_or_names_the_option(void **state)
{
	static const char image[20 * KIB] = "img";

	for (int is_large = 0; is_large < 2; is_large++) {
		FILE *stream = create_file("a.rec"), *index = create_file("unused.idx");

		for (int i = 0; i < 1000; i++) {
			fprintf(index, "%d\t%ld\n", i, ftell(stream));
			append_image_record(stream, (float[]){ 1, 2 }, i == 5 ? 2 : 1, image,
					    is_large ? sizeof(image) : 3);
		}
		fclose(stream);
		fclose(index);
		unlink(scratch("a.idx"));
		assert_ok(try_reading(scratch("a.rec"), ""));
		require(rename(scratch("unused.idx"), scratch("a.idx")) == 0);
		assert_ok(try_reading(scratch("a.rec"), is_large ? "ragged_labels" : ""));
	}
	assert_fails(try_reading(scratch("a.rec"), ""), EBADMSG,
		     "its label has 2 values, where others have 1 (if they may differ, set "
		     "ragged_labels)");
}

static void bare_payloads_are_data(void **state)
{
	/* Never split, as SageMaker writes them, so the magic inside is data. */
	static const char unsplit[] = MAGIC "\x20\0\0\0"
					    "a protobuf, say, and in it: " MAGIC MAGIC "\0\0\0\0";
	struct rf_dataset *dataset = open_dataset(write_file("a.rec", unsplit, sizeof(unsplit) - 1),
						  "");
	FILE *stream = create_file("zeroes.rec");

	assert_int_equal(rf_dataset_sample_count(dataset), 2);
	assert_bytes(dataset, 0, "data", "a protobuf, say, and in it: " MAGIC);
	assert_bytes(dataset, 1, "data", "");
	rf_dataset_close(dataset);
	assert_fails(try_reading(scratch("a.rec"), "record_header=image"), EBADMSG,
		     "cannot hold an image header");

	append_record(stream, (uint8_t[30]){ 0 }, 30);
	fclose(stream);
	assert_fails(try_reading(scratch("zeroes.rec"), ""), EINVAL, "record_header=none");
	dataset = open_dataset(scratch("zeroes.rec"), "record_header=none");
	assert_value(dataset, 0, "data", "uint8[]", (uint8_t[30]){ 0 }, 30);
	rf_dataset_close(dataset);
}

static void truncation_anywhere_is_an_error(void **state)
{
	struct records records = { .count = 4, .least = 12 };

	for (int pass = 0; pass < 2; pass++) {
		records.without_index = pass == 0;
		write_records(&records, "a");
		for (uint64_t size = records.offsets[4] - 1; size >= 4; size--) {
			require(truncate(records.path, (off_t)size) == 0);
			/* With no index, a file cut between records is a whole one. */
			if (records.without_index && size % records.offsets[1] == 0)
				continue;
			assert_fails(try_reading(records.path, ""), EBADMSG, "truncated");
			assert_fails(try_reading(records.path, "on_error=skip"), EBADMSG, "a.rec");
		}
	}
}

static void an_index_that_disagrees_is_an_error(void **state)
{
	static const char *const cases[][2] = {
		{ "", "it omits the record at offset 0" },
		{ "0\t0\n1\t44\n2\t88\n", "it omits the record at offset 132" },
		{ "0\t0\n2\t88\n3\t132\n", "it omits the record at offset 44" },
		{ "0\t0\n1\t44\n2\t44\n", "it gives offset 44 twice" },
		{ "0\t0\n1\t45\n", "line 2 gives offset 45, where no record can start" },
		{ "0\t0\n1\t4400\n", "line 2 gives offset 4400, but the data ends at 176" },
		{ "0\t0\n1\t40\n2\t80\n3\t120\n", "most records aren't where it says" },
		{ "0\t0\nnonsense\n", "line 2 isn't a key and an offset" },
	};
	struct records records = { .count = 4, .least = 12 };

	write_records(&records, "a");
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		write_text("a.idx", cases[i][0]);
		assert_fails(try_reading(records.path, ""), EBADMSG,
			     text("a.rec: disagrees with its index, %s: %s", scratch("a.idx"),
				  cases[i][1]));
	}
}

static void one_omission_in_a_large_index_is_caught_when_read(void **state)
{
	struct records records = { .count = 1000, .least = 12 };
	FILE *index;

	write_records(&records, "a");
	index = create_file("a.idx");
	for (uint64_t i = 0; i < records.count; i++)
		if (i != 10)
			fprintf(index, "%lu\t%lu\n", i, records.offsets[i]);
	fclose(index);
	assert_fails(try_reading(records.path, "on_error=skip"), EILSEQ,
		     "record 9 at offset 396): the index disagrees with the data");
}

static void damage_names_record_and_offset(void **state)
{
	struct records records = { .count = 10, .least = 12 };

	write_records(&records, "a");
	overwrite(records.path, records.offsets[3], "XXXX", 4);
	assert_fails(try_reading(records.path, ""), EBADMSG,
		     text("sample 3 (%s, record 3 at offset 132): found 58585858 in place of the "
			  "magic number",
			  records.path));
	require(unlink(scratch("a.idx")) == 0);
	assert_fails(try_reading(records.path, ""), EBADMSG,
		     "a.rec: record 3 at offset 132: found 58585858");
}

/* ASan and the test's time limit are the judges of most of this. */
static void no_damage_to_framing_goes_unnoticed(void **state)
{
	for (uint64_t seed = 0; seed < 600; seed++) {
		struct records records = {
			.count = 6, .least = 40, .most = 90, .without_index = seed % 2
		};
		uint64_t at;
		size_t size;
		uint8_t byte;

		write_records(&records, seed % 2 ? "bare" : "indexed");
		at = records.offsets[key_derive(seed, 0) % 6] + key_derive(seed, 1) % 8;
		/* A length's two lowest bits may only move an end within its padding. */
		byte = (uint8_t)read_file(records.path, &size)[at] ^
		       (uint8_t)(4 << key_derive(seed, 2) % 6);
		overwrite(records.path, at, &byte, 1);
		assert_true(try_reading(records.path, seed % 4 < 2 ? "" : "on_error=skip") < 0);
	}
}

static void records_past_4_gib_are_read(void **state)
{
	const uint32_t hole[] = { RECORD_MAGIC, (1 << 29) - 8 };
	const char *path = write_text("a.rec", "");
	scoped_stream FILE *index = NULL;

	for (uint64_t i = 0; i < 9; i++)
		overwrite(path, i << 29, hole, sizeof(hole));
	overwrite(path, (uint64_t)9 << 29,
		  MAGIC "\x04\0\0\0"
			"last",
		  12);
	for (int pass = 0; pass < 2; pass++) {
		struct rf_dataset *dataset = open_dataset(path, "record_header=none");

		assert_int_equal(rf_dataset_sample_count(dataset), 10);
		assert_bytes(dataset, 9, "data", "last");
		rf_dataset_close(dataset);
		index = index ? index : create_file("a.idx");
		for (uint64_t i = 0; pass == 0 && i < 10; i++)
			fprintf(index, "%lu\t%lu\n", i, i << 29);
		fflush(index);
	}
}

static void token_ids_dont_pass_for_a_header(void **state)
{
	int64_t tokens[512] = { 101, 2023, 2003, 1037 };
	FILE *stream = create_file("a.rec");
	struct rf_dataset *dataset;

	append_record(stream, tokens, sizeof(tokens));
	fclose(stream);
	dataset = open_dataset(scratch("a.rec"), "");
	assert_value(dataset, 0, "data", "uint8[]", tokens, sizeof(tokens));
	rf_dataset_close(dataset);
}

static void a_damaged_label_count_changes_no_other_record(void **state)
{
	FILE *stream = create_file("a.rec");
	struct rf_dataset *dataset;

	for (int i = 0; i < 4; i++)
		append_image_record(stream, &(float){ 7 }, 1, "\xff\xd8\xff\xe0 and the rest", 16);
	fclose(stream);
	for (uint32_t count = 1; count <= 2; count++) {
		overwrite(scratch("a.rec"), 8, &count, 4);
		assert_fails(try_reading(scratch("a.rec"), ""), EBADMSG,
			     "record 0 at offset 0): its header counts");
		dataset = open_dataset(scratch("a.rec"), "");
		assert_array(dataset, 1, "label", "float32", float, 7);
		rf_dataset_close(dataset);
	}
}

static void with_no_index_lost_records_are_never_passed_over(void **state)
{
	struct records records = { .count = 100, .least = 96, .without_index = true };
	struct rf_dataset *dataset;

	write_records(&records, "a");
	overwrite(records.path, records.offsets[5] + 4, &(uint32_t){ 120 | 4096 }, 4);
	assert_fails(try_reading(records.path, ""), EBADMSG,
		     "record 5 at offset 640: its length is damaged");
	dataset = open_dataset(records.path, "on_error=skip");
	assert_int_equal(rf_dataset_sample_count(dataset), 100);
	rf_dataset_close(dataset);

	for (uint64_t first = 50; first <= 90; first += 40) {
		write_records(&records, "a");
		overwrite(records.path, records.offsets[first], (uint8_t[1280]){ 0 }, 1280);
		assert_fails(try_reading(records.path, "on_error=skip"), EBADMSG,
			     "how many are lost is unknown");
	}
}

TEST_MAIN(TEST(token_ids_dont_pass_for_a_header),
	  TEST(a_damaged_label_count_changes_no_other_record),
	  TEST(with_no_index_lost_records_are_never_passed_over),
	  TEST(the_index_is_optional_and_its_order_and_keys_dont_matter),
	  TEST(parts_are_joined_with_the_magic_between),
	  TEST(several_labels_are_dense_if_they_can_be),
	  TEST(a_rare_label_count_is_found_or_names_the_option), TEST(bare_payloads_are_data),
	  TEST(truncation_anywhere_is_an_error), TEST(an_index_that_disagrees_is_an_error),
	  TEST(one_omission_in_a_large_index_is_caught_when_read),
	  TEST(damage_names_record_and_offset), TEST(no_damage_to_framing_goes_unnoticed),
	  TEST(records_past_4_gib_are_read))
