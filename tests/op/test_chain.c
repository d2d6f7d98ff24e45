/* Running ops: fused against one at a time, against plain loops, and against torchvision's odds. */
#include "op/running.h"

static void raw_layouts_keep_their_pixels(void **state)
{
	for (uint32_t round = 0; round < 12; round++) {
		uint32_t channels = (uint32_t[]){ 1, 3, 4 }[round % 3], margin = round < 6 ? 0 : 2;
		struct image_input input = noise(37, 9, channels, round % 2);
		uint32_t width = 37 - 2 * margin, height = 9 - 2 * margin;
		struct result got = run(text("center_crop([%u, %u])", height, width), input, 0);

		assert_int_equal(got.shape.channels, MIN(channels, 3));
		for (size_t i = 0; i < got.count; i++) {
			size_t channel = i / width / height;
			size_t pixel = (i / width % height + margin) * 37 + i % width + margin;

			assert_int_equal(got.data[i],
					 input.data[round % 2 ? channel * 37 * 9 + pixel
							      : pixel * channels + channel]);
		}
	}
}

static const char *random_op(struct rng *rng, bool *is_random)
{
	static const char *const filters[] = { "bilinear", "bicubic", "nearest" };
	static const char *const modes[] = { "constant", "edge", "reflect", "symmetric" };
	uint32_t a = 1 + rng_below(rng, 40), b = 1 + rng_below(rng, 40);
	uint32_t kind = rng_below(rng, 12);
	const char *filter = filters[rng_below(rng, 3)];

	*is_random = kind >= 3;
	switch (kind) {
	case 0:
		return text("resize(%u, %s, 60)", a, filter);
	case 1:
		return text("resize([%u, %u], %s)", a, b, filter);
	case 2:
		return text("center_crop([%u, %u])", a, b);
	case 3:
	case 4:
		return text("random_crop([%u, %u], %u, true, [9, 8, 7], %s)", a, b, a % 3,
			    modes[rng_below(rng, 4)]);
	case 5:
		return text("random_resized_crop([%u, %u], interpolation=%s)", a, b, filter);
	case 6:
		return "color_jitter(0.4, 0.4, 0.4, 0.1)";
	case 7:
		return "rand_augment(fill=[1, 2, 3])";
	case 8:
		return "grayscale(p=0.5)";
	case 9:
		return a % 2 ? "random_erasing(0.9, value=random)"
			     : "random_erasing(value=[4,5,6])";
	default:
		return "flip(0.8)";
	}
}

/* A flip that never happens takes the place of each earlier random op, to keep the same rng. */
static void fused_ops_match_ops_one_at_a_time(void **state)
{
	struct rng rng = { 6 };

	for (uint64_t key = 0; key < 1500; key++) {
		uint32_t width = 1 + rng_below(&rng, 70), height = 1 + rng_below(&rng, 70);
		struct image_input input = noise(width, height, key % 4 == 1 ? 1 : 3, key % 4 == 0);
		const char *all = "exact", *stand_ins = "";
		bool has_flipped = false, may_round = false;

		if (key % 2)
			input = jpeg_of(input, 1 + rng_below(&rng, 8));
		struct result apart = run(all, input, key);

		/* Resizing before a flip may round the other way, which later ops would magnify. */
		for (int i = 0; i < 6 && !may_round; i++) {
			bool is_random;
			const char *op = random_op(&rng, &is_random);

			all = text("%s, %s", all, op);
			apart = run(text("%s%s", stand_ins, op), as_input(apart), key);
			if (is_random)
				stand_ins = text("%sflip(0), ", stand_ins);
			may_round = has_flipped && strstr(op, "resize") && !strstr(op, "nearest");
			has_flipped |= op[0] == 'f';
		}
		int most = difference(run(all, input, key), apart).most;

		if (most > (may_round ? 2 : 0))
			fail_test("%s is off by %d on %ux%u", all, most, width, height);
	}
}

static const char *row_after(const char *ops, const char *row, uint64_t key)
{
	struct image_input input = { (const uint8_t *)row, strlen(row), { strlen(row), 1 }, 1 };
	struct result got = run(ops, input, key);

	for (size_t i = 0; i < got.count; i++)
		got.data[i] = got.data[i] ?: '0';
	return text("%.*s", (int)got.count, (const char *)got.data);
}

