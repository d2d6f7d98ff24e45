/* Image ops and plugins in real loaders. */
#include <png.h>

#include "base/crc32c.h"
#include "support/samples.h"

#include <jpeglib.h>

#define TRAINING "random_resized_crop(24),flip,color_jitter(0.4),normalize(imagenet),keep_crop"

static const char *write_image(const char *name, uint32_t width, uint32_t height, uint64_t number)
{
	png_image png = { .version = PNG_IMAGE_VERSION,
			  .width = width,
			  .height = height,
			  .format = PNG_FORMAT_RGB };
	uint8_t *pixels = keep_until_test_ends(calloc(3 * (size_t)width, height));
	FILE *stream = create_file(name);

	fill_sample(pixels, 3 * (size_t)width * height, number);
	require(png_image_write_to_stdio(&png, stream, 0, pixels, 0, NULL) && fclose(stream) == 0);
	return scratch(name);
}

static void write_folder(uint32_t count)
{
	for (uint32_t i = 0; i < count; i++)
		write_image(text("d/%c/%02u.png", 'a' + i * 2 / count, i), 30 + i, 40, i);
}

static const char *dump(const char *arguments)
{
	struct outcome outcome = ringfeed("dump %s", arguments);

	if (outcome.status)
		fail_test("%s", outcome.err);
	return outcome.out;
}

/* A sample's line from its index on, which leaves out the step. */
static const char *line_of(const char *dumped, int index)
{
	const char *start = strstr(dumped, text("\"__index__\": %d,", index));

	require(start);
	return text("%.*s", (int)strcspn(start, "\n"), start);
}

static void decoding_gives_the_pixels_in_either_layout(void **state)
{
	struct rf_dataset *dataset = open_dataset(write_image("a.png", 5, 2, 9), "image=hwc");
	uint8_t pixels[30], planes[30];

	fill_sample(pixels, sizeof(pixels), 9);
	for (size_t i = 0; i < sizeof(pixels); i++)
		planes[i % 3 * 10 + i / 3] = pixels[i];
	assert_value(dataset, 0, "image", "uint8[2,5,3]", pixels, sizeof(pixels));
	rf_dataset_close(dataset);
	dataset = open_dataset(scratch("a.png"), "image=decode");
	assert_value(dataset, 0, "image", "uint8[3,2,5]", planes, sizeof(planes));
	rf_dataset_close(dataset);

	/* The same as raw arrays, in both layouts. */
	dataset = open_dataset(
		write_npy("hwc.npy",
			  "{'descr': '|u1', 'fortran_order': False, 'shape': (1, 2, 5, 3)}", pixels,
			  30),
		"image=decode");
	assert_value(dataset, 0, "data", "uint8[3,2,5]", planes, sizeof(planes));
	rf_dataset_close(dataset);
	dataset = open_dataset(
		write_npy("chw.npy",
			  "{'descr': '|u1', 'fortran_order': False, 'shape': (1, 3, 2, 5)}", planes,
			  30),
		"image=hwc");
	assert_value(dataset, 0, "data", "uint8[2,5,3]", pixels, sizeof(pixels));
	rf_dataset_close(dataset);
	dataset = open_dataset(
		write_npy("grey.npy",
			  "{'descr': '|u1', 'fortran_order': False, 'shape': (1, 1, 2)}", "\0\xff",
			  2),
		"image=flip(1),normalize");
	assert_array(dataset, 0, "data", "float32[1,1,2]", float, 1, 0);
	rf_dataset_close(dataset);
}

static void randomness_depends_only_on_seed_epoch_and_sample(void **state)
{
	static const char *const same[] = {
		"--workers 0 --batch-size 12", "--shuffle --batch-size 5 --threads 3",
		"--engine pread --seal strict --batch-size 2 --indices 7,3",
		"--rank 1 --world-size 2 --batch-size 2"
	};
	const char *first;

	write_folder(12);
	first = line_of(dump("d --image " TRAINING), 7);
	assert_contains(first, "\"image\": {\"dtype\": \"float32\", \"shape\": [3, 24, 24]");
	assert_contains(first, "\"image.crop\": {\"dtype\": \"float32\", \"shape\": [7]");
	for (size_t i = 0; i < ARRAY_SIZE(same); i++)
		assert_string_equal(line_of(dump(text("d --image %s %s", TRAINING, same[i])), 7),
				    first);
	assert_string_not_equal(line_of(dump("d --epoch 1 --image " TRAINING), 7), first);
	assert_string_not_equal(line_of(dump("d --seed 1 --image " TRAINING), 7), first);
}

static void a_sample_drawn_twice_is_augmented_twice(void **state)
{
	const char *dumped;

	write_folder(2);
	dumped = dump("d --sample-weights 1,0 --image " TRAINING);
	assert_string_not_equal(line_of(dumped, 0), line_of(strchr(dumped, '\n'), 0));
}

