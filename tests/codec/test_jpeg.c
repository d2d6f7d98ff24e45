/* libjpeg writes the images, and its plain decoding of the whole of each is the reference. */
#include <glob.h>

#include "simd/jpeg_check.h"
#include "support/decoded.h"
#include "support/files.h"

#include <jpeglib.h>

#define SOF0 0xc0
#define DHT 0xc4
#define SOS 0xda
#define DQT 0xdb

struct recipe {
	J_COLOR_SPACE space;
	int across, down, quality;
	unsigned restart;
	bool progressive, optimized, arithmetic;
	const jpeg_scan_info *scans;
	int scan_count;
};

static const struct recipe usual = { JCS_YCbCr, 2, 2, 90 };
static const struct size small = { 40, 35 };

static struct encoded encode(struct recipe recipe, struct size size)
{
	bool has_inks = recipe.space == JCS_CMYK || recipe.space == JCS_YCCK;
	struct rgb scene = make_scene((struct size){ size.width * 2, size.height }, size.width);
	struct jpeg_compress_struct info;
	struct jpeg_error_mgr errors;
	struct encoded image = { 0 };

	info.err = jpeg_std_error(&errors);
	jpeg_create_compress(&info);
	jpeg_mem_dest(&info, &image.data, &image.size);
	info.image_width = size.width;
	info.image_height = size.height;
	info.input_components = has_inks ? 4 : 3;
	info.in_color_space = has_inks ? JCS_CMYK : JCS_RGB;
	jpeg_set_defaults(&info);
	jpeg_set_colorspace(&info, recipe.space);
	jpeg_set_quality(&info, recipe.quality, TRUE);
	for (int i = 0; i < info.num_components; i++) {
		info.comp_info[i].h_samp_factor = i ? 1 : recipe.across;
		info.comp_info[i].v_samp_factor = i ? 1 : recipe.down;
	}
	info.restart_interval = recipe.restart;
	info.optimize_coding = recipe.optimized;
	info.arith_code = recipe.arithmetic;
	info.scan_info = recipe.scans;
	info.num_scans = recipe.scan_count;
	if (recipe.progressive)
		jpeg_simple_progression(&info);
	jpeg_start_compress(&info, TRUE);
	for (size_t y = 0; y < size.height; y++)
		jpeg_write_scanlines(&info, &(JSAMPROW){ scene.data + y * scene.size.width * 3 },
				     1);
	jpeg_finish_compress(&info);
	jpeg_destroy_compress(&info);
	keep_until_test_ends(image.data);
	return image;
}

static struct rgb reference(struct encoded image, uint32_t shrink)
{
	struct jpeg_decompress_struct info;
	struct jpeg_error_mgr errors;
	struct rgb rgb;
	uint8_t *row, *to;

	info.err = jpeg_std_error(&errors);
	jpeg_create_decompress(&info);
	jpeg_mem_src(&info, image.data, image.size);
	jpeg_read_header(&info, TRUE);
	info.out_color_space = info.num_components == 4 ? JCS_CMYK : JCS_EXT_RGBA;
	info.scale_denom = shrink;
	jpeg_start_decompress(&info);
	rgb.size = (struct size){ info.output_width, info.output_height };
	to = rgb.data = keep_until_test_ends(malloc(3UL * rgb.size.width * rgb.size.height));
	row = keep_until_test_ends(malloc(4UL * rgb.size.width));
	while (info.output_scanline < info.output_height) {
		jpeg_read_scanlines(&info, &row, 1);
		for (size_t x = 0; x < rgb.size.width; x++)
			for (size_t i = 0; i < 3; i++)
				*to++ = (uint8_t)((2 * row[4 * x + i] * row[4 * x + 3] + 255) /
						  510);
	}
	jpeg_destroy_decompress(&info);
	return rgb;
}

static void check_at_each_scale(struct encoded image)
{
	struct image_facts facts;

	assert_ok(read_facts(image, &facts));
	for (uint32_t shrink = 1; shrink <= facts.most_shrink; shrink *= 2)
		check_decodes_to(image, shrink, reference(image, shrink));
}

static size_t find_marker(struct encoded image, uint8_t marker)
{
	const uint8_t *found = memmem(image.data, image.size, (uint8_t[]){ 0xff, marker }, 2);

	require(found);
	return (size_t)(found - image.data);
}