static void padding_and_rounding_follow_torchvision(void **state)
{
	static const char *const modes[][2] = { { "constant", ".....abc.." },
						{ "edge", "aaaaaabccc" },
						{ "reflect", "babcbabcba" },
						{ "symmetric", "bccbaabccb" } };
	const char *seen = "";

	for (size_t i = 0; i < ARRAY_SIZE(modes); i++)
		assert_string_equal(
			row_after(
				text("random_crop([1, 10], [5, 0, 2, 0], fill=46, padding_mode=%s)",
				     modes[i][0]),
				"abc", 0),
			modes[i][1]);
	assert_string_equal(row_after("center_crop([1, 6])", "abc", 0), "0abc00");
	assert_string_equal(row_after("center_crop([1, 2])", "abc", 0), "ab");
	assert_string_equal(row_after("center_crop([1, 2])", "abcde", 0), "cd");
	assert_string_equal(row_after("flip(1), center_crop([1, 2])", "abc", 0), "cb");
	for (uint64_t key = 0; key < 50; key++) {
		const char *row = row_after("random_crop([1, 4], pad_if_needed=true)", "ab", key);

		assert_contains("00ab00", row);
		seen = text("%s %s", seen, row);
	}
	require(strstr(seen, "00ab") && strstr(seen, "0ab0") && strstr(seen, "ab00"));
}

static void a_resize_sees_nothing_outside_the_crop(void **state)
{
	static uint8_t pixels[100][100];
	struct image_input raw = { pixels[0], sizeof(pixels), { 100, 100 }, 1 };

	memset(pixels, 255, sizeof(pixels));
	for (int y = 19; y < 81; y++)
		memset(&pixels[y][19], 0, 62);
	for (int side = 7; side < 100; side += 8) {
		const char *ops = text("center_crop(62), resize(%d)", side);
		struct result plain = run(ops, raw, 0), decoded = run(ops, jpeg_of(raw, 1), 0);

		for (size_t i = 0; i < plain.count; i++)
			require(plain.data[i] == 0 && decoded.data[i] <= 2);
	}
}

static void the_key_alone_decides(void **state)
{
	static const char ops[] = "random_resized_crop(16), flip, rand_augment, random_erasing";
	static const char dressed[] = "exact, random_resized_crop(16), hwc, grayscale, flip, "
				      "keep_crop, normalize, float16";
	struct image_input jpeg = jpeg_of(noise(90, 70, 3, false), 1);

	for (uint64_t key = 0; key < 40; key++) {
		struct result first = run(ops, jpeg, key);

		require(difference(first, run(ops, jpeg, key + 1)).most > 0);
		assert_memory_equal(run(dressed, jpeg, key).crop,
				    run("random_resized_crop(16), flip", jpeg, key).crop,
				    sizeof(first.crop));
		image_scratch_free(thread_scratch);
		thread_scratch = NULL;
		assert_int_equal(difference(first, run(ops, jpeg, key)).most, 0);
	}
}

static void images_are_upright_unless_asked(void **state)
{
	struct image_input raw = noise(5, 3, 1, false), turned = jpeg_of(raw, 6);
	struct result stored = run("decode", jpeg_of(raw, 1), 0),
		      upright = run("decode", turned, 0);

	assert_memory_equal(&upright.shape.size, (&(struct size){ 3, 5 }), sizeof(struct size));
	for (size_t i = 0; i < 15; i++)
		assert_int_equal(upright.data[i], stored.data[(2 - i % 3) * 5 + i / 3]);
	assert_int_equal(difference(run("exif", turned, 0), upright).most, 0);
	assert_int_equal(difference(run("ignore_orientation", turned, 0), stored).most, 0);
}

static void the_crop_is_reported_in_the_upright_source(void **state)
{
	struct image_input turned = jpeg_of(noise(40, 80, 3, false), 6);

	assert_memory_equal(run("resize(20), center_crop([10, 60])", turned, 0).crop,
			    ((float[]){ -20, 10, 120, 20, 0, 80, 40 }),
			    sizeof(float[CROP_NUMBERS]));
	assert_memory_equal(
		run("ignore_orientation, flip(1), center_crop([80, 39])", turned, 0).crop,
		((float[]){ 1, 0, 39, 80, 1, 40, 80 }), sizeof(float[CROP_NUMBERS]));
}

