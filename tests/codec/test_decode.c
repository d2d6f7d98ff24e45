/* PNG, WebP, BMP and PNM, and choosing among the formats. */
#include <png.h>
#include <webp/decode.h>
#include <webp/encode.h>
#include <zlib.h>

#include "support/decoded.h"

#define BYTES(literal) copy_encoded(literal, sizeof(literal) - 1)
#define EXIF "II*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0\6\0\0"
#define XMP "<a tiff:Orientation=\"8\">"
#define WIDTH 21
#define HEIGHT 18

static const struct size size = { WIDTH, HEIGHT };

static void put_bits(uint8_t *row, size_t index, size_t bits, uint32_t value)
{
	for (size_t i = 0, at = index * bits; i < bits; i++, at++)
		row[at / 8] |= (uint8_t)((value >> (bits - 1 - i) & 1) << (7 - at % 8));
}

static void color_of(uint8_t index, uint8_t *to)
{
	memcpy(to, (uint8_t[]){ index ^ 0x55, (uint8_t)(index * 7), (uint8_t)~index }, 3);
}

/* Also changes a pixel of the scene to what it should come back as. */
static void put_png_pixel(uint8_t *row, size_t x, int type, size_t depth, uint8_t *pixel)
{
	size_t colors = type & PNG_COLOR_MASK_COLOR && type != PNG_COLOR_TYPE_PALETTE ? 3 : 1;
	size_t channels = colors + !!(type & PNG_COLOR_MASK_ALPHA);
	uint32_t most = (1U << depth) - 1, first = depth == 16 ? pixel[0] * 257U : pixel[0] & most;

	if (channels > 1) {
		for (size_t i = 0; i < channels; i++)
			put_bits(row, x * channels + i, depth,
				 depth == 16 ? pixel[i % 3] * 256U + 200 : pixel[i % 3]);
		if (colors == 1)
			memset(pixel, pixel[0], 3);
		return;
	}
	put_bits(row, x, depth, first);
	if (type == PNG_COLOR_TYPE_PALETTE)
		color_of((uint8_t)first, pixel);
	else
		memset(pixel, (int)(depth == 16 ? pixel[0] : first * 255 / most), 3);
}

static struct encoded write_png(struct rgb scene, int type, int depth, int interlace)
{
	png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, NULL, NULL, NULL);
	png_infop info = png_create_info_struct(png);
	uint8_t pixels[HEIGHT][WIDTH * 8] = { 0 }, *rows[HEIGHT];
	struct encoded image;
	FILE *stream = open_memstream((char **)&image.data, &image.size);
	png_color palette[256];

	png_init_io(png, stream);
	png_set_compression_buffer_size(png, 100);
	png_set_IHDR(png, info, WIDTH, HEIGHT, depth, type, interlace, 0, 0);
	png_set_gAMA(png, info, 0.3);
	for (size_t i = 0; i < ARRAY_SIZE(palette); i++)
		color_of((uint8_t)i, (uint8_t *)&palette[i]);
	if (type == PNG_COLOR_TYPE_PALETTE)
		png_set_PLTE(png, info, palette, 1 << depth);
	if (interlace && !(type & PNG_COLOR_MASK_ALPHA))
		png_set_tRNS(png, info, (uint8_t[]){ 0 }, 1, &(png_color_16){ 0 });
	for (size_t y = 0; y < HEIGHT; y++) {
		rows[y] = pixels[y];
		for (size_t x = 0; x < WIDTH; x++)
			put_png_pixel(rows[y], x, type, (size_t)depth,
				      scene.data + (y * WIDTH + x) * 3);
	}
	png_set_rows(png, info, rows);
	png_write_png(png, info, 0, NULL);
	png_destroy_write_struct(&png, &info);
	fclose(stream);
	keep_until_test_ends(image.data);
	return image;
}

static void every_kind_of_png_is_read(void **state)
{
	static const int kinds[][2] = { { 0, 1 }, { 0, 2 },  { 0, 4 },	{ 0, 8 }, { 0, 16 },
					{ 2, 8 }, { 2, 16 }, { 3, 1 },	{ 3, 2 }, { 3, 4 },
					{ 3, 8 }, { 4, 8 },  { 4, 16 }, { 6, 8 }, { 6, 16 } };

	for (size_t i = 0; i < 2 * ARRAY_SIZE(kinds); i++) {
		struct rgb scene = make_scene(size, i);

		check_decodes_to(write_png(scene, kinds[i / 2][0], kinds[i / 2][1], (int)(i % 2)),
				 1, scene);
	}
}