static void parts_match_for_every_kind(void **state)
{
	static const J_COLOR_SPACE spaces[] = { JCS_YCbCr, JCS_GRAYSCALE, JCS_RGB, JCS_CMYK,
						JCS_YCCK };
	static const int samplings[][2] = { { 1, 1 }, { 2, 2 }, { 2, 1 }, { 1, 2 }, { 4, 1 },
					    { 1, 4 }, { 3, 1 }, { 3, 2 }, { 4, 2 }, { 2, 4 } };
	struct rng rng = { 1 };

	for (size_t i = 0; i < 400; i++) {
		const int *sampling = samplings[i % ARRAY_SIZE(samplings)];
		struct recipe recipe = {
			spaces[rng_below(&rng, sampling[0] * sampling[1] == 8 ? 3 : 5)],
			sampling[0],
			sampling[1],
			.quality = (int)MIN(1 + rng_below(&rng, 130), 100),
			.restart = rng_below(&rng, 3) ? 0 : rng_below(&rng, 9),
			.progressive = !rng_below(&rng, 6),
			.optimized = rng_below(&rng, 2),
		};
		struct size size = { 1 + rng_below(&rng, i % 7 ? 120 : 9),
				     1 + rng_below(&rng, 120) };

		recipe.arithmetic = !recipe.optimized && !rng_below(&rng, 6);
		check_at_each_scale(encode(recipe, size));
	}
}

static void every_instruction_set_gives_the_same_bits(void **state)
{
	struct jpeg_kernels kernels;

	if (!jpeg_kernels_avx2(&kernels) && !jpeg_kernels_neon(&kernels))
		skip_because("this processor has only the plain kernels");
	assert_null(check_jpeg_kernels(&kernels));
}

static void hints_are_noted_once_and_never_trusted(void **state)
{
	struct encoded image = encode((struct recipe){ JCS_YCbCr, 2, 2, 90, .restart = 5 },
				      (struct size){ 150, 130 });
	struct rgb expected = reference(image, 1);
	struct rect corner = { 140, 120, 10, 10 };
	struct picture picture;

	for (test_hints.room = 1; test_hints.room < 600; test_hints.room += 37) {
		test_hints.stores = 0;
		for (int i = 0; i < 2; i++)
			assert_ok(try_part(image, 1, corner, &picture));
		assert_true(test_hints.stores <= 1);
		for (size_t at = 0; at < MIN(test_hints.room, 40); at += 3) {
			test_hints.data[at] ^= 4;
			check_decodes_to(image, 1, expected);
		}
	}
	memset(test_hints.data, 0, test_hints.room);
	test_hints.stores = 0;
	assert_ok(try_part(image, 1, corner, &picture));
	assert_int_equal(test_hints.stores, 1);

	/* Damage that hints would jump over is found all the same. */
	memcpy(image.data + find_marker(image, SOS) + 14, "\xff\0\xff\0\xff", 6);
	assert_fails(try_part(image, 1, corner, &picture), EBADMSG, "bad Huffman code");
}

static void channels_may_have_a_scan_each(void **state)
{
	static const jpeg_scan_info scans[] = { { 1, { 0 }, 0, 63 },
						{ 1, { 1 }, 0, 63 },
						{ 1, { 2 }, 0, 63 } };
	struct encoded image = encode((struct recipe){ JCS_YCbCr, 2, 2, 90, .scans = scans, 3 },
				      (struct size){ 90, 70 });
	size_t cut = find_marker(image, SOS) + 2;

	check_at_each_scale(image);
	cut += find_marker((struct encoded){ .data = image.data + cut, .size = image.size - cut },
			   SOS);
	assert_fails(try_whole(replace_bytes(image, cut, image.size - cut - 2, "", 0)), EBADMSG,
		     "it is truncated");
}

static void truncation_is_refused_whatever_the_part(void **state)
{
	struct encoded image = encode(usual, small);

	check_cuts_are_refused(image, 0);
	check_cuts_are_refused(
		encode((struct recipe){ JCS_YCbCr, 1, 1, 50, .progressive = true }, small), 0);

	/* A thumbnail's end is not the image's. */
	image = replace_bytes(image, 2, 0, "\xff\xe1\0\4\xff\xd9", 6);
	image.size -= 9;
	assert_fails(try_whole(image), EBADMSG, "bad JPEG image: it is truncated");
}

