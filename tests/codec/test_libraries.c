/* The formats whose libraries are loaded on first use. Those libraries write the images. */
#include <avif/avif.h>
#include <gif_lib.h>
#include <tiffio.h>

#include "libraries.h"
#include "support/decoded.h"
#include "support/samples.h"

/* Neither is a whole number of blocks. */
#define WIDTH 37
#define HEIGHT 21
#define BLOCK 16

static const struct size size = { WIDTH, HEIGHT };

static struct encoded read_image(const char *name)
{
	size_t length;
	const void *data = read_file(scratch(name), &length);

	return copy_encoded(data, length);
}

static uint32_t orientation_of(struct encoded image)
{
	struct image_facts facts;

	assert_ok(read_facts(image, &facts));
	return facts.orientation;
}

static void check_is_near(struct encoded image, struct rgb scene, double limit)
{
	struct picture picture;
	double sum = 0;

	assert_ok(try_part(image, 1, (struct rect){ 0, 0, WIDTH, HEIGHT }, &picture));
	for (size_t i = 0; i < 3UL * WIDTH * HEIGHT; i++)
		sum += abs(scene.data[i] - picture.data[i / 3 * 4 + i % 3]);
	if (sum > limit * 3 * WIDTH * HEIGHT)
		fail_test("it is off by a mean of %g", sum / (3 * WIDTH * HEIGHT));
}

static void color_of(uint8_t index, uint8_t *to)
{
	memcpy(to, (uint8_t[]){ index ^ 0x55, (uint8_t)(index * 7), (uint8_t)~index }, 3);
}

struct tiff_kind {
	int photometric, samples, bits, compression;
	bool is_tiled, is_planar, is_premultiplied, is_dng;
	int orientation, format;
	const char *mode, *xmp;
};

static TIFF *begin_tiff(struct tiff_kind kind)
{
	TIFF *tiff = TIFFOpen(scratch("a.tif"), kind.mode ?: "w");
	uint16_t extras[] = { kind.is_premultiplied ? EXTRASAMPLE_ASSOCALPHA
						    : EXTRASAMPLE_UNASSALPHA };
	uint16_t palette[3][256];

	require(tiff);
	TIFFSetField(tiff, TIFFTAG_IMAGEWIDTH, WIDTH);
	TIFFSetField(tiff, TIFFTAG_IMAGELENGTH, HEIGHT);
	TIFFSetField(tiff, TIFFTAG_BITSPERSAMPLE, kind.bits);
	TIFFSetField(tiff, TIFFTAG_SAMPLESPERPIXEL, kind.samples);
	TIFFSetField(tiff, TIFFTAG_PHOTOMETRIC, kind.photometric);
	TIFFSetField(tiff, TIFFTAG_COMPRESSION, kind.compression ?: COMPRESSION_NONE);
	TIFFSetField(tiff, TIFFTAG_PLANARCONFIG,
		     kind.is_planar ? PLANARCONFIG_SEPARATE : PLANARCONFIG_CONTIG);
	TIFFSetField(tiff, TIFFTAG_SAMPLEFORMAT, kind.format ?: SAMPLEFORMAT_UINT);
	TIFFSetField(tiff, kind.is_tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP, BLOCK);
	if (kind.is_tiled)
		TIFFSetField(tiff, TIFFTAG_TILEWIDTH, BLOCK);
	if (kind.samples % 2 == 0 && kind.photometric != PHOTOMETRIC_SEPARATED)
		TIFFSetField(tiff, TIFFTAG_EXTRASAMPLES, 1, extras);
	if (kind.orientation)
		TIFFSetField(tiff, TIFFTAG_ORIENTATION, kind.orientation);
	if (kind.is_dng)
		TIFFSetField(tiff, TIFFTAG_DNGVERSION, "\1\4\0");
	if (kind.xmp)
		TIFFSetField(tiff, TIFFTAG_XMLPACKET, (uint32_t)strlen(kind.xmp), kind.xmp);
	if (kind.photometric == PHOTOMETRIC_YCBCR)
		TIFFSetField(tiff, TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB);
	for (size_t i = 0; i < 3UL * 256; i++) {
		uint8_t color[3];

		color_of((uint8_t)i, color);
		palette[i / 256][i % 256] = color[i / 256] * 257;
	}
	if (kind.photometric == PHOTOMETRIC_PALETTE)
		TIFFSetField(tiff, TIFFTAG_COLORMAP, palette[0], palette[1], palette[2]);
	return tiff;
}

