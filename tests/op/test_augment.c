#include "support/test.h"

#include <math.h>

#include "op/augment/rand_augment.h"
#include "op/colour/color_jitter.h"
#include "op/colour/colour.h"
#include "op/lazy/orientation.h"
#include "op/lazy/warp.h"
#include "simd/pixel.h"

#define GAP 12
#define GAP_BYTE 0xa5

#define LEVELS(...) ((const uint8_t[]){ __VA_ARGS__ })

/* Levels are row by row, and red, green and blue for a picture in colour. */
#define GREY(width, height, ...) picture_from(width, height, 1, LEVELS(__VA_ARGS__))
#define COLOUR(width, height, ...) picture_from(width, height, 4, LEVELS(__VA_ARGS__))
#define assert_levels(picture, ...) \
	check_levels(__LINE__, picture, LEVELS(__VA_ARGS__), sizeof(LEVELS(__VA_ARGS__)))

static byte_vec spare[2];

static const struct rand_augment usual = { 2, 9, 31, INTERPOLATION_NEAREST };

static size_t channels_in(const struct picture *picture)
{
	return picture->pixel_size == 1 ? 1 : 3;
}

static size_t levels_in(const struct picture *picture)
{
	return channels_in(picture) * picture->width * picture->height;
}

static uint8_t *level(const struct picture *picture, size_t index)
{
	size_t pixel = index / channels_in(picture);

	return picture_row(picture, pixel / picture->width) +
	       pixel % picture->width * picture->pixel_size + index % channels_in(picture);
}

/* Its rows have gaps between them, as those of a crop do. */
static struct picture picture_from(uint32_t width, uint32_t height, uint32_t pixel_size,
				   const uint8_t *levels)
{
	size_t stride = (size_t)width * pixel_size + GAP;
	struct picture picture = { keep_until_test_ends(malloc(stride * height)), stride, width,
				   height, pixel_size };

	memset(picture.data, GAP_BYTE, stride * height);
	for (size_t i = 0; levels && i < levels_in(&picture); i++)
		*level(&picture, i) = levels[i];
	return picture;
}

static struct picture noise(uint32_t width, uint32_t height, uint32_t pixel_size, uint64_t key)
{
	struct picture picture = picture_from(width, height, pixel_size, NULL);
	struct rng rng = { key };

	for (size_t i = 0; i < levels_in(&picture); i++)
		*level(&picture, i) = (uint8_t)(20 + rng_below(&rng, 200));
	return picture;
}

static uint64_t digest(const struct picture *picture)
{
	uint64_t hash = 0;

	for (size_t i = 0; i < levels_in(picture); i++)
		hash = hash * 1000003 + *level(picture, i);
	return hash;
}

static void check_levels(int line, const struct picture *picture, const uint8_t *levels,
			 size_t count)
{
	assert_int_equal(levels_in(picture), count);
	for (size_t i = 0; i < count; i++)
		if (*level(picture, i) != levels[i])
			fail_at(__FILE__, line,
				text("level %zu is %d, not %d", i, *level(picture, i), levels[i]));
}

static struct lazy_image lazy_from(struct picture picture)
{
	static struct image_scratch *scratch;
	static struct image_input input;
	struct lazy_image image;

	input = (struct image_input){ .raw_size = picture_size(&picture), .raw_channels = 3 };
	assert_ok(lazy_open(&image, (struct decode_settings){ 0 }, &scratch, &input));
	assert_ok(lazy_take_mask(&image, picture, 1));
	return image;
}

static void apply(struct picture *picture, const struct rand_augment *augment, enum augment_op op,
		  int sign)
{
	struct lazy_image image = lazy_from(*picture);

	assert_ok(augment_apply(&image, op,
				rand_augment_amount(augment, op, sign, lazy_size(&image)),
				augment->interpolation, augment->fill));
	*picture = image.picture;
}

static int rand_augment(struct picture *picture, const struct rand_augment *augment,
			struct rng *rng)
{
	extern const struct op_ops op_rand_augment;
	struct lazy_image image = lazy_from(*picture);
	struct op op = { &op_rand_augment };
	int err;

	memcpy(op.arguments, augment, sizeof(*augment));
	err = op_rand_augment.run(&op, &image, rng);
	*picture = image.picture;
	return err;
}

