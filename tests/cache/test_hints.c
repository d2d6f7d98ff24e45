/* The file of JPEG hints, in real loaders. */
#include <sys/stat.h>

#include "base/cleanup.h"
#include "io/listing.h"
#include "support/decoded.h"
#include "support/samples.h"

#include <jpeglib.h>

#define PHOTOS 12
#define DUMP "dump d --image random_resized_crop(24),flip --shuffle --batch-size 4 --epochs 4"

static uint64_t write_photo(unsigned number, uint64_t seed)
{
	scoped_stream FILE *stream = create_file(text("d/a/%02u.jpg", number));
	struct rgb scene = make_scene((struct size){ 200 + number, 150 }, seed);
	struct jpeg_compress_struct info;
	struct jpeg_error_mgr errors;

	info.err = jpeg_std_error(&errors);
	jpeg_create_compress(&info);
	jpeg_stdio_dest(&info, stream);
	info.image_width = scene.size.width;
	info.image_height = scene.size.height;
	info.input_components = 3;
	info.in_color_space = JCS_RGB;
	jpeg_set_defaults(&info);
	jpeg_set_quality(&info, 95, TRUE);
	jpeg_start_compress(&info, TRUE);
	for (size_t y = 0; y < scene.size.height; y++)
		jpeg_write_scanlines(&info, &(JSAMPROW){ scene.data + y * scene.size.width * 3 },
				     1);
	jpeg_finish_compress(&info);
	jpeg_destroy_compress(&info);
	return (uint64_t)ftell(stream);
}

static uint64_t write_photos(void)
{
	uint64_t bytes = 0;

	for (unsigned i = 0; i < PHOTOS; i++)
		bytes += write_photo(i, i);
	return bytes;
}

static const char *find_hint_file(void)
{
	scoped(strings_free) string_vec paths = { 0 };

	assert_ok(glob_list(scratch("cache/ringfeed/*.hints"), &paths));
	require(paths.count <= 1);
	return paths.count ? text("%s", paths.at[0]) : NULL;
}

static const char *dump(const char *flags)
{
	struct outcome outcome = ringfeed(DUMP " %s", flags);

	assert_string_equal(outcome.err, "");
	return outcome.out;
}

static void pixels_do_not_depend_on_the_hints(void **state)
{
	uint64_t bytes = write_photos();
	const char *without = dump("--jpeg-hints=false"), *path, *hints;
	size_t size;

	assert_null(find_hint_file());
	assert_string_equal(dump(""), without);
	if (!(path = find_hint_file()))
		skip_because("the cache isn't on a local disk");
	hints = read_file(path, &size);
	assert_in_range(size, bytes / 20, bytes / 10);
	for (size_t i = 0; i < PHOTOS; i++)
		assert_true(load_u64(hints + i * (size / PHOTOS)));
	assert_string_equal(dump("--workers 0"), without);
	for (size_t at = 9; at < size; at += 101)
		overwrite(path, at, "x", 1);
	assert_string_equal(dump("--workers 2 --threads 2"), without);
	require(truncate(path, (off_t)size / 3) == 0);
	assert_string_equal(dump(""), without);
	assert_contains(ringfeed("cache").out, "hints     8 KiB in 1 file");
	assert_int_equal(ringfeed("cache clear").status, 0);
	assert_null(find_hint_file());
}

static void an_image_that_is_replaced_gets_new_hints(void **state)
{
	write_photos();
	dump("");
	for (unsigned i = 0; i < PHOTOS; i++)
		write_photo(i, 100 + i);
	assert_string_equal(dump(""), dump("--jpeg-hints=false"));
}

static void hints_take_only_spare_room(void **state)
{
	const char *path;
	size_t size = 0;

	write_photos();
	write_gzip("a.txt.gz", "line\n", 5);
	assert_int_equal(ringfeed("info a.txt.gz").status, 0);
	assert_string_equal(dump("--cache-size 28K"), dump("--jpeg-hints=false"));
	if ((path = find_hint_file()))
		read_file(path, &size);
	assert_true(size <= 8 * KIB);
	assert_null(strstr(ringfeed("info -v a.txt.gz").err, "scanned"));
}

static void whole_images_and_verify_need_no_hints(void **state)
{
	write_photos();
	assert_int_equal(ringfeed("dump d --image resize([24,24])").status, 0);
	assert_int_equal(ringfeed("verify d --image center_crop(24)").status, 0);
	assert_null(find_hint_file());
}

TEST_MAIN(TEST(pixels_do_not_depend_on_the_hints), TEST(an_image_that_is_replaced_gets_new_hints),
	  TEST(hints_take_only_spare_room), TEST(whole_images_and_verify_need_no_hints))
