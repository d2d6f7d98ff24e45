#include "support/test.h"

#include <math.h>

#include "base/half.h"
#include "simd/kernel_check.h"

#define TRIALS 600

static struct resampler *resampler;
static uint8_t *arena;

static int set_up(void **state)
{
	arena = arena_map();
	return test_set_up(state);
}

static int tear_down(void **state)
{
	resampler_free(resampler);
	resampler = NULL;
	arena_unmap(arena);
	return test_tear_down(state);
}

#define RESAMPLE_TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

static void *result_of(struct trial trial)
{
	size_t pixels = (size_t)trial.resampling.x.count * trial.resampling.y.count;

	trial.tensor.data = keep_until_test_ends(calloc(pixels, 3 * sizeof(float)));
	assert_ok(resample(&resampler, &trial.picture, &trial.resampling, &trial.tensor));
	return trial.tensor.data;
}

static uint8_t *planes_of(struct trial trial)
{
	trial.tensor = (struct tensor){ .dtype = RF_UINT8, .channels = 3 };
	return result_of(trial);
}

static void every_instruction_set_gives_the_same_bits(void **state)
{
	struct resample_kernels kernels = plain_kernels;
	bool has_vectors = resample_kernels_avx2(&kernels) || resample_kernels_neon(&kernels);
	const char *problem = check_kernels(&kernels);

	if (problem)
		fail_test("%s", problem);
	if (!has_vectors)
		skip_because("this processor has neither AVX2 nor NEON");
}

static double textbook_weight(double x, enum interpolation interpolation)
{
	if (interpolation == INTERPOLATION_BILINEAR)
		return fmax(1 - x, 0);
	if (x < 1)
		return 1.5 * x * x * x - 2.5 * x * x + 1;
	return x < 2 ? -0.5 * x * x * x + 2.5 * x * x - 4 * x + 2 : 0;
}

static uint8_t textbook_pixel(const uint8_t *line, size_t step, uint32_t length,
			      const struct axis *axis, enum interpolation interpolation, size_t at)
{
	double scale = axis->extent / axis->size, stretch = fmax(scale, 1), sum = 0, total = 0;
	double center = axis->start + ((double)(axis->first + at) + 0.5) * scale;
	uint32_t low = (uint32_t)fmax(center - 2 * stretch - 1, 0);

	for (uint32_t i = low; i < length && i < center + 2 * stretch; i++) {
		double weight = textbook_weight(fabs(i + 0.5 - center) / stretch, interpolation);

		sum += weight * line[i * step];
		total += weight;
	}
	return (uint8_t)fmin(fmax(sum / total + 0.5, 0), 255);
}

static void filters_agree_with_exact_arithmetic(void **state)
{
	double error = 0, count = 0;

	for (uint32_t seed = 0; seed < TRIALS; seed++) {
		struct trial trial = random_trial(seed, arena);
		const struct picture *picture = &trial.picture;
		const struct axis *x = &trial.resampling.x, *y = &trial.resampling.y;
		enum interpolation filter = trial.resampling.interpolation %= INTERPOLATION_NEAREST;
		const uint8_t *got = planes_of(trial);
		size_t channel = seed % 3;
		uint8_t column[2 * LONGEST_SIDE];

		got += channel * x->count * y->count;
		for (size_t i = 0; i < x->count; i++) {
			size_t from = trial.resampling.flips ? x->count - 1 - i : i;

			for (size_t row = 0; row < picture->height; row++)
				column[row] = textbook_pixel(picture->data + row * picture->stride +
								     channel % picture->pixel_size,
							     picture->pixel_size, picture->width, x,
							     filter, from);
			for (size_t row = 0; row < y->count; row++, count++) {
				int off = abs(
					got[row * x->count + i] -
					textbook_pixel(column, 1, picture->height, y, filter, row));

				if (off > 2)
					fail_test("seed %u is %d off at %zu, %zu", seed, off, i,
						  row);
				error += off;
			}
		}
	}
	assert_true(error / count < 0.02);
}

static void nearest_takes_the_pixel_under_the_center(void **state)
{
	struct trial trial = {
		.picture = { arena, 10, 10, 10, 1 },
		.resampling = { { 0, 10, 4, 0, 4 }, { 3, 2, 4, 1, 2 }, INTERPOLATION_NEAREST },
	};

	for (int i = 0; i < 100; i++)
		arena[i] = i;
	assert_memory_equal(planes_of(trial), ((uint8_t[]){ 31, 33, 36, 38, 41, 43, 46, 48 }), 8);
	trial.resampling.x = (struct axis){ 0, 10, 2, 0, 2 };
	trial.resampling.flips = true;
	assert_memory_equal(planes_of(trial), ((uint8_t[]){ 37, 32, 47, 42 }), 4);
}

static void check_element(const struct tensor *tensor, const void *got, size_t at, size_t channel,
			  uint8_t pixel)
{
	float value = fmaf(pixel, tensor->scale[channel], tensor->bias[channel]);

	if (tensor->dtype == RF_UINT8)
		require(((const uint8_t *)got)[at] == pixel);
	else if (tensor->dtype == RF_FLOAT32)
		require(((const float *)got)[at] == value);
	else if (tensor->dtype == RF_FLOAT16)
		require(((const uint16_t *)got)[at] == half_from_double(value));
	else
		require(((const uint16_t *)got)[at] == bfloat_from_float(value));
}