static struct picture after(struct picture picture, enum augment_op op, uint32_t magnitude,
			    int sign)
{
	struct rand_augment augment = { 1, magnitude, 31, INTERPOLATION_NEAREST, { 7, 7, 7 } };

	apply(&picture, &augment, op, sign);
	return picture;
}

/* Within five standard deviations. */
static void assert_share(unsigned count, unsigned trials, double share)
{
	if (fabs(count - trials * share) > 5 * sqrt(trials * share * (1 - share)))
		fail_test("%u of %u is not a share of %g", count, trials, share);
}

static void grey_weighs_the_channels(void **state)
{
	struct picture picture = COLOUR(2, 2, 255, 0, 0, 0, 255, 0, 0, 0, 255, 255, 255, 255);
	struct picture wide = picture_from(600, 1, 4, NULL);

	make_grey(&picture);
	assert_levels(&picture, 76, 150, 29, 255);
	make_grey(&picture);
	assert_levels(&picture, 76, 150, 29, 255);

	for (size_t i = 0; i < levels_in(&wide); i++)
		*level(&wide, i) = i / 3 % 251;
	make_grey(&wide);
	for (size_t x = 0; x < wide.width; x++)
		assert_int_equal(*level(&wide, x), x % 251);
}

static void blends_round_down_and_saturate(void **state)
{
	struct picture picture = COLOUR(1, 1, 1, 101, 200);

	adjust_brightness(&picture, 1.5);
	assert_levels(&picture, 1, 151, 255);
	adjust_brightness(&picture, 1e30);
	assert_levels(&picture, 255, 255, 255);

	/* The mean of 100.5 counts as 101. */
	picture = GREY(1, 2, 10, 191);
	adjust_contrast(&picture, 1.5);
	assert_levels(&picture, 0, 236);

	/* The greys are 76 and 29. */
	picture = COLOUR(2, 1, 255, 0, 0, 0, 0, 255);
	adjust_contrast(&picture, 0.5);
	assert_levels(&picture, 154, 26, 26, 26, 26, 154);
	picture = COLOUR(2, 1, 255, 0, 0, 0, 0, 255);
	adjust_saturation(&picture, 0.5);
	assert_levels(&picture, 165, 38, 38, 14, 14, 142);
}

static void hue_turns_either_way(void **state)
{
	struct picture picture = COLOUR(4, 1, 255, 0, 0, 0, 0, 200, 90, 90, 90, 0, 0, 0);

	adjust_hue(&picture, 0.334);
	assert_levels(&picture, 0, 255, 0, 200, 0, 0, 90, 90, 90, 0, 0, 0);

	/* Hues wrap at 256, where the circle has 255, so red ends one hue past blue. */
	adjust_hue(&picture, -0.334);
	assert_levels(&picture, 255, 0, 0, 5, 0, 200, 90, 90, 90, 0, 0, 0);
}

static void sharpness_leaves_the_border(void **state)
{
	struct picture picture = GREY(3, 3, 10, 10, 10, 10, 140, 10, 10, 10, 10);

	/* The blur is (80 + 700) / 13 = 60. */
	assert_ok(adjust_sharpness(&picture, 1.5, spare));
	assert_levels(&picture, 10, 10, 10, 10, 180, 10, 10, 10, 10);
}

static void autocontrast_stretches_each_channel(void **state)
{
	struct picture picture = COLOUR(3, 1, 10, 9, 0, 27, 9, 100, 95, 9, 255);

	autocontrast(&picture);
	assert_levels(&picture, 0, 9, 0, 51, 9, 100, 255, 9, 255);
}

static void equalize_spreads_levels_by_their_counts(void **state)
{
	struct picture picture = picture_from(1, 600, 1, NULL);
	struct picture few = GREY(3, 1, 5, 6, 7);

	/* 510 pixels lie below the top level, which makes two to a step. */
	for (size_t i = 0; i < 600; i++)
		*level(&picture, i) = i < 101 ? 5 : i < 510 ? 6 : 7;
	equalize(&picture);
	assert_int_equal(*level(&picture, 0), 0);
	assert_int_equal(*level(&picture, 101), 51);
	assert_int_equal(*level(&picture, 510), 255);

	equalize(&few);
	assert_levels(&few, 5, 6, 7);
}