static void damaged_png_is_refused(void **state)
{
	struct rgb scene = make_scene(size, 1);
	struct encoded image = write_png(scene, PNG_COLOR_TYPE_RGB, 8, 0);
	struct picture picture;

	/* The last chunk's 12 bytes hold no pixels. */
	check_cuts_are_refused(image, 12);
	check_decodes_to(copy_encoded(image.data, image.size - 12), 1, scene);

	assert_fails(try_whole(replace_bytes(image, 16, 8, "\0\1\0\0\0\1\0\0", 8)), EBADMSG,
		     "limit of 178956970 pixels");
	assert_fails(try_whole(replace_bytes(image, 16, 8, "\0\0\x20\0\0\0\x20\0", 8)), EBADMSG,
		     "8192 by 8192 pixels need at least");
	image.data[image.size - 17] ^= 1;
	assert_fails(try_part(image, 1, (struct rect){ 0, 0, 1, 1 }, &picture), EBADMSG,
		     "checksum of its IDAT");
}

static struct encoded write_webp(struct rgb scene, bool lossless)
{
	int width = (int)scene.size.width, height = (int)scene.size.height;
	uint8_t *data;
	size_t length = lossless
				? WebPEncodeLosslessRGB(scene.data, width, height, width * 3, &data)
				: WebPEncodeRGB(scene.data, width, height, width * 3, 40, &data);
	struct encoded image = copy_encoded(data, length);

	WebPFree(data);
	return image;
}

static void webp_is_read(void **state)
{
	for (uint32_t i = 0; i < 8; i++) {
		struct rgb scene = make_scene((struct size){ 1 + i * 13, 80 - i * 5 }, i);
		struct encoded image = write_webp(scene, true);

		check_decodes_to(image, 1, scene);
		image = write_webp(scene, false);
		require(WebPDecodeRGBInto(image.data, image.size, scene.data,
					  3UL * scene.size.width * scene.size.height,
					  3 * (int)scene.size.width));
		check_decodes_to(image, 1, scene);
	}
	check_cuts_are_refused(write_webp(make_scene(size, 1), false), 0);
}

/* The first of two frames lies 2 from the left and 4 from the top. */
static void animated_webp_gives_its_first_frame(void **state)
{
	static const uint8_t head[] = "RIFF....WEBPVP8X\x0a\0\0\0\2\0\0\0\x09\0\0\x0b\0\0"
				      "ANIM\6\0\0\0\xff\xff\xff\xff\0\0";
	struct rgb scene = make_scene((struct size){ 7, 5 }, 1);
	struct rgb canvas = { (uint8_t[3 * 10 * 12]){ 0 }, { 10, 12 } };
	struct encoded image = copy_encoded(head, sizeof(head) - 1);

	for (uint64_t i = 1; i <= 2; i++) {
		struct encoded frame = replace_bytes(write_webp(make_scene(scene.size, i), true), 0,
						     12, "ANMF....\1\0\0\2\0\0\6\0\0\4\0\0\1\0\0\0",
						     24);

		memcpy(frame.data + 4, &(uint32_t){ (uint32_t)frame.size - 8 }, 4);
		image = replace_bytes(image, image.size, 0, frame.data, frame.size);
	}
	memcpy(image.data + 4, &(uint32_t){ (uint32_t)image.size - 8 }, 4);
	for (size_t y = 0; y < 5; y++)
		memcpy(canvas.data + 3 * ((y + 4) * 10 + 2), scene.data + 3 * y * 7, 3UL * 7);
	check_decodes_to(image, 1, canvas);
	check_cuts_are_refused(image, 0);
	image.data[sizeof(head) - 1 + 8] = 2;
	assert_fails(try_whole(image), EBADMSG, "lies outside");
}

static uint32_t orientation_of(struct encoded image)
{
	struct image_facts facts;

	assert_ok(read_facts(image, &facts));
	return facts.orientation;
}

/* Adds a chunk after the pixels. `head` is its type and what comes before the text. */
static struct encoded with_chunk(struct encoded image, struct encoded head, struct encoded body)
{
	struct encoded chunk = replace_bytes(body, 0, 0, head.data, head.size);

	chunk = replace_bytes(chunk, 0, 0, &(uint32_t){ htobe32(chunk.size - 4) }, 4);
	chunk = replace_bytes(chunk, chunk.size, 0, "....", 4);
	return replace_bytes(image, image.size - 12, 0, chunk.data, chunk.size);
}

static struct encoded deflated(struct encoded plain)
{
	uint8_t data[256];
	uLongf length = sizeof(data);

	require(compress(data, &length, plain.data, plain.size) == Z_OK);
	return copy_encoded(data, length);
}