/* Also changes a pixel of the scene to what it should come back as. Alpha is a third. */
static void make_samples(struct tiff_kind kind, uint8_t *pixel, uint8_t samples[4])
{
	memcpy(samples, (uint8_t[]){ pixel[0], pixel[1], pixel[2], 85 }, 4);
	for (int i = 0; i < 3; i++) {
		if (kind.photometric == PHOTOMETRIC_SEPARATED) {
			samples[i] = (uint8_t)~pixel[i];
			samples[3] = 0;
		} else if (kind.is_premultiplied) {
			samples[i] /= 3;
			pixel[i] = samples[i] * 3;
		} else if (kind.photometric <= PHOTOMETRIC_MINISBLACK) {
			pixel[i] = kind.photometric ? samples[0] : (uint8_t)~samples[0];
		}
	}
	if (kind.photometric == PHOTOMETRIC_PALETTE)
		color_of(samples[0], pixel);
}

static struct encoded write_tiff(struct tiff_kind kind, struct rgb scene)
{
	size_t width = kind.is_tiled ? BLOCK : WIDTH, bytes = (size_t)kind.bits / 8;
	size_t planes = kind.is_planar ? (size_t)kind.samples : 1,
	       step = (size_t)kind.samples / planes;
	uint8_t samples[2 * BLOCK][3 * BLOCK][4] = { 0 }, block[WIDTH * BLOCK * 16];
	TIFF *tiff = begin_tiff(kind);
	size_t across = divide_up(WIDTH, width);

	for (size_t i = 0; i < (size_t)WIDTH * HEIGHT; i++)
		make_samples(kind, scene.data + 3 * i, samples[i / WIDTH][i % WIDTH]);
	for (uint32_t number = 0; number < planes * 2 * across; number++) {
		size_t top = number / across % 2 * BLOCK, left = number % across * width;
		size_t count = width * (kind.is_tiled ? BLOCK : MIN(BLOCK, HEIGHT - top)) * step;

		for (size_t i = 0; i < count; i++) {
			uint8_t level = samples[top + i / step / width][left + i / step % width]
					       [number / across / 2 + i % step];

			memset(block + i * bytes, ~level, bytes);
			block[i * bytes + bytes - 1] = level;
		}
		require((kind.is_tiled ? TIFFWriteEncodedTile : TIFFWriteEncodedStrip)(
				tiff, number, block, (tmsize_t)(count * bytes)) > 0);
	}
	TIFFClose(tiff);
	return read_image("a.tif");
}

static void every_layout_of_tiff_is_read(void **state)
{
	static const int compressions[] = { COMPRESSION_NONE, COMPRESSION_LZW,
					    COMPRESSION_ADOBE_DEFLATE };
	static const char *const modes[] = { "wl", "wb", "w8l", "w8b", "w" };

	for (int i = 0; i < 48; i++) {
		static const int colors[][2] = { { 0, 1 }, { 1, 1 }, { 1, 2 },
						 { 2, 3 }, { 2, 4 }, { 2, 4 } };
		struct tiff_kind kind = { colors[i / 8][0],
					  colors[i / 8][1],
					  i & 1 ? 16 : 8,
					  compressions[i % 3],
					  i & 2,
					  i & 4,
					  i / 8 == 5,
					  .mode = modes[i % 5] };
		struct rgb scene = make_scene(size, (uint64_t)i);

		check_decodes_to(write_tiff(kind, scene), 1, scene);
	}
}