static void magnitudes_set_levels_as_in_torchvision(void **state)
{
	static const uint8_t masks[][2] = { { 3, 0xff },  { 4, 0xfe },	{ 11, 0xfe },
					    { 12, 0xfc }, { 19, 0xf8 }, { 30, 0xf0 } };
	struct picture picture;

	for (size_t i = 0; i < ARRAY_SIZE(masks); i++) {
		picture = after(GREY(1, 1, 255), AUGMENT_POSTERIZE, masks[i][0], 1);
		assert_levels(&picture, masks[i][1]);
	}
	picture = after(GREY(3, 1, 178, 179, 255), AUGMENT_SOLARIZE, 9, 1);
	assert_levels(&picture, 178, 76, 0);
	picture = after(GREY(2, 1, 254, 255), AUGMENT_SOLARIZE, 0, 1);
	assert_levels(&picture, 254, 0);
	picture = after(GREY(1, 1, 150), AUGMENT_BRIGHTNESS, 9, 1);
	assert_levels(&picture, 190);
	picture = after(GREY(1, 1, 150), AUGMENT_BRIGHTNESS, 9, -1);
	assert_levels(&picture, 109);
}

static void magnitudes_set_warps_as_in_torchvision(void **state)
{
	/* 150/331 of 5 is 2.27. */
	struct picture picture = after(GREY(5, 1, 1, 2, 3, 4, 5), AUGMENT_TRANSLATE_X, 30, 1);

	assert_levels(&picture, 7, 7, 1, 2, 3);
	picture = after(GREY(1, 5, 1, 2, 3, 4, 5), AUGMENT_TRANSLATE_Y, 30, -1);
	assert_levels(&picture, 3, 4, 5, 7, 7);

	/* The third line moves by 0.3 * 2.5. */
	picture = after(GREY(2, 3, 1, 2, 3, 4, 5, 6), AUGMENT_SHEAR_X, 30, 1);
	assert_levels(&picture, 1, 2, 3, 4, 6, 7);
	picture = after(GREY(3, 2, 1, 2, 3, 4, 5, 6), AUGMENT_SHEAR_Y, 30, -1);
	assert_levels(&picture, 1, 2, 7, 4, 5, 3);

	/* By 30 degrees, the right end rises and the left end falls. */
	picture = after(GREY(4, 2, 11, 12, 13, 14, 15, 16, 17, 18), AUGMENT_ROTATE, 30, 1);
	assert_levels(&picture, 7, 12, 13, 18, 11, 16, 17, 7);
}

static void filters_repeat_the_edge_and_fill_beyond_it(void **state)
{
	const struct affine right = { 1, 0, 0.75, 0, 1, 0 }, down = { 1, 0, 0, 0, 1, 0.25 };
	struct picture picture = GREY(4, 1, 0, 64, 255, 255);

	assert_ok(warp(&picture, &right, picture_size(&picture), INTERPOLATION_BILINEAR,
		       LEVELS(9, 9, 9), spare));
	assert_levels(&picture, 48, 207, 255, 9);

	/* The weights are -9, 57, 19 and -3, in 64ths. */
	picture = GREY(1, 4, 0, 64, 255, 255);
	assert_ok(warp(&picture, &down, picture_size(&picture), INTERPOLATION_BICUBIC,
		       LEVELS(9, 9, 9), spare));
	assert_levels(&picture, 7, 120, 255, 255);
}

static void a_coloured_fill_colours_grey(void **state)
{
	const struct rand_augment augment = { 1, 30, 31, INTERPOLATION_BICUBIC, { 1, 2, 3 } };
	struct picture picture = GREY(3, 1, 10, 20, 30);

	apply(&picture, &augment, AUGMENT_TRANSLATE_X, 1);
	assert_levels(&picture, 1, 2, 3, 10, 10, 10, 20, 20, 20);
}

static void every_orientation_comes_upright(void **state)
{
	static const uint8_t upright[][6] = {
		{ 1, 2, 3, 4, 5, 6 }, { 1, 2, 3, 4, 5, 6 }, { 3, 2, 1, 6, 5, 4 },
		{ 6, 5, 4, 3, 2, 1 }, { 4, 5, 6, 1, 2, 3 }, { 1, 4, 2, 5, 3, 6 },
		{ 4, 1, 5, 2, 6, 3 }, { 6, 3, 5, 2, 4, 1 }, { 3, 6, 2, 5, 1, 4 },
		{ 1, 2, 3, 4, 5, 6 },
	};

	for (uint32_t orientation = 0; orientation < ARRAY_SIZE(upright); orientation++) {
		struct picture picture = GREY(3, 2, 1, 2, 3, 4, 5, 6);
		struct picture large = noise(131, 70, 4, orientation);
		uint64_t before = digest(&large);

		assert_ok(orient(&picture, orientation, spare));
		assert_int_equal(picture.width, orientation >= 5 && orientation <= 8 ? 2 : 3);
		check_levels(__LINE__, &picture, upright[orientation], 6);

		for (int turn = 0; turn < 4; turn++)
			assert_ok(orient(&large, orientation, &spare[turn % 2]));
		assert_int_equal(digest(&large), before);
	}
}