static void corruption_is_refused(void **state)
{
	struct encoded image = encode((struct recipe){ JCS_YCbCr, 1, 1, 90, .restart = 2 }, small);

	image.data[find_marker(image, JPEG_RST0 + 1) + 1]++;
	assert_fails(try_whole(image), EBADMSG, "instead of RST1");

	image = encode(usual, small);
	assert_fails(try_whole(replace_bytes(image, image.size - 50, 48, "", 0)), EBADMSG,
		     "premature end");
	assert_fails(try_whole(replace_bytes(image, find_marker(image, SOS) + 14, 0,
					     "\xff\0\xff\0\xff\0", 6)),
		     EBADMSG, "bad Huffman code");
}

static struct encoded with_bad_code(struct encoded image)
{
	size_t scan = find_marker(image, SOS);

	return replace_bytes(image, scan + 2 + image.data[scan + 3], 0, "\xff\0\xff\0\xff\0", 6);
}

/* They are large enough for libjpeg's quicker path. */
static void a_bad_code_is_refused_in_every_kind(void **state)
{
	static const jpeg_scan_info scans[] = { { 1, { 0 }, 0, 63 }, { 2, { 1, 2 }, 0, 63 } };
	static const struct recipe recipes[] = { { JCS_RGB, 1, 1, 95 },
						 { JCS_CMYK, 1, 1, 95 },
						 { JCS_YCbCr, 4, 1, 95 },
						 { JCS_YCbCr, 1, 1, 95, .scans = scans, 2 } };
	const struct size large = { 200, 200 };
	struct encoded frame = encode(usual, large);
	size_t tables = find_marker(frame, DHT);

	for (size_t i = 0; i < ARRAY_SIZE(recipes); i++)
		assert_fails(try_whole(with_bad_code(encode(recipes[i], large))), EBADMSG,
			     "bad Huffman code");
	frame = replace_bytes(frame, tables, find_marker(frame, SOS) - tables, "", 0);
	assert_fails(try_whole(with_bad_code(frame)), EBADMSG, "bad Huffman code");
}

static void harmless_oddities_are_read(void **state)
{
	struct encoded image = encode(usual, small);
	struct rgb expected = reference(image, 1);
	size_t tables = find_marker(image, DHT), scan = find_marker(image, SOS);

	check_decodes_to(replace_bytes(image, image.size, 0, "more\xd9\xff", 6), 1, expected);
	check_decodes_to(replace_bytes(image, image.size - 2, 0, "extra\xff\xff", 7), 1, expected);
	check_decodes_to(replace_bytes(image, scan, 0, "extra", 5), 1, expected);
	check_decodes_to(replace_bytes(image, 11, 1, "\7", 1), 1, expected); /* JFIF's version */
	check_decodes_to(replace_bytes(image, scan + 12, 1, "", 1), 1,
			 expected); /* the last term */

	/* Frames of video leave the standard tables out. */
	assert_ok(
		try_whole(encode((struct recipe){ JCS_YCbCr, 1, 1, 9, .optimized = true }, small)));
	check_decodes_to(replace_bytes(image, tables, scan - tables, "", 0), 1, expected);
}

static void tables_are_not_taken_from_the_image_before(void **state)
{
	struct encoded image = encode(usual, small);

	assert_ok(try_whole(image));
	image.data[find_marker(image, DQT) + 1] = JPEG_COM;
	assert_fails(try_whole(image), EBADMSG, "Quantization table");
}

static void bombs_are_refused(void **state)
{
	struct encoded image = encode(usual, small);
	uint8_t *sides = image.data + find_marker(image, SOF0) + 5;
	jpeg_scan_info scans[101] = { { 3, { 0, 1, 2 } } };
	struct image_facts facts;

	memset(sides, 0xf0, 4);
	assert_fails(read_facts(image, &facts), EBADMSG, "limit of 178956970 pixels");
	memset(sides, 0x20, 4);
	assert_fails(read_facts(image, &facts), EBADMSG, "8224 by 8224 pixels need at least");

	for (int i = 1; i < 101; i++)
		scans[i] = (jpeg_scan_info){ 1, { i % 2 }, (i + 1) / 2, (i + 1) / 2 };
	check_at_each_scale(
		encode((struct recipe){ JCS_YCbCr, 1, 1, 90, .scans = scans, 100 }, small));
	image = encode((struct recipe){ JCS_YCbCr, 1, 1, 90, .scans = scans, 101 }, small);
	assert_fails(try_whole(image), EBADMSG, "limit of 100 scans");
}