/* Whatever the orientation, the decoder gives the pixels as they are stored. */
static void tiff_has_other_colours_and_an_orientation(void **state)
{
	static const struct tiff_kind kinds[] = { { PHOTOMETRIC_PALETTE, 1, 8 },
						  { PHOTOMETRIC_SEPARATED, 4, 8 },
						  { PHOTOMETRIC_RGB, 3, 8 } };
	struct rgb scene = make_scene(size, 1);

	check_is_near(
		write_tiff((struct tiff_kind){ PHOTOMETRIC_YCBCR, 3, 8, COMPRESSION_JPEG }, scene),
		scene, 5);
	for (size_t i = 0; i < 9 * ARRAY_SIZE(kinds); i++) {
		struct tiff_kind kind = kinds[i / 9];
		struct encoded image;

		kind.orientation = (int)(i % 9);
		kind.is_tiled = i % 2;
		kind.xmp = "<tiff:Orientation>7<";
		image = write_tiff(kind, scene);
		check_decodes_to(image, 1, scene);
		assert_int_equal(orientation_of(image), kind.orientation ?: 7);
	}
}

static void unclear_or_damaged_tiff_is_refused(void **state)
{
	struct rgb scene = make_scene(size, 1);
	struct encoded image;

	assert_fails(try_whole(write_tiff(
			     (struct tiff_kind){ 1, 1, 32, .format = SAMPLEFORMAT_IEEEFP }, scene)),
		     EBADMSG, "32-bit floats");
	assert_fails(try_whole(write_tiff(
			     (struct tiff_kind){ 1, 1, 16, .format = SAMPLEFORMAT_INT }, scene)),
		     EBADMSG, "16-bit signed");
	assert_fails(try_whole(write_tiff((struct tiff_kind){ 1, 3, 8 }, scene)), EBADMSG,
		     "3 bands");
	assert_fails(try_whole(write_tiff((struct tiff_kind){ PHOTOMETRIC_CIELAB, 3, 8 }, scene)),
		     EBADMSG, "L*a*b*");
	assert_fails(try_whole(write_tiff((struct tiff_kind){ 2, 3, 8, .is_dng = true }, scene)),
		     EBADMSG, "raw DNG");
	check_cuts_are_refused(write_tiff((struct tiff_kind){ PHOTOMETRIC_PALETTE, 1, 8 }, scene),
			       0);

	image = write_tiff((struct tiff_kind){ 2, 3, 8, COMPRESSION_ADOBE_DEFLATE }, scene);
	memset(image.data + 8, 0xff, 9);
	assert_fails(try_whole(image), EBADMSG, "bad TIFF image");
}

static int messages;

static void count_message(const char *module, const char *format, va_list arguments)
{
	messages++;
}

/* The library is loaded once, so this test comes first. */
static void other_users_of_libtiff_keep_their_handlers(void **state)
{
	TIFFErrorHandler on_error = TIFFSetErrorHandler(count_message);
	TIFFErrorHandler on_warning = TIFFSetWarningHandler(count_message);

	assert_fails(try_whole(copy_encoded("II*\0\x08\0\0\0\0\0\0\0\0\0", 14)), EBADMSG, "TIFF");
	assert_int_equal(messages, 0);
	TIFFError("test", "an error");
	TIFFWarning("test", "a warning");
	assert_int_equal(messages, 2);
	if (TIFFLIB_VERSION >= 20221213) {
		require(TIFFSetErrorHandler(on_error) == count_message);
		require(TIFFSetWarningHandler(on_warning) == count_message);
	}
}

/* The first of two frames. Around it is the transparent colour, 9. */
static struct encoded write_gif(struct rgb scene, struct rect frame, bool is_interlaced)
{
	GifFileType *gif = EGifOpenFileName(scratch("a.gif"), false, &(int){ 0 });
	uint8_t indices[2][WIDTH * HEIGHT] = { 0 }, *index = indices[0];
	GifColorType colors[256];
	ColorMapObject map = { 256, 8, false, colors };