static void neutral_jitter_changes_nothing(void **state)
{
	const struct color_jitter jitter = { { 1, 1 }, { 1, 1 }, { 1, 1 }, { 0, 0 } };
	struct picture picture = noise(9, 9, 4, 1);
	uint64_t before = digest(&picture);

	assert_ok(color_jitter(&picture, &jitter, &(struct rng){ 1 }));
	assert_int_equal(digest(&picture), before);
}

static void jitter_draws_factors_evenly(void **state)
{
	const struct color_jitter jitter = { { 0.6, 1.4 }, { 1, 1 }, { 1, 1 }, { 0, 0 } };
	unsigned counts[8] = { 0 };

	for (uint64_t key = 0; key < 4000; key++) {
		struct picture picture = GREY(1, 1, 100);

		assert_ok(color_jitter(&picture, &jitter, &(struct rng){ key }));
		require(*picture.data >= 60 && *picture.data < 140);
		counts[(*picture.data - 60) / 10]++;
	}
	for (size_t i = 0; i < ARRAY_SIZE(counts); i++)
		assert_share(counts[i], 4000, 1.0 / 8);
}

/* Checks that each of `count` equally likely outcomes, which may repeat, is seen its share. */
static void check_outcomes(const uint64_t *outcomes, unsigned count, const uint64_t *seen,
			   unsigned trials)
{
	double explained = 0;

	for (unsigned i = 0; i < count; i++) {
		unsigned ways = 0, times = 0;

		for (unsigned other = 0; other < count; other++)
			ways += outcomes[other] == outcomes[i];
		for (unsigned trial = 0; trial < trials; trial++)
			times += seen[trial] == outcomes[i];
		assert_in_range(ways, 1, 2);
		assert_share(times, trials, (double)ways / count);
		explained += (double)times / ways;
	}
	assert_int_equal(lround(explained), trials);
}

static void jitter_takes_its_steps_in_every_order(void **state)
{
	const struct color_jitter jitter = {
		{ 1.3, 1.3 }, { 0.7, 0.7 }, { 1.4, 1.4 }, { 0.1, 0.1 }
	};
	void (*const steps[])(struct picture *, double) = { adjust_brightness, adjust_contrast,
							    adjust_saturation, adjust_hue };
	const double amounts[] = { 1.3, 0.7, 1.4, 0.1 };
	uint64_t outcomes[24], seen[4800];
	unsigned count = 0;

	for (unsigned order = 0; order < 256; order++) {
		struct picture picture = noise(4, 4, 4, 1);
		unsigned taken = 0;

		for (unsigned i = 0; i < 4; i++) {
			unsigned step = order >> 2 * i & 3;

			steps[step](&picture, amounts[step]);
			taken |= 1U << step;
		}
		if (taken == 15)
			outcomes[count++] = digest(&picture);
	}
	for (uint64_t key = 0; key < ARRAY_SIZE(seen); key++) {
		struct picture picture = noise(4, 4, 4, 1);

		assert_ok(color_jitter(&picture, &jitter, &(struct rng){ key }));
		seen[key] = digest(&picture);
	}
	check_outcomes(outcomes, count, seen, ARRAY_SIZE(seen));
}

static void rand_augment_draws_ops_and_signs_evenly(void **state)
{
	const struct rand_augment augment = { 1, 9, 31, INTERPOLATION_NEAREST, { 7, 7, 7 } };
	uint64_t outcomes[28], seen[5600];

	for (unsigned i = 0; i < ARRAY_SIZE(outcomes); i++) {
		struct picture picture = after(noise(18, 18, 4, 1), i / 2, 9, i % 2 ? -1 : 1);

		outcomes[i] = digest(&picture);
	}
	for (uint64_t key = 0; key < ARRAY_SIZE(seen); key++) {
		struct picture picture = noise(18, 18, 4, 1);

		assert_ok(rand_augment(&picture, &augment, &(struct rng){ key }));
		seen[key] = digest(&picture);
	}
	check_outcomes(outcomes, ARRAY_SIZE(outcomes), seen, ARRAY_SIZE(seen));
}