static void sizes_that_differ_say_what_to_add(void **state)
{
	write_folder(4);
	assert_contains(line_of(dump("d --image decode"), 3), "[3, 40, 33]");
	assert_contains(ringfeed("dump d --image decode --batch-size 2 --on-error skip").err,
			"center_crop");
	assert_contains(ringfeed("dump d --image decode --batch-size 2").err, "d/a/01.png");
}

static void ragged_images_are_as_they_are_alone(void **state)
{
	const char *dumped;

	write_folder(7);
	dumped = dump(text("d --batch-size 4 --threads 3 --image ragged,%s", (char *)*state));
	for (int i = 0; i < 7; i++) {
		const char *alone = line_of(
			dump(text("d --workers 0 --indices %d --image %s", i, (char *)*state)), i);
		const char *crc = strstr(alone, "crc32");

		assert_contains(line_of(dumped, i), text("%.*s", (int)strcspn(crc, "}"), crc));
		assert_contains(line_of(dumped, i),
				strstr(alone, "\"image.crop\"") ?: "image.dims");
	}
	assert_contains(dump("d --batch-size 4 --image ragged,center_crop(8)"), "[3, 8, 8]");
}

static void a_damaged_image_is_named_or_replaced(void **state)
{
	const char *ops = *state;
	struct outcome outcome;

	for (uint32_t i = 0; i < 8; i++)
		write_image(text("d/a/%u.png", i), 40, 40, i);
	require(truncate(scratch("d/a/4.png"), 20) == 0 &&
		truncate(scratch("d/a/6.png"), 900) == 0);
	outcome = ringfeed("dump d --batch-size 4 --threads 4 --image %s", ops);
	assert_int_equal(count_occurrences(outcome.out, "\n"), 4);
	assert_contains(outcome.err, "sample 4 (");
	assert_contains(outcome.err, "d/a/4.png)");
	outcome = ringfeed("dump d --batch-size 4 --threads 4 --on-error skip --image %s", ops);
	assert_int_equal(count_occurrences(outcome.out, "\"__substitute__\": true"), 2);
	assert_int_equal(count_occurrences(outcome.err, "skipping sample"), 2);
	assert_string_equal(
		dump(text("d --batch-size 4 --workers 0 --on-error skip --image %s", ops)),
		outcome.out);
	assert_contains(ringfeed("verify d --image %s", ops).out, "8 records read, 2 damaged");
}

static void the_image_field_is_found_or_asked_for(void **state)
{
	write_image("d/a/1.png", 9, 9, 1);
	write_image("d/a/2.jpg", 9, 9, 1);
	assert_int_equal(ringfeed("pack d a.tar").status, 0);
	assert_int_equal(
		count_occurrences(dump("a.tar --image decode --batch-size 2"),
				  "\"image\": {\"dtype\": \"uint8\", \"shape\": [3, 9, 9]"),
		2);
	assert_contains(ringfeed("dump x=d y=d --image decode").err,
			"any of x.image, y.image could be the image");
	assert_contains(dump("x=d y=d --image decode --image-field y.image"),
			"\"y.image\": {\"dtype\": \"uint8\", \"shape\": [3, 9, 9]");
	assert_contains(ringfeed("dump d --image decode --image-field label").err,
			"label is int64");
	assert_contains(ringfeed("dump d --image decode --fields label").err,
			"no field holds bytes");
}

static void the_example_plugin_changes_what_it_says(void **state)
{
	struct rf_dataset *plain, *changed;
	unsigned solarized = 0;

	write_folder(16);
	plain = open_dataset(scratch("d"), "image=center_crop(8)");
	changed = open_dataset(scratch("d"), text("image=center_crop(8) plugin=%s plugin_args=0",
						  built("solarize.so")));
	for (uint64_t i = 0; i < 16; i++) {
		bool is_solarized = *(const bool *)read_value(changed, i, "solarized").data;
		uint8_t before = *(const uint8_t *)read_value(plain, i, "image").data;

		assert_int_equal(*(const uint8_t *)read_value(changed, i, "image").data,
				 is_solarized ? 255 - before : before);
		solarized += is_solarized;
	}
	assert_in_range(solarized, 1, 15);
	rf_dataset_close(plain);
	rf_dataset_close(changed);
	assert_contains(ringfeed("dump d --plugin %s", built("solarize.so")).err,
			"it needs decoded uint8 images");
}