	require(gif);
	for (size_t i = 0; i < ARRAY_SIZE(colors); i++)
		color_of((uint8_t)i, (uint8_t *)&colors[i]);
	for (uint32_t i = 0; i < WIDTH * HEIGHT; i++) {
		uint8_t *pixel = scene.data + 3UL * i;
		bool is_inside = i % WIDTH - frame.left < frame.width &&
				 i / WIDTH - frame.top < frame.height;

		color_of(is_inside ? (*index++ = *pixel) : 9, pixel);
	}
	require(EGifPutScreenDesc(gif, WIDTH, HEIGHT, 8, 3, is_interlaced ? NULL : &map));
	require(EGifPutComment(gif, "a comment"));
	require(EGifPutExtension(gif, GRAPHICS_EXT_FUNC_CODE, 4, "\1\0\0\x09"));
	for (int i = 0; i < 2; i++) {
		require(EGifPutImageDesc(gif, (int)frame.left, (int)frame.top, (int)frame.width,
					 (int)frame.height, is_interlaced,
					 is_interlaced ? &map : NULL));
		for (uint32_t pass = 0; pass < 4; pass++)
			for (size_t y = 0; y < frame.height; y++)
				if (pass == (!is_interlaced || y % 8 == 0
						     ? 0
						     : 3U - (uint32_t)__builtin_ctzl(y)))
					require(EGifPutLine(gif, indices[i] + y * frame.width,
							    (int)frame.width));
	}
	require(EGifCloseFile(gif, &(int){ 0 }));
	return read_image("a.gif");
}

static void gif_gives_its_first_frame(void **state)
{
	static const struct rect frames[] = { { 0, 0, WIDTH, HEIGHT }, { 3, 2, 30, 17 } };

	for (size_t i = 0; i < 4; i++) {
		struct rgb scene = make_scene(size, i);
		struct encoded image = write_gif(scene, frames[i / 2], i % 2);

		check_decodes_to(image, 1, scene);
		if (i == 0)
			check_cuts_are_refused(image, 100);
	}
	assert_fails(try_whole(copy_encoded("GIF89a\1\0\1\0\0\0\0;", 14)), EBADMSG, "no frame");
}

struct avif_kind {
	int depth;
	uint8_t angle;
	int axis; /* it is mirrored after it is turned, unless this is negative */
	const char *xmp;
	struct encoded exif;
	bool halves_chroma;
};

static struct encoded write_avif_as(struct rgb scene, struct avif_kind kind)
{
	avifImage *image = avifImageCreate(WIDTH, HEIGHT, kind.depth,
					   kind.halves_chroma ? AVIF_PIXEL_FORMAT_YUV420
							      : AVIF_PIXEL_FORMAT_YUV444);
	avifEncoder *encoder = avifEncoderCreate();
	avifRWData written = AVIF_DATA_EMPTY;
	struct encoded encoded;
	avifRGBImage rgb;

	avifRGBImageSetDefaults(&rgb, image);
	rgb.depth = 8;
	rgb.format = AVIF_RGB_FORMAT_RGB;
	rgb.pixels = scene.data;
	rgb.rowBytes = 3 * WIDTH;
	if (kind.xmp)
		avifImageSetMetadataXMP(image, (const uint8_t *)kind.xmp, strlen(kind.xmp));
	if (kind.exif.size)
		avifImageSetMetadataExif(image, kind.exif.data, kind.exif.size);
	image->transformFlags = AVIF_TRANSFORM_IROT | (kind.axis < 0 ? 0 : AVIF_TRANSFORM_IMIR);
	image->irot.angle = kind.angle;
	memset(&image->imir, kind.axis > 0, 1);
	encoder->speed = AVIF_SPEED_FASTEST;
	encoder->minQuantizer = encoder->maxQuantizer = AVIF_QUANTIZER_LOSSLESS;
	require(avifImageRGBToYUV(image, &rgb) == AVIF_RESULT_OK);
	require(avifEncoderWrite(encoder, image, &written) == AVIF_RESULT_OK);
	encoded = copy_encoded(written.data, written.size);
	avifRWDataFree(&written);
	avifEncoderDestroy(encoder);
	avifImageDestroy(image);
	return encoded;
}