static void every_layout_and_dtype_holds_the_same_pixels(void **state)
{
	for (uint32_t seed = 0; seed < TRIALS; seed++) {
		struct trial trial = random_trial(seed, arena);
		const struct tensor *tensor = &trial.tensor;
		size_t pixels = (size_t)trial.resampling.x.count * trial.resampling.y.count;
		const uint8_t *planes = planes_of(trial), *got = result_of(trial);

		for (size_t channel = 0; channel < MIN(tensor->channels, 3); channel++)
			for (size_t i = 0; i < pixels; i++)
				check_element(tensor, got,
					      tensor->hwc ? i * tensor->channels + channel
							  : channel * pixels + i,
					      channel, planes[channel * pixels + i]);
	}
}

/* A decoder skips the rest. */
static void only_pixels_within_reach_matter(void **state)
{
	for (uint32_t seed = 0; seed < TRIALS; seed++) {
		struct trial trial = random_trial(seed, arena);
		const struct picture *picture = &trial.picture;
		const struct resampling *how = &trial.resampling;
		const uint8_t *before = planes_of(trial);
		uint32_t left, right, top, bottom;

		axis_reach(&how->x, how->interpolation, picture->width, &left, &right);
		axis_reach(&how->y, how->interpolation, picture->height, &top, &bottom);
		require(left < right && right <= picture->width);
		require(top < bottom && bottom <= picture->height);
		require(right - left <=
			(how->x.count + 3) * fmax(how->x.extent / how->x.size, 1) + 1);
		for (size_t y = 0; y < picture->height; y++)
			for (size_t i = 0; i < (size_t)picture->width * picture->pixel_size; i++)
				if (y < top || y >= bottom || i / picture->pixel_size < left ||
				    i / picture->pixel_size >= right)
					picture->data[y * picture->stride + i] ^= 0xff;
		assert_memory_equal(planes_of(trial), before,
				    (size_t)3 * how->x.count * how->y.count);
	}
}

/* Each weight is then far less than the fixed point's last place. */
static void a_million_pixels_shrink_to_their_mean(void **state)
{
	const uint32_t length = 1000000;
	const struct axis whole = { 0, length, 1, 0, 1 }, one = { 0, 1, 1, 0, 1 };

	memset(arena, 50, length / 2);
	memset(arena + length / 2, 250, length / 2);
	for (int filter = INTERPOLATION_BILINEAR; filter <= INTERPOLATION_BICUBIC; filter++) {
		struct trial row = { { arena, length, length, 1, 1 }, { whole, one, filter } };
		struct trial column = { { arena, 1, 1, length, 1 }, { one, whole, filter } };

		assert_int_equal(*planes_of(row), 150);
		assert_int_equal(*planes_of(column), 150);
	}
}

static void impossible_requests_are_refused(void **state)
{
	const struct axis whole = { 0, 8, 4, 0, 4 };
	const struct axis axes[] = { { 0, 8, 4, 0, 0 },	  { 0, 8, 4, 1, 4 },
				     { 0, 8, 0, 0, 1 },	  { -2, 8, 4, 0, 4 },
				     { 1, 8, 8, 0, 8 },	  { 0, 0, 4, 0, 4 },
				     { NAN, 8, 4, 0, 4 }, { 0, INFINITY, 4, 0, 4 } };
	const struct tensor tensors[] = { { arena + MIB, RF_UINT8, 1 },
					  { arena + MIB, RF_UINT8, 4 },
					  { arena + MIB, RF_FLOAT32, 4, true },
					  { arena + MIB, RF_INT32, 3 },
					  { arena + MIB, RF_FLOAT32, 3, false, { INFINITY } } };
	const struct picture picture = { arena, 32, 8, 8, 4 };
	const struct tensor good = { arena + MIB, RF_UINT8, 3 };

	for (size_t i = 0; i < 2 * ARRAY_SIZE(axes); i++) {
		struct resampling how = { whole, whole };

		*(i % 2 ? &how.x : &how.y) = axes[i / 2];
		assert_fails(resample(&resampler, &picture, &how, &good), EINVAL,
			     "outside the 8x8 image");
	}
	for (size_t i = 0; i < ARRAY_SIZE(tensors); i++)
		assert_fails(resample(&resampler, &picture, &(struct resampling){ whole, whole },
				      &tensors[i]),
			     EINVAL, "channels, dtype");
}

TEST_MAIN(TEST(every_instruction_set_gives_the_same_bits),
	  RESAMPLE_TEST(filters_agree_with_exact_arithmetic),
	  RESAMPLE_TEST(nearest_takes_the_pixel_under_the_center),
	  RESAMPLE_TEST(every_layout_and_dtype_holds_the_same_pixels),
	  RESAMPLE_TEST(only_pixels_within_reach_matter),
	  RESAMPLE_TEST(a_million_pixels_shrink_to_their_mean),
	  RESAMPLE_TEST(impossible_requests_are_refused))