static void png_has_an_orientation_in_many_forms(void **state)
{
	struct encoded image = write_png(make_scene(size, 1), PNG_COLOR_TYPE_RGB, 8, 0);
	struct encoded xmp = BYTES(XMP), profile = BYTES("\nexif\n      28\n45786966000049492A00\n"
							 "080000000100120103000100000006000000\n");
	const struct encoded forms[][2] = {
		{ BYTES("eXIf"), BYTES(EXIF "\0") },
		{ BYTES("tEXtexif\0Exif\0\0"), BYTES(EXIF "\0") },
		{ BYTES("tEXtRaw profile type exif\0"), profile },
		{ BYTES("zTXtRaw profile type exif\0\0"), deflated(profile) },
		{ BYTES("iTXtRaw profile type exif\0\1\0en\0\0"), deflated(profile) },
		{ BYTES("tEXtXML:com.adobe.xmp\0"), xmp },
		{ BYTES("zTXtXML:com.adobe.xmp\0\0"), deflated(xmp) },
		{ BYTES("iTXtXML:com.adobe.xmp\0\0\0\0\0"), xmp },
		{ BYTES("iTXtXML:com.adobe.xmp\0\1\0\0\0"), deflated(xmp) },
	};

	for (size_t i = 0; i < ARRAY_SIZE(forms); i++) {
		struct encoded head = forms[i][0], body = forms[i][1];

		assert_int_equal(orientation_of(with_chunk(image, head, body)), i < 5 ? 6 : 8);
		assert_int_equal(
			orientation_of(with_chunk(with_chunk(image, head, body), forms[5][0], xmp)),
			i < 5 ? 6 : 8);
		for (body.size = 0; head.size >= 4; head.size--)
			assert_int_equal(orientation_of(with_chunk(image, head, body)), 1);
	}
	assert_int_equal(orientation_of(with_chunk(image, BYTES("tEXtComment\0"), xmp)), 1);
}

static void webp_has_an_orientation(void **state)
{
	struct encoded image = write_webp(make_scene(size, 1), true);

	image = replace_bytes(image, image.size, 0, "XMP \x18\0\0\0" XMP, 32);
	assert_int_equal(orientation_of(image), 8);
	assert_int_equal(
		orientation_of(replace_bytes(image, image.size, 0, "EXIF\x16\0\0\0" EXIF, 30)), 6);
}

/* With 256 colours, or else the masks of 5, 6 and 5 bits. */
static struct encoded write_bmp(struct size sides, uint32_t bits, uint32_t compression,
				struct encoded pixels)
{
	uint32_t header[13 + 256] = {
		0, 0, 2 + sizeof(header), 40, sides.width, sides.height, 1 | bits << 16, compression
	};

	for (uint32_t i = 0; i < 256; i++) {
		uint8_t color[3];

		color_of((uint8_t)i, color);
		header[13 + i] = (uint32_t)(color[0] << 16 | color[1] << 8 | color[2]);
	}
	if (compression == 3)
		memcpy(header + 13, (uint32_t[]){ 0xf800, 0x7e0, 0x1f }, 12);
	return replace_bytes(replace_bytes(pixels, 0, 0, header, sizeof(header)), 0, 0, "BM", 2);
}

static void put_bmp_pixel(uint8_t *row, size_t x, uint32_t bits, uint32_t green_bits,
			  uint8_t *pixel)
{
	uint32_t value = 0;

	if (bits <= 8) {
		put_bits(row, x, bits, pixel[0]);
		color_of((uint8_t)(pixel[0] % (1U << bits)), pixel);
		return;
	}
	for (size_t i = 0; i < 3; i++) {
		uint32_t width = bits > 16 ? 8 : i == 1 ? green_bits : 5, most = (1U << width) - 1;

		value = value << width | (pixel[i] & most);
		pixel[i] = (uint8_t)((pixel[i] & most) * 255 / most);
	}
	memcpy(row + x * bits / 8, &value, bits / 8);
}

static void every_depth_of_bmp_is_read(void **state)
{
	static const uint32_t kinds[][2] = {
		{ 1 }, { 4 }, { 8 }, { 16 }, { 16, 3 }, { 24 }, { 32 }
	};

	for (size_t i = 0; i < 2 * ARRAY_SIZE(kinds); i++) {
		uint32_t bits = kinds[i / 2][0], compression = kinds[i / 2][1];
		size_t stride = (WIDTH * (size_t)bits + 31) / 32 * 4;
		uint8_t pixels[HEIGHT * WIDTH * 4] = { 0 };
		struct rgb scene = make_scene(size, i);
		struct encoded image;

		for (size_t y = 0; y < HEIGHT; y++)
			for (size_t x = 0; x < WIDTH; x++)
				put_bmp_pixel(pixels + (i % 2 ? y : HEIGHT - 1 - y) * stride, x,
					      bits, compression ? 6 : 5,
					      scene.data + (y * WIDTH + x) * 3);
		image = write_bmp((struct size){ WIDTH, (uint32_t)(i % 2 ? -HEIGHT : HEIGHT) },
				  bits, compression, copy_encoded(pixels, stride * HEIGHT));
		check_decodes_to(image, 1, scene);
		check_cuts_are_refused(image, 3);
	}
}