/* `args` have spaces, so this can't go through the command. Returns the log, then any error. */
static const char *run_plugin(const char *args, const char *settings)
{
	struct records records = { .count = 12, .least = 8 };
	struct rf_options options = options_from(text("batch_size=4 threads=2 plugin=%s %s",
						      built("tests/faults/faulty_plugin.so"),
						      settings));
	struct rf_loader *loader;
	struct rf_batch *batch;
	const char *story = "";
	int result;

	write_records(&records, "a");
	options.plugin_args = args;
	assert_ok(rf_open(records.path, &options, &loader));
	for (; (result = rf_next(loader, &batch)) > 0; rf_batch_release(batch)) {
		const uint64_t *keys = rf_batch_field(batch, "key")->data;

		assert_true(keys[0] != keys[2] && !keys[1]);
		story = text("%s%lu ", story, rf_batch_field(batch, "image")->lengths[2]);
	}
	story = text("%sskipped %lu %s", story, rf_loader_stats(loader)->skipped,
		     result < 0 ? rf_last_error() : "");
	rf_close(loader);
	return story;
}

static void a_plugin_is_supervised(void **state)
{
	assert_string_equal(run_plugin("shrink 6", ""), "8 2 8 skipped 0 ");
	assert_contains(run_plugin("grow 6", ""), "changed the size of image from 8 bytes to 9");
	assert_contains(run_plugin("closed", ""), "faulty_plugin.so: not today");
	assert_contains(run_plugin("refuse 6", ""), "8 skipped 0 sample 6 (");
	assert_string_equal(run_plugin("refuse 6", "on_error=skip"), "8 8 8 skipped 1 ");
	assert_contains(run_plugin("crash 6", ""), "record 6 at offset 240): it crashes workers");
	assert_string_equal(run_plugin("crash 6", "on_error=skip"), "8 8 8 skipped 1 ");
	assert_contains(run_plugin("stall 5", "stall_timeout=0.5"), "sample 5 (");
	assert_contains(ringfeed("dump a.rec --plugin ./none.so").err, "none.so: No such file");
	assert_contains(ringfeed("dump a.rec --plugin %s", built("libringfeed.so")).err,
			"doesn't define ringfeed_plugin");
}

static void peek_undoes_the_normalising(void **state)
{
	png_image png = { .version = PNG_IMAGE_VERSION };
	uint8_t *sheet, first[3];

	write_image("d/a/1.png", 100, 100, 1);
	fill_sample(first, 3, 1);
	assert_int_equal(ringfeed("peek d --image normalize(imagenet),hwc -o sheet.png").status, 0);
	require(png_image_begin_read_from_file(&png, scratch("sheet.png")));
	sheet = keep_until_test_ends(malloc((size_t)PNG_IMAGE_SIZE(png)));
	require(png_image_finish_read(&png, NULL, sheet, 0, NULL));
	assert_memory_equal(sheet + (size_t)3 * (4 * png.width + 4), first, 3);
	assert_contains(ringfeed("peek d -o sheet.png").err, "already exists");
}

static void keep_affine_adds_a_matrix(void **state)
{
	static const float matrix[] = { -2, 0, 10, 0, 3, 0 };
	struct rf_dataset *dataset = open_dataset(write_image("a.png", 5, 2, 9),
						  "image=resize([6,10]),flip(1),keep_affine");

	assert_value(dataset, 0, "image.affine", "float32[2,3]", matrix, sizeof(matrix));
	rf_dataset_close(dataset);
	assert_contains(ringfeed("peek a.png --image rand_augment -o 1.png").out, "of 5 by 2");
}

static void peek_draws_the_field_that_the_ops_made(void **state)
{
	static const float zeroes[3 * 6 * 7];

	write_npy("depth.npy", "{'descr': '<f4', 'fortran_order': False, 'shape': (1, 3, 6, 7)}",
		  zeroes, sizeof(zeroes));
	write_image("d/a/1.png", 9, 8, 1);
	assert_contains(ringfeed("peek depth=depth.npy x=d --image normalize -o 1.png").out,
			"of 9 by 8");
	assert_contains(ringfeed("peek depth=depth.npy x=d --image keep_crop -o 2.png").out,
			"of 9 by 8");
}

static uint32_t masked_sum(const void *data, size_t size)
{
	uint32_t sum = crc32c(0, data, size);

	return (sum >> 15 | sum << 17) + 0xa282ead8;
}

static void append_member(FILE *archive, const char *name, const char *path)
{
	char blocks[1024] = "";
	size_t size;
	const char *data = read_file(path, &size);
	unsigned sum = 8 * ' ';

	require(size <= 512);
	snprintf(blocks, 100, "%s", name);
	snprintf(blocks + 124, 12, "%011o", (unsigned)size);
	blocks[156] = '0';
	snprintf(blocks + 257, 6, "ustar");
	for (size_t i = 0; i < 512; i++)
		sum += (uint8_t)blocks[i];
	snprintf(blocks + 148, 8, "%07o", sum % 01000000);
	memcpy(blocks + 512, data, size);
	require(fwrite(blocks, sizeof(blocks), 1, archive));
}

