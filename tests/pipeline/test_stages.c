/* What the stages promise: each sample passes once, and a slot holds only what is delivered. */
#include "base/cleanup.h"
#include "batch/view.h"
#include "support/samples.h"

#define SAMPLES 60

/* Each line has more numbers than the last, so each batch outgrows the one before. */
static void write_growing_lines(void)
{
	scoped_stream FILE *stream = create_file("a.jsonl");

	for (int i = 0; i < SAMPLES; i++) {
		fprintf(stream, "{\"image\": \"text %d\", \"ids\": [%d", i, i);
		for (int n = 0; n < i * i * 5; n++)
			fputs(",1", stream);
		fputs("]}\n", stream);
	}
}

/* Only what is submitted is made, so nothing is made ahead. */
static struct rf_loader *open_counting(const char *path, const char *settings, const char *args)
{
	struct rf_options options = options_from(text("submit=true %s", settings));
	struct rf_loader *loader;

	options.plugin = built("tests/faults/faulty_plugin.so");
	options.plugin_args = args;
	require(setenv("PLUGIN_CALLS", write_text("calls", ""), true) == 0);
	assert_ok(rf_open(path, &options, &loader));
	return loader;
}

static size_t close_counting(struct rf_loader *loader)
{
	rf_close(loader);
	unsetenv("PLUGIN_CALLS");
	return strlen(read_text(scratch("calls")));
}

static void no_sample_is_transformed_twice(void **state)
{
	struct rf_loader *loader;
	struct rf_batch *batch;

	write_growing_lines();
	loader = open_counting(scratch("a.jsonl"), *state, "none");
	for (int64_t first = 0; first < SAMPLES; first += 2) {
		assert_ok(rf_submit(loader, (int64_t[]){ first, first + 1 }, 2));
		assert_int_equal(rf_next(loader, &batch), 1);
		rf_batch_release(batch);
	}
	assert_int_equal(close_counting(loader), SAMPLES);
}

static void only_a_damaged_row_is_made_again(void **state)
{
	struct records records = { .count = SAMPLES, .least = 30 };
	const int64_t indices[] = { 1, 3, 7, 9, 11 };
	struct rf_loader *loader;
	struct rf_batch *batch;

	write_records(&records, "a");
	loader = open_counting(records.path, "on_error=skip workers=1", "refuse 7");
	assert_ok(rf_submit(loader, indices, ARRAY_SIZE(indices)));
	assert_int_equal(rf_next(loader, &batch), 1);
	for (size_t row = 0; row < ARRAY_SIZE(indices); row++) {
		int64_t index = ((const int64_t *)rf_batch_field(batch, "__index__")->data)[row];
		uint8_t expected[30];

		assert_int_equal(index == indices[row], indices[row] != 7);
		fill_sample(expected, sizeof(expected), (uint64_t)index);
		assert_memory_equal(rf_field_sample(rf_batch_field(batch, "image"), row, NULL),
				    expected, sizeof(expected));
	}
	rf_batch_release(batch);
	assert_int_equal(close_counting(loader), ARRAY_SIZE(indices) + 1);
}

static void encoded_images_stay_out_of_the_slot(void **state)
{
	static char image[512 * KIB] = "P5 700 700 255 ";
	struct rf_options options = options_from("batch_size=8 image=center_crop(4)");
	struct rf_loader *loader;
	struct rf_batch *batch;

	for (int i = 0; i < 8; i++)
		write_file(text("d/%d.pgm", i), image, sizeof(image));
	assert_ok(rf_open(scratch("d"), &options, &loader));
	assert_int_equal(rf_next(loader, &batch), 1);
	assert_int_equal(batch->record_bytes, 8 * sizeof(image));
	assert_true(batch->size <= 64 * KIB);
	rf_batch_release(batch);
	rf_close(loader);
}

/* Text stays in its records, in the slot, which then proves too small for the numbers. */
static void values_survive_a_move_to_a_larger_slot(void **state)
{
	const char *joined;

	write_growing_lines();
	joined = ringfeed("dump a.jsonl --batch-size 10 --seal strict").out;
	assert_string_equal(joined, ringfeed("dump a.jsonl --batch-size 10 --workers 0").out);
	for (int i = 0; i < SAMPLES; i++)
		assert_contains(joined, text("\"text %d\"", i));
}

static void a_file_that_has_grown_leaves_widened_tokens_alone(void **state)
{
	const char *command = "dump im=d tok=t.npy --batch-size 2 "
			      "--dtype tok:int64 --engine %s";
	const char *mapped;

	write_text("d/a/0.jpg", "first");
	write_text("d/a/1.jpg", "second");
	write_npy("t.npy", "{'descr': '<u2', 'fortran_order': False, 'shape': (2, 4)}",
		  "0123456789abcdef", 16);
	assert_string_equal(ringfeed(command, "mmap").err, "");
	overwrite(scratch("d/a/1.jpg"), 6, " has grown", 10);
	mapped = ringfeed(command, "mmap").out;
	assert_contains(mapped, "\"shape\": [16]");
	assert_string_equal(mapped, ringfeed(command, "pread").out);
}

static void spare_room_does_not_break_the_budget(void **state)
{
	scoped_stream FILE *stream = create_file("a.jsonl");

	for (int i = 0; i < 8; i++) {
		fputs("{\"x\": [1", stream);
		for (int n = 0; n < 25000 + i; n++)
			fputs(",1", stream);
		fputs("]}\n", stream);
	}
	fflush(stream);
	assert_string_equal(
		ringfeed("dump a.jsonl --batch-size 4 --dtype x:int64 --memory 820K --workers 1")
			.err,
		"");
}

TEST_MAIN(TEST(a_file_that_has_grown_leaves_widened_tokens_alone),
	  TEST(spare_room_does_not_break_the_budget),
	  TEST_WITH(no_sample_is_transformed_twice, "ragged", "workers=2"),
	  TEST_WITH(no_sample_is_transformed_twice, "padded", "pad=0 seal=strict"),
	  TEST_WITH(no_sample_is_transformed_twice, "inline", "pad=0 workers=0"),
	  TEST(only_a_damaged_row_is_made_again), TEST(encoded_images_stay_out_of_the_slot),
	  TEST(values_survive_a_move_to_a_larger_slot))