static void bmp_runs_are_read(void **state)
{
	static const uint8_t indices[] = { 0, 0, 9, 9, 9, 7, 0, 0, 0, 0, 1, 1, 2, 3, 4 };
	struct rgb scene = make_scene((struct size){ 5, 3 }, 0);
	struct encoded bytes = BYTES("\2\1\0\3\2\3\4\0\0\0\1\7\0\2\1\1\5\x09\0\1");

	for (size_t i = 0; i < sizeof(indices); i++)
		color_of(indices[i], scene.data + 3 * i);
	check_decodes_to(write_bmp(scene.size, 8, 1, bytes), 1, scene);
	check_cuts_are_refused(write_bmp(scene.size, 8, 1, bytes), 2);
	assert_fails(try_whole(write_bmp((struct size){ 9000, 9000 }, 8, 1, bytes)), EBADMSG,
		     "truncated");
	assert_fails(try_whole(write_bmp(scene.size, 8, 4, bytes)), EBADMSG, "compression 4");

	bytes = BYTES("\0\3\x11\x20\2\x34\0\0\1\x70\0\2\1\1\3\x99\0\1");
	check_decodes_to(write_bmp(scene.size, 4, 2, bytes), 1, scene);
}

static void pnm_is_read(void **state)
{
	struct rgb scene = make_scene(size, 1);
	struct encoded image = replace_bytes(copy_encoded(scene.data, 3UL * WIDTH * HEIGHT), 0, 0,
					     "P6\n# 1\n21\t 18\n255\n", 18);

	check_decodes_to(image, 1, scene);
	check_cuts_are_refused(image, 0);
	check_decodes_to(BYTES("P5 2 1 255 \n "), 1,
			 (struct rgb){ BYTES("\n\n\n   ").data, { 2, 1 } });
	check_decodes_to(BYTES("P6 1 1 15 \0\1\x0f"), 1,
			 (struct rgb){ BYTES("\0\x11\xff").data, { 1, 1 } });
	check_decodes_to(BYTES("P6 1 1 1020 \0\4\1\0\3\xfc"), 1,
			 (struct rgb){ BYTES("\1\x40\xff").data, { 1, 1 } });
	check_decodes_to(BYTES("P5 2 1 65535 \x40\x40\xff\xff"), 1,
			 (struct rgb){ BYTES("\x40\x40\x40\xff\xff\xff").data, { 2, 1 } });
	check_decodes_to(
		BYTES("P4 2 2 \x80\x7f"), 1,
		(struct rgb){ BYTES("\0\0\0\xff\xff\xff\xff\xff\xff\0\0\0").data, { 2, 2 } });
	check_cuts_are_refused(BYTES("P4 9 2 abcd"), 0);
	assert_fails(try_whole(BYTES("P5 1 1 0 x")), EBADMSG, "greatest value is 0");
	assert_fails(try_whole(BYTES("P5 4294967297 1 255 x")), EBADMSG, "bad number");
	assert_fails(try_whole(BYTES("P5 0 1 255 x")), EBADMSG, "its size is 0 by 1");
}

static void other_formats_are_named(void **state)
{
	assert_fails(try_whole(BYTES("\xff\x0a")), EBADMSG, "JPEG XL images can't be decoded");
	assert_fails(try_whole(BYTES("\0\0\0\x14"
				     "ftypmif1....heicavif")),
		     EBADMSG, "HEIF images");
	assert_fails(try_whole(BYTES("<html>")), EBADMSG, "6 bytes start with 3c68746d");
	assert_fails(try_whole(BYTES("")), EBADMSG, "empty");
}

TEST_MAIN(TEST(every_kind_of_png_is_read), TEST(damaged_png_is_refused), TEST(webp_is_read),
	  TEST(animated_webp_gives_its_first_frame), TEST(png_has_an_orientation_in_many_forms),
	  TEST(webp_has_an_orientation), TEST(every_depth_of_bmp_is_read), TEST(bmp_runs_are_read),
	  TEST(pnm_is_read), TEST(other_formats_are_named))