static void a_sample_with_several_images_is_refused(void **state)
{
	/* An Example whose feature "image" has the values "a" and "b". */
	static const char example[] = "\x0a\x13\x0a\x11\x0a\5image\x12\x08\x0a\x06\x0a\1a\x0a\1b";
	static const char *const members[] = { "0.jpg", "0.png", "1.jpg", "2.png" };
	uint64_t size = sizeof(example) - 1;
	uint32_t sums[] = { masked_sum(&size, sizeof(size)), masked_sum(example, size) };
	FILE *stream = create_file("a.tfrecord");

	require(fwrite(&size, 8, 1, stream) && fwrite(sums, 4, 1, stream) &&
		fwrite(example, size, 1, stream) && fwrite(sums + 1, 4, 1, stream) &&
		fclose(stream) == 0);
	assert_contains(ringfeed("dump a.tfrecord --image decode --fields image").err,
			"image has a list");

	/* Photos with masks, where one sample has lost its mask and one its photo. */
	stream = create_file("a.tar");
	for (size_t i = 0; i < ARRAY_SIZE(members); i++)
		append_member(stream, members[i], write_image("image", 4, 4, 1));
	require(fwrite((char[1024]){ 0 }, 1024, 1, stream) && fclose(stream) == 0);
	assert_contains(ringfeed("dump a.tar --image decode").err,
			"it has a png and another image");
}

static void a_plugin_keeps_to_its_own_fields(void **state)
{
	const char *run = text("dump a.jsonl --pad 0 --plugin %s",
			       built("tests/faults/faulty_plugin.so"));

	assert_contains(run_plugin("move 6", ""), "moved image, but must write it in place");
	write_text("a.jsonl", "{\"label\": [1, 2]}\n{\"label\": [3]}\n");
	assert_contains(ringfeed("%s", run).out, "\"label.length\": 1");
	assert_contains(ringfeed("%s --plugin-args add=label.length", run).err,
			"a field named label.length is to be added");
}

static void verify_finds_what_a_crop_stops_short_of(void **state)
{
	struct jpeg_error_mgr errors;
	struct jpeg_compress_struct jpeg = { .err = jpeg_std_error(&errors) };
	uint8_t row[64], *data = NULL;
	unsigned long size = 0;

	jpeg_create_compress(&jpeg);
	jpeg_mem_dest(&jpeg, &data, &size);
	jpeg.image_width = jpeg.image_height = sizeof(row);
	jpeg.input_components = 1;
	jpeg.in_color_space = JCS_GRAYSCALE;
	jpeg_set_defaults(&jpeg);
	jpeg_start_compress(&jpeg, TRUE);
	while (jpeg.next_scanline < jpeg.image_height) {
		fill_sample(row, sizeof(row), jpeg.next_scanline);
		jpeg_write_scanlines(&jpeg, &(JSAMPROW){ row }, 1);
	}
	jpeg_finish_compress(&jpeg);
	jpeg_destroy_compress(&jpeg);
	keep_until_test_ends(data);

	memmove(data + size - 42, data + size - 2, 2);
	write_file("d/a/1.jpg", data, size - 40);
	assert_contains(dump("d --image center_crop(8)"), "[3, 8, 8]");
	assert_contains(ringfeed("verify d --image decode").out, "1 records read, 1 damaged");
}

TEST_MAIN(TEST(decoding_gives_the_pixels_in_either_layout),
	  TEST(randomness_depends_only_on_seed_epoch_and_sample),
	  TEST(a_sample_drawn_twice_is_augmented_twice), TEST(sizes_that_differ_say_what_to_add),
	  TEST_WITH(a_damaged_image_is_named_or_replaced, "any size", "decode"),
	  TEST_WITH(ragged_images_are_as_they_are_alone, "decoded", "decode"),
	  TEST_WITH(ragged_images_are_as_they_are_alone, "with ops",
		    "resize(20),flip,normalize,hwc,keep_crop"),
	  TEST_WITH(a_damaged_image_is_named_or_replaced, "ragged", "ragged"),
	  TEST_WITH(a_damaged_image_is_named_or_replaced, "fixed size", "center_crop(8)"),
	  TEST(the_image_field_is_found_or_asked_for),
	  TEST(the_example_plugin_changes_what_it_says), TEST(a_plugin_is_supervised),
	  TEST(keep_affine_adds_a_matrix), TEST(peek_undoes_the_normalising),
	  TEST(peek_draws_the_field_that_the_ops_made),
	  TEST(a_sample_with_several_images_is_refused), TEST(a_plugin_keeps_to_its_own_fields),
	  TEST(verify_finds_what_a_crop_stops_short_of))
