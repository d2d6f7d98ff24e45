/* 16-bit grey holds pictures, which are scaled, and masks, whose values must be kept. */
#include <png.h>
#include <tiffio.h>
#include <zlib.h>

#include "support/samples.h"

#define WIDTH 5

static void write_each_format(const uint16_t values[WIDTH])
{
	png_image png = { .version = PNG_IMAGE_VERSION, WIDTH, 1, PNG_FORMAT_LINEAR_Y };
	TIFF *tiff = TIFFOpen(scratch("a.tif"), "wb");
	FILE *pgm = create_file("a.pgm");
	uint16_t row[WIDTH];

	require(png_image_write_to_file(&png, scratch("a.png"), false, values, 0, NULL));

	require(tiff);
	TIFFSetField(tiff, TIFFTAG_IMAGEWIDTH, WIDTH);
	TIFFSetField(tiff, TIFFTAG_IMAGELENGTH, 1);
	TIFFSetField(tiff, TIFFTAG_BITSPERSAMPLE, 16);
	TIFFSetField(tiff, TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_MINISBLACK);
	require(TIFFWriteScanline(tiff, memcpy(row, values, sizeof(row)), 0, 0) == 1);
	TIFFClose(tiff);

	fprintf(pgm, "P5 %d 1 65535\n", WIDTH);
	for (size_t i = 0; i < WIDTH; i++)
		fprintf(pgm, "%c%c", values[i] >> 8, values[i] & 0xff);
	fclose(pgm);
}

static const char *const names[] = { "a.png", "a.tif", "a.pgm" };

static void check_gives(const char *ops, const uint8_t *pixels, size_t count)
{
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		struct outcome outcome = ringfeed("dump %s --image %s,grayscale", names[i], ops);

		assert_int_equal(outcome.status, 0);
		assert_contains(outcome.out, text("\"crc32\": %lu}", crc32_z(0, pixels, count)));
	}
}

static void a_mask_needs_its_bits_given(void **state)
{
	write_each_format((uint16_t[]){ 19, 7, 0, 300, UINT16_MAX });
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		struct outcome outcome = ringfeed("dump %s --image center_crop(1) --on-error skip",
						  names[i]);

		assert_int_not_equal(outcome.status, 0);
		assert_contains(outcome.err, "values up to 300");
		assert_contains(outcome.err, "grey_bits(8)");
	}
	check_gives("grey_bits(8)", (uint8_t[]){ 19, 7, 0, 255, 255 }, 5);
	check_gives("grey_bits(12)", (uint8_t[]){ 1, 0, 0, 18, 255 }, 5);
	check_gives("grey_bits(16)", (uint8_t[]){ 0, 0, 0, 1, 255 }, 5);
}

static void a_picture_is_scaled_whatever_the_crop(void **state)
{
	write_each_format((uint16_t[]){ 0x8000, 3, 0x100, 9, 0x200 });
	check_gives("decode", (uint8_t[]){ 128, 0, 1, 0, 2 }, 5);
	check_gives("center_crop([1,3])", (uint8_t[]){ 0, 1, 0 }, 3);
	write_each_format((uint16_t[]){ 0, UINT16_MAX, 0, 0, 0 });
	check_gives("decode", (uint8_t[]){ 0, 255, 0, 0, 0 }, 5);
}

TEST_MAIN(TEST(a_mask_needs_its_bits_given), TEST(a_picture_is_scaled_whatever_the_crop))
