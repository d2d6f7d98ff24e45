/* Decoding JPEGs at a reduced size. */
#include "op/running.h"

static struct image_input smooth(uint32_t width, uint32_t height)
{
	return as_input(
		run(text("resize([%u, %u]), hwc", height, width), noise(8, 6, 3, false), 0));
}

static double shrinking_error(const char *ops, struct image_input jpeg)
{
	return difference(run(ops, jpeg, 7), run(text("exact, %s", ops), jpeg, 7)).mean;
}

static void shrinking_keeps_the_geometry_in_every_orientation(void **state)
{
	struct image_input raw = smooth(301, 263);

	for (uint8_t orientation = 1; orientation <= 8; orientation++) {
		struct image_input jpeg = jpeg_of(raw, orientation);

		for (int side = 20; side <= 40; side *= 2) {
			const char *ops =
				text("center_crop(250), resize(%d), flip, random_crop(%d)", side,
				     side - 3);
			double mean = shrinking_error(ops, jpeg);

			if (mean == 0 || mean > 1)
				fail_test("%s is off by %g in orientation %d", ops, mean,
					  orientation);
		}
	}
}

static void shrinking_needs_room_on_both_axes(void **state)
{
	struct image_input jpeg = jpeg_of(smooth(192, 192), 1);

	require(shrinking_error("resize([34, 10])", jpeg) == 0);
	require(shrinking_error("resize([10, 34])", jpeg) == 0);
	require(shrinking_error("resize(8, nearest)", jpeg) == 0);
	require(shrinking_error("resize(33)", jpeg) > 0);
}

/* Noise is rough, and red marks on white are clipped. */
static void shrinking_stays_within_a_level(void **state)
{
	static uint8_t page[240][240][3];
	const struct image_input images[] = { noise(240, 240, 1, false),
					      noise(240, 240, 3, false),
					      { page[0][0], sizeof(page), { 240, 240 }, 3 } };
	struct rng rng = { 1 };

	memset(page, 255, sizeof(page));
	for (int y = 0; y < 240; y++)
		for (int x = 0; x < 240; x++)
			if (y % 16 < 10 && !rng_below(&rng, 4))
				memset(&page[y][x][1], 0, 2);
	for (size_t i = 0; i < ARRAY_SIZE(images); i++) {
		struct image_input jpeg = jpeg_at(images[i], 6, 60);

		for (int side = 10; side <= 120; side += 10) {
			double mean = shrinking_error(text("resize(%d)", side), jpeg);

			if (mean > 1)
				fail_test("image %zu is off by %g at %d", i, mean, side);
		}
	}
}

/* Waves of nearly 4 or 2 pixels look broad and smooth once shrunk, so the pixels can't tell. */
static void shrinking_makes_no_moire(void **state)
{
	static const double waves[][2] = { { 0.22, 0 }, { 0, 0.28 }, { 0.455, 0.01 }, { 0, 0.47 } };
	static const double tints[][3] = { { 100, 100, 100 }, { 30, 30, 30 }, { 120, -60, 0 } };
	static uint8_t chart[192][192][3];

	for (size_t i = 0; i < ARRAY_SIZE(waves) * ARRAY_SIZE(tints); i++) {
		const double *wave = waves[i % ARRAY_SIZE(waves)];
		const double *tint = tints[i / ARRAY_SIZE(waves)];
		struct image_input jpeg;

		for (int y = 0; y < 192; y++)
			for (int x = 0; x < 192; x++)
				for (int c = 0; c < 3; c++)
					chart[y][x][c] =
						(uint8_t)(128 + tint[c] * sin(2 * M_PI *
									      (wave[0] * x +
									       wave[1] * y)));
		jpeg = jpeg_at((struct image_input){ chart[0][0], sizeof(chart), { 192, 192 }, 3 },
			       1, 90);
		for (int j = 0; j < 4; j++) {
			const char *ops = text("resize(%d, %s)", j & 1 ? 16 : 32,
					       j & 2 ? "bicubic" : "bilinear");
			double mean = shrinking_error(ops, jpeg);

			if (mean > 1)
				fail_test("chart %zu is off by %g after %s", i, mean, ops);
		}
	}
}

TEST_MAIN(TEST(shrinking_keeps_the_geometry_in_every_orientation),
	  TEST(shrinking_needs_room_on_both_axes), TEST(shrinking_stays_within_a_level),
	  TEST(shrinking_makes_no_moire))