static void a_chain_of_ops_equals_its_ops_one_by_one(void **state)
{
	struct rand_augment chain = usual, single = usual;

	chain.num_ops = 6;
	single.num_ops = 1;
	for (uint64_t key = 0; key < 100; key++) {
		struct picture picture = noise(20, 17, 4, key);
		struct rng rng = { key };
		uint64_t expected;

		for (uint32_t i = 0; i < chain.num_ops; i++) {
			struct picture result = picture;

			assert_ok(rand_augment(&result, &single, &rng));
			for (size_t at = 0; at < levels_in(&picture); at++)
				*level(&picture, at) = *level(&result, at);
		}
		expected = digest(&picture);
		picture = noise(20, 17, 4, key);
		assert_ok(rand_augment(&picture, &chain, &(struct rng){ key }));
		assert_int_equal(digest(&picture), expected);
	}
}

static void augment_within_rows(struct picture *picture, const struct rand_augment *augment,
				uint64_t key)
{
	const struct color_jitter jitter = {
		{ 0.5, 1.5 }, { 0.5, 1.5 }, { 0.5, 1.5 }, { -0.5, 0.5 }
	};
	const struct picture original = *picture;
	struct rng rng = { key };

	assert_ok(color_jitter(picture, &jitter, &rng));
	assert_ok(rand_augment(picture, augment, &rng));
	for (size_t y = 0; y < original.height; y++)
		for (size_t x = row_bytes(&original); x < original.stride; x++)
			require(picture_row(&original, y)[x] == GAP_BYTE);
}

static struct picture tripled(const struct picture *grey)
{
	struct picture colour = picture_from(grey->width, grey->height, 4, NULL);

	for (size_t i = 0; i < levels_in(&colour); i++)
		*level(&colour, i) = *level(grey, i / 3);
	return colour;
}

static void grey_fares_as_three_equal_channels(void **state)
{
	for (uint64_t key = 0; key < 600; key++) {
		struct rng rng = { ~key };
		uint32_t width = 1 + rng_below(&rng, 70), height = 1 + rng_below(&rng, 20);
		uint32_t bins = 1 + rng_below(&rng, 40);
		struct rand_augment augment = {
			3, rng_below(&rng, bins), bins, key % 3, { 9, 9, 9 }
		};
		struct picture grey = noise(width, height, 1, key);
		struct picture colour = tripled(&grey), expected;

		augment_within_rows(&grey, &augment, key);
		assert_int_equal(grey.pixel_size, 1);
		expected = tripled(&grey);
		augment_within_rows(&colour, &augment, key);
		assert_int_equal(digest(&colour), digest(&expected));
	}
}

static void every_machine_gives_the_same_pixels(void **state)
{
	uint64_t all = 0;

	for (uint64_t key = 0; key < 300; key++) {
		struct picture picture = noise(67, 21, 4, key);
		struct rand_augment augment = { 2, key % 31, 31, key % 3, { 124, 116, 104 } };

		augment_within_rows(&picture, &augment, key);
		all = key_derive(all, digest(&picture));
	}
	assert_int_equal(all, 0x2e8c5513169c7315);
}

TEST_MAIN(TEST(grey_weighs_the_channels), TEST(blends_round_down_and_saturate),
	  TEST(hue_turns_either_way), TEST(sharpness_leaves_the_border),
	  TEST(autocontrast_stretches_each_channel), TEST(equalize_spreads_levels_by_their_counts),
	  TEST(magnitudes_set_levels_as_in_torchvision),
	  TEST(magnitudes_set_warps_as_in_torchvision),
	  TEST(filters_repeat_the_edge_and_fill_beyond_it), TEST(a_coloured_fill_colours_grey),
	  TEST(every_orientation_comes_upright), TEST(neutral_jitter_changes_nothing),
	  TEST(jitter_draws_factors_evenly), TEST(jitter_takes_its_steps_in_every_order),
	  TEST(rand_augment_draws_ops_and_signs_evenly),
	  TEST(a_chain_of_ops_equals_its_ops_one_by_one), TEST(grey_fares_as_three_equal_channels),
	  TEST(every_machine_gives_the_same_pixels))