static struct encoded write_avif(struct rgb scene, int depth, uint8_t angle, int axis)
{
	return write_avif_as(scene, (struct avif_kind){ depth, angle, axis });
}

static void xmp_turns_an_avif_if_nothing_else_does(void **state)
{
	static const char xmp[] = "<tiff:Orientation>3<";
	struct encoded upright = copy_encoded("II*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0\1\0\0\0\0\0\0",
					      26);
	struct rgb scene = make_scene(size, 1);

	assert_int_equal(orientation_of(write_avif_as(scene, (struct avif_kind){ 8, 0, -1, xmp })),
			 3);
	assert_int_equal(orientation_of(write_avif_as(scene, (struct avif_kind){ 8, 3, -1, xmp })),
			 6);
	assert_int_equal(
		orientation_of(write_avif_as(scene, (struct avif_kind){ 8, 0, -1, xmp, upright })),
		1);
}

/* Noise shows how chroma is spread, and that shouldn't depend on the depth. */
static void avif_of_12_bits_is_as_of_10(void **state)
{
	struct rgb scene = make_scene(size, 1), expected = make_scene(size, 1);
	struct picture picture;

	assert_ok(try_part(
		write_avif_as(scene, (struct avif_kind){ 10, 0, -1, .halves_chroma = true }), 1,
		(struct rect){ 0, 0, WIDTH, HEIGHT }, &picture));
	for (size_t i = 0; i < (size_t)WIDTH * HEIGHT; i++)
		memcpy(expected.data + 3 * i, picture.data + 4 * i, 3);
	check_is_near(write_avif_as(scene, (struct avif_kind){ 12, 0, -1, .halves_chroma = true }),
		      expected, 1);
}

static void avif_is_read(void **state)
{
	struct rgb scene = make_scene(size, 1);
	struct encoded image = write_avif(scene, 8, 0, -1);

	check_is_near(image, scene, 1);
	check_is_near(replace_bytes(image, 8, 4, "mif1", 4), scene, 1);
	check_is_near(write_avif(scene, 10, 0, -1), scene, 1);
	check_cuts_are_refused(image, 0);

	assert_int_equal(orientation_of(image), 1);
	assert_int_equal(orientation_of(write_avif(scene, 8, 3, -1)), 6);
	assert_int_equal(orientation_of(write_avif(scene, 8, 1, 0)), 5);
	assert_int_equal(orientation_of(write_avif(scene, 8, 0, 1)), 2);
}

/* An empty file that comes first on the path stands for a library that isn't installed. */
static void a_missing_library_is_named_and_never_skipped(void **state)
{
	static const char *const cases[][3] = { { TIFF_SONAME, "II*\0....", "(libtiff" },
						{ GIF_SONAME, "GIF89a..", "(libgif" } };
	struct outcome outcome;

	write_file("lib/" AVIF_SONAME, "", 0);
	write_file("d/a/0.pgm", "P5 1 1 255 x", 12);
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		write_file(text("lib/%s", cases[i][0]), "", 0);
	setenv("LD_LIBRARY_PATH", scratch("lib"), 1);
	assert_int_equal(ringfeed("dump d --image decode").status, 0);
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		write_file("d/a/1.jpg", cases[i][1], 8);
		outcome = ringfeed("dump d --image decode --on-error skip");
		assert_int_not_equal(outcome.status, 0);
		assert_contains(outcome.err,
				text("need %s: install it %s", cases[i][0], cases[i][2]));
	}
	unsetenv("LD_LIBRARY_PATH");
}

TEST_MAIN(TEST(other_users_of_libtiff_keep_their_handlers), TEST(every_layout_of_tiff_is_read),
	  TEST(tiff_has_other_colours_and_an_orientation), TEST(unclear_or_damaged_tiff_is_refused),
	  TEST(gif_gives_its_first_frame), TEST(avif_is_read),
	  TEST(xmp_turns_an_avif_if_nothing_else_does), TEST(avif_of_12_bits_is_as_of_10),
	  TEST(a_missing_library_is_named_and_never_skipped))