/* The mark is a grey square on black, centred at (57, 41). */
static void the_affine_follows_a_mark_through_rand_augment(void **state)
{
	static const char ops[] =
		"random_resized_crop([60, 70], [0.9, 1]), flip, rand_augment(3, 6), "
		"flip, random_crop(64, 4), keep_affine";
	static uint8_t pixels[90][100];
	struct image_input input = { pixels[0], sizeof(pixels), { 100, 90 }, 1 };
	int slanted = 0;

	for (int y = 36; y < 46; y++)
		memset(&pixels[y][52], 100, 10);
	for (uint64_t key = 0; key < 200; key++) {
		struct result got = run(ops, input, key);
		const float *matrix = got.crop;
		double x = 0, y = 0, total = 0;

		for (int row = 0; row < 64; row++) {
			for (int column = 0; column < 64; column++) {
				bool is_mark = got.data[row * 64 + column] > 0;

				x += is_mark * (column + 0.5);
				y += is_mark * (row + 0.5);
				total += is_mark;
			}
		}
		if (total == 0) /* solarized */
			continue;
		require(hypot(x / total - (matrix[0] * 57 + matrix[1] * 41 + matrix[2]),
			      y / total - (matrix[3] * 57 + matrix[4] * 41 + matrix[5])) < 1);
		slanted += matrix[1] != 0 || matrix[3] != 0;
	}
	require(slanted > 50);
}

#define DRAWS 4000

/* The means and deviations of left, top, width and height, from 40,000 of torchvision's draws. */
struct odds {
	double mean[4], deviation[4];
};

static void check_odds(float (*rects)[CROP_NUMBERS], const struct odds *odds)
{
	for (int side = 0; side < 4; side++) {
		double sum = 0, squares = 0, margin = 4 * odds->deviation[side] / sqrt(DRAWS);

		for (int i = 0; i < DRAWS; i++) {
			sum += rects[i][side];
			squares += (double)rects[i][side] * rects[i][side];
		}
		double mean = sum / DRAWS, deviation = sqrt(squares / DRAWS - mean * mean);

		if (fabs(mean - odds->mean[side]) > margin ||
		    fabs(deviation - odds->deviation[side]) > margin)
			fail_test("number %d has mean %g and deviation %g", side, mean, deviation);
	}
}

static void crops_have_torchvisions_odds(void **state)
{
	static const struct odds photo = { { 109.5, 52.9, 281.5, 269.9 },
					   { 80.5, 51.1, 86.2, 70.2 } };
	static const struct odds strip = { { 127.1, 1.1, 45.9, 37.9 }, { 53.1, 2.0, 8.4, 3.2 } };
	static float crops[DRAWS][CROP_NUMBERS];
	const struct op_chain *chain = parse("random_resized_crop(1, interpolation=nearest), flip");

	for (int is_strip = 0; is_strip < 2; is_strip++) {
		struct image_input input = is_strip ? noise(300, 40, 1, 0) : noise(500, 375, 1, 0);
		float flips = 0;
		uint8_t pixel;

		for (uint64_t key = 0; key < DRAWS; key++) {
			assert_ok(write_image(chain, &input, key,
					      (struct placement){ &pixel, { 1, 1 }, crops[key] }));
			flips += crops[key][4];
		}
		check_odds(crops, is_strip ? &strip : &photo);
		require(fabs(flips - DRAWS / 2.0) < 2 * sqrt(DRAWS));
	}
}

static void erasures_have_torchvisions_odds(void **state)
{
	static const struct odds odds = { { 13.32, 5.95, 13.46, 12.07 },
					  { 8.71, 4.67, 6.22, 4.94 } };
	static const uint8_t black[24 * 40];
	static float rects[DRAWS][CROP_NUMBERS];
	struct image_input input = { black, sizeof(black), { 40, 24 }, 1 };

	for (int i = 0; i < DRAWS; i++) {
		const uint8_t *got = run("random_erasing(1, value=1)", input, i).data;
		const uint8_t *first = memchr(got, 1, sizeof(black));
		const uint8_t *last = memrchr(got, 1, sizeof(black));

		require(first && last);
		int left = (int)(first - got) % 40, top = (int)(first - got) / 40;
		int width = (int)(last - first) % 40 + 1, height = (int)(last - first) / 40 + 1;

		memcpy(rects[i], (float[]){ (float)left, (float)top, (float)width, (float)height },
		       sizeof(float[4]));
	}
	check_odds(rects, &odds);
}

static double value_at(struct result result, size_t index)
{
	if (result.shape.dtype == RF_FLOAT32)
		return ((const float *)result.data)[index];
	uint16_t bits = ((const uint16_t *)result.data)[index];

	return result.shape.dtype == RF_FLOAT16 ? half_to_float(bits) : bfloat_to_float(bits);
}