static uint32_t orientation_with(const char *exif, size_t size)
{
	struct encoded image = replace_bytes(encode(usual, small), 2, 0, exif, size);
	struct image_facts facts;

	image = replace_bytes(
		image, 2, 0,
		(uint8_t[]){ 0xff, 0xe1, 0, (uint8_t)(size + 8), 'E', 'x', 'i', 'f', 0, 0 }, 10);
	assert_ok(read_facts(image, &facts));
	return facts.orientation;
}

static void orientation_is_read_unless_damaged(void **state)
{
	char little[] = "II*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0\6\0\0";
	char big[] = "MM\0*\0\0\0\x08\0\2an entry....\1\x12\0\3\0\0\0\1\0\x08\0";

	assert_int_equal(orientation_with(little, sizeof(little)), 6);
	assert_int_equal(orientation_with(big, sizeof(big)), 8);
	for (size_t size = 0; size < sizeof(big); size++)
		assert_int_equal(orientation_with(big, size), 1);
	little[18] = 9;
	assert_int_equal(orientation_with(little, sizeof(little)), 1);
	memset(big + 4, 0xff, 4);
	assert_int_equal(orientation_with(big, sizeof(big)), 1);
}

static struct encoded with_app1(struct encoded image, const char *data, size_t size)
{
	return replace_bytes(replace_bytes(image, 2, 0, data, size), 2, 0,
			     (uint8_t[]){ 0xff, 0xe1, 0, (uint8_t)(size + 2) }, 4);
}

static void xmp_counts_where_exif_has_no_orientation(void **state)
{
	static const char xmp[] =
		"http://ns.adobe.com/xap/1.0/\0<tiff:Orientation/><tiff:Orientation>3<";
	char exif[] = "Exif\0\0II*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0\1\0\0";
	struct encoded image = with_app1(encode(usual, small), xmp, sizeof(xmp));
	struct image_facts facts;

	assert_ok(read_facts(image, &facts));
	assert_int_equal(facts.orientation, 3);
	assert_ok(read_facts(with_app1(image, exif, sizeof(exif)), &facts));
	assert_int_equal(facts.orientation, 1);
	exif[16]++;
	assert_ok(read_facts(with_app1(image, exif, sizeof(exif)), &facts));
	assert_int_equal(facts.orientation, 3);
}

static void other_processes_are_named(void **state)
{
	struct encoded image = encode(usual, small);
	size_t frame = find_marker(image, SOF0);

	assert_fails(try_whole(replace_bytes(image, frame + 1, 1, "\xc3", 1)), EBADMSG,
		     "lossless JPEG");
	assert_fails(try_whole(replace_bytes(image, frame + 1, 1, "\xcb", 1)), EBADMSG,
		     "lossless JPEG");
	assert_fails(try_whole(replace_bytes(image, frame + 1, 1, "\xc5", 1)), EBADMSG,
		     "hierarchical JPEG");
	assert_fails(try_whole(replace_bytes(image, frame + 4, 1, "\x0c", 1)), EBADMSG,
		     "12-bit JPEG");
}

static void real_photos_match(void **state)
{
	const char *corpus = getenv("CORPUS");
	glob_t found;

	if (!corpus || !*corpus)
		skip_because("no CORPUS folder was given");
	require(glob(text("%s/{images/*.jpg,imagefolder/n0*/*.JPEG}", corpus), GLOB_BRACE, NULL,
		     &found) == 0);
	for (size_t i = 0; i < found.gl_pathc; i++) {
		struct encoded image;

		image.data = (uint8_t *)read_file(found.gl_pathv[i], &image.size);
		check_at_each_scale(image);
	}
	globfree(&found);
}

TEST_MAIN(TEST(a_bad_code_is_refused_in_every_kind),
	  TEST(every_instruction_set_gives_the_same_bits),
	  TEST(hints_are_noted_once_and_never_trusted), TEST(parts_match_for_every_kind),
	  TEST(channels_may_have_a_scan_each), TEST(truncation_is_refused_whatever_the_part),
	  TEST(corruption_is_refused), TEST(harmless_oddities_are_read),
	  TEST(tables_are_not_taken_from_the_image_before), TEST(bombs_are_refused),
	  TEST(orientation_is_read_unless_damaged), TEST(xmp_counts_where_exif_has_no_orientation),
	  TEST(other_processes_are_named), TEST(real_photos_match))
