/* torchvision's GaussianBlur, in 16-bit integers. Between the two passes a level is 128. */
#include "op/colour/blur.h"

#include "op/geometry/geometry.h"
#include "simd/pixel.h"

#define LEVEL_BITS 7

struct kernel {
	uint16_t weights[MAX_BLUR_RADIUS +
			 1]; /* in 65536ths, from the middle; that one's is halved */
	uint32_t radius;
};

static void make_kernel(struct kernel *kernel, double sigma, uint32_t radius)
{
	double total = 1, sum = 0;
	uint32_t given = 0;

	for (uint32_t i = 1; i <= radius; i++)
		total += 2 * exp(-0.5 * i * i / (sigma * sigma));
	/* Taps that couldn't move a level by a 16th between them are left to their neighbours. */
	kernel->radius = 0;
	for (uint32_t i = radius; i > 0; i--) {
		uint32_t due = (uint32_t)rint(65536 *
					      (sum += exp(-0.5 * i * i / (sigma * sigma)) / total));

		if (due < 8)
			continue;
		kernel->radius = MAX(kernel->radius, i);
		kernel->weights[i] = (uint16_t)(due - given);
		given = due;
	}
	kernel->weights[0] = (uint16_t)(32768 - given);
}

static size_t reflect(int64_t index, int64_t length)
{
	int64_t period = MAX(2 * length - 2, 1);

	index = llabs(index);
	index = index < length ? index : index % period;
	return (size_t)(index < length ? index : period - index);
}

static INLINED uint16_t weigh(uint16_t pair, uint16_t weight)
{
	return (uint16_t)((uint32_t)pair * weight >> 16);
}

/* Each product is rounded down, so sums start with half of one for each. */
VECTORISED_WIDELY static void blur_down(uint16_t *restrict sums, const struct picture *from,
					size_t y, const struct kernel *kernel)
{
	size_t count = row_bytes(from);

	for (size_t i = 0; i < count; i++)
		sums[i] = (uint16_t)((kernel->radius + 1) / 2);
	for (uint32_t tap = 0; tap <= kernel->radius; tap++) {
		const uint8_t *above = picture_row(from, reflect((int64_t)y - tap, from->height));
		const uint8_t *below = picture_row(from, reflect((int64_t)y + tap, from->height));
		uint16_t weight = kernel->weights[tap];

		for (size_t i = 0; i < count; i++)
			sums[i] += weigh((uint16_t)((above[i] + below[i]) << LEVEL_BITS), weight);
	}
}

VECTORISED_WIDELY static void blur_across(uint8_t *restrict to, uint16_t *restrict sums,
					  const uint16_t *line, size_t count, size_t step,
					  const struct kernel *kernel)
{
	for (size_t i = 0; i < count; i++)
		sums[i] = (uint16_t)((kernel->radius + 1) / 2 + (1 << LEVEL_BITS) / 2);
	for (uint32_t tap = 0; tap <= kernel->radius; tap++) {
		const uint16_t *left = line - tap * step, *right = line + tap * step;
		uint16_t weight = kernel->weights[tap];

		for (size_t i = 0; i < count; i++)
			sums[i] += weigh((uint16_t)(left[i] + right[i]), weight);
	}
	for (size_t i = 0; i < count; i++)
		to[i] = (uint8_t)MIN((uint16_t)(sums[i] >> LEVEL_BITS), 255);
}

int blur(struct picture *picture, double sigma, uint32_t radius, byte_vec *spare, byte_vec *storage)
{
	size_t step = picture->pixel_size, count = row_bytes(picture), width = picture->width;
	struct picture from = *picture;
	struct kernel kernel;
	uint16_t *sums, *line;

	make_kernel(&kernel, sigma, radius);
	if (!kernel.radius)
		return 0;
	if (vec_reserve(storage, 2 * (count + radius * step) * sizeof(*line)) < 0 ||
	    picture_make(picture, spare, picture_size(&from), from.pixel_size) < 0)
		return -ENOMEM;
	sums = (uint16_t *)storage->at;
	line = sums + count + radius * step;
	for (size_t y = 0; y < from.height; y++) {
		blur_down(line, &from, y, &kernel);
		for (size_t tap = 1; tap <= kernel.radius; tap++) {
			const uint16_t *first = line + reflect((int64_t)tap, from.width) * step;
			const uint16_t *last =
				line + reflect((int64_t)(width - 1 + tap), from.width) * step;

			for (size_t i = 0; i < step; i++) {
				(line - tap * step)[i] = first[i];
				line[(width - 1 + tap) * step + i] = last[i];
			}
		}
		blur_across(picture_row(picture, y), sums, line, count, step, &kernel);
	}
	return 0;
}

struct blur_op {
	uint32_t kernel_size;
	struct range sigma;
};

static int bind_blur(struct op *op, struct chain_settings *settings)
{
	uint32_t size = ((const struct blur_op *)op_arguments(op))->kernel_size;

	if (size && (size % 2 == 0 || size / 2 > MAX_BLUR_RADIUS))
		return fail(EINVAL, "kernel_size must be odd, and at most %d",
			    2 * MAX_BLUR_RADIUS + 1);
	return 0;
}

static int run_blur(const struct op *op, struct lazy_image *image, struct rng *rng)
{
	const struct blur_op *it = op_arguments(op);
	double sigma = draw_within(it->sigma, rng);

	return lazy_evaluate(image, false)
		       ?: blur(&image->picture, sigma,
			       it->kernel_size ? it->kernel_size / 2 : (uint32_t)ceil(3 * sigma),
			       lazy_spare(image), &image->scratch->line);
}

const struct op_ops op_blur = {
	"blur",
	{
		PARAMETER(blur_op, kernel_size, side, "none"),
		PARAMETER(blur_op, sigma, spread, "[0.1, 2]"),
	},
	.is_random = true,
	.bind = bind_blur,
	.run = run_blur,
};