static void erasing_and_normalizing_go_in_either_order(void **state)
{
	static const char *const formats[] = { "", "hwc", "float16", "hwc, bfloat16" };
	static const char erase[] = "random_erasing(1, value=[10, 20, 30])";
	struct image_input input = noise(20, 10, 3, true);
	struct result erased = run(erase, input, 3);

	for (size_t f = 0; f < ARRAY_SIZE(formats); f++) {
		struct result before = run(text("%s, normalize(clip), %s", erase, formats[f]),
					   input, 3);
		struct result after = run(text("normalize(clip), %s, %s", erase, formats[f]), input,
					  3);

		for (size_t i = 0; i < erased.count; i++) {
			size_t c = i / 200, at = f % 2 ? i % 200 * 3 + c : i;
			double value = (erased.data[i] / 255.0 - before.shape.mean[c]) /
				       before.shape.std[c];

			require(fabs(value_at(before, at) - value) < (f < 2 ? 1e-5 : 1e-2));
			if (erased.data[i] != input.data[i])
				require(value_at(after, at) == erased.data[i]);
			else if (input.data[i] != 10 * (c + 1))
				require(value_at(after, at) == value_at(before, at));
		}
	}
}

static void noise_after_normalizing_is_standard_normal(void **state)
{
	static const uint8_t black[200 * 200];
	struct image_input input = { black, sizeof(black), { 200, 200 }, 1 };
	struct result got = run("normalize, random_erasing(1, [1/4, 1/4], [1, 1], random)", input,
				0);
	double sum = 0, squares = 0, beyond = 0;

	for (size_t i = 0; i < got.count; i++) {
		sum += value_at(got, i);
		squares += value_at(got, i) * value_at(got, i);
		beyond += fabs(value_at(got, i)) > 1.96;
	}
	require(fabs(sum) < 400 && fabs(squares - 10000) < 600 && fabs(beyond - 500) < 90);
}

static void bad_images_write_nothing(void **state)
{
	struct image_input raw = noise(9, 8, 3, false), jpeg = jpeg_of(raw, 1);
	struct image_input thread = jpeg_of(noise(1, 60000, 1, false), 1);
	struct size size = { 8, 8 };

	assert_fails(write_image(parse("flip"), &jpeg, 0, (struct placement){ NULL, size }), EINVAL,
		     "comes to 9x8, but others to 8x8; add an op");
	assert_fails(measure_image(parse("resize(256)"), &thread, 0, &size), EBADMSG, "1x60000");
	raw.size--;
	assert_fails(
		write_image(parse("center_crop(8)"), &raw, 0, (struct placement){ NULL, size }),
		EBADMSG, "215 bytes");
	jpeg.size = 30;
	assert_int_equal(
		write_image(parse("center_crop(8)"), &jpeg, 0, (struct placement){ NULL, size }),
		-EBADMSG);
}

static void a_giant_image_leaves_no_buffers_behind(void **state)
{
	size_t size = (size_t)4097 * 4096;
	struct image_input giant = {
		keep_until_test_ends(calloc(size, 1)), size, { 4097, 4096 }, 1
	};

	run("center_crop(2)", giant, 0);
	assert_null(thread_scratch);
	run("center_crop(2)", noise(9, 9, 1, false), 0);
	assert_non_null(thread_scratch);
}

static void vertical_flip_reverses_the_rows(void **state)
{
	static const float matrix[] = { 1, 0, -1, 0, -1, 6 };
	struct image_input input = noise(9, 7, 3, false);
	struct result plain = run("center_crop([5, 7]), hwc", input, 0);
	struct result flipped = run("center_crop([5, 7]), vertical_flip(1), hwc, keep_affine",
				    input, 0);
	size_t row = 7UL * 3, flips = 0;

	for (size_t y = 0; y < 5; y++)
		assert_memory_equal(flipped.data + y * row, plain.data + (4 - y) * row, row);
	assert_memory_equal(flipped.crop, matrix, sizeof(matrix));
	for (uint64_t key = 0; key < 400; key++)
		flips += run("vertical_flip, keep_affine", input, key).crop[4] < 0;
	assert_in_range(flips, 160, 240);
	assert_fails(chain_parse("vertical_flip, keep_crop", &(struct op_chain *){ NULL }), EINVAL,
		     "use keep_affine");
}

TEST_MAIN(TEST(vertical_flip_reverses_the_rows), TEST(raw_layouts_keep_their_pixels),
	  TEST(fused_ops_match_ops_one_at_a_time), TEST(padding_and_rounding_follow_torchvision),
	  TEST(a_resize_sees_nothing_outside_the_crop), TEST(the_key_alone_decides),
	  TEST(images_are_upright_unless_asked), TEST(the_crop_is_reported_in_the_upright_source),
	  TEST(the_affine_follows_a_mark_through_rand_augment), TEST(crops_have_torchvisions_odds),
	  TEST(erasures_have_torchvisions_odds), TEST(erasing_and_normalizing_go_in_either_order),
	  TEST(noise_after_normalizing_is_standard_normal), TEST(bad_images_write_nothing),
	  TEST(a_giant_image_leaves_no_buffers_behind))
