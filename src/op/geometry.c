#include "op/geometry.h"

#include <math.h>

#define ATTEMPTS 10

static int size_after_resize(const struct op *op, struct size *size)
{
	bool is_tall = size->width <= size->height;
	uint64_t shorter = op->size.height;
	uint64_t longer = shorter * MAX(size->width, size->height) / MIN(size->width, size->height);

	if (op->max_size && longer > op->max_size) {
		shorter = MAX(op->max_size * shorter / longer, 1);
		longer = op->max_size;
	}
	if (longer > MAX_PIXELS / shorter)
		return fail(
			EBADMSG,
			"resize would make an image of %ux%u larger than the limit of %d pixels; "
			"give it max_size",
			size->width, size->height, MAX_PIXELS);
	size->width = (uint32_t)(is_tall ? shorter : longer);
	size->height = (uint32_t)(is_tall ? longer : shorter);
	return 0;
}

static int check_random_crop(const struct op *op, struct size size)
{
	if (op->pad_if_needed ||
	    (size.width + op->padding.left + op->padding.right >= op->size.width &&
	     size.height + op->padding.top + op->padding.bottom >= op->size.height))
		return 0;
	return fail(EINVAL,
		    "random_crop cannot take %ux%u from an image of %ux%u; "
		    "give it pad_if_needed=true, or put resize before it",
		    op->size.width, op->size.height, size.width, size.height);
}

int size_after(const struct op *op, struct size *size)
{
	if (op->kind == OP_RESIZE && !op->size.width)
		return size->width ? size_after_resize(op, size) : 0;
	if (op->kind == OP_RANDOM_CROP && size->width && check_random_crop(op, *size) < 0)
		return -EINVAL;
	if (op->size.width)
		*size = op->size;
	return 0;
}

static struct cut center_cut(uint32_t length, uint32_t count)
{
	if (count > length)
		return (struct cut){ .before = (count - length) / 2,
				     .after = (count - length + 1) / 2,
				     .count = count };
	/* Python rounds halves to even, as rint() does. */
	return (struct cut){ .first = (uint32_t)rint((length - count) / 2.0), .count = count };
}

struct padded_crop choose_center_crop(const struct op *op, struct size size)
{
	return (struct padded_crop){ center_cut(size.width, op->size.width),
				     center_cut(size.height, op->size.height) };
}

static struct cut random_cut(uint32_t length, uint32_t before, uint32_t after, uint32_t count,
			     struct rng *rng)
{
	uint32_t padded = before + length + after;
	uint32_t extra = count > padded ? count - padded : 0;

	return (struct cut){ before, after, extra, rng_below(rng, padded + 2 * extra - count + 1),
			     count };
}

struct padded_crop choose_random_crop(const struct op *op, struct size size, struct rng *rng)
{
	const struct margins *padding = &op->padding;
	struct padded_crop crop = { .mode = op->padding_mode };

	crop.y = random_cut(size.height, padding->top, padding->bottom, op->size.height, rng);
	crop.x = random_cut(size.width, padding->left, padding->right, op->size.width, rng);
	if (crop.mode == PADDING_CONSTANT)
		memcpy(crop.fill, op->fill, sizeof(crop.fill));
	return crop;
}

/* Two sides, whose product follows the op's scale and whose quotient follows its ratio. */
static void draw_sides(const struct op *op, struct size size, struct rng *rng, double *dividend,
		       double *divisor)
{
	double area = (double)size.width * size.height *
		      rng_between(rng, op->scale.low, op->scale.high);
	double ratio = exp(rng_between(rng, log(op->ratio.low), log(op->ratio.high)));

	*dividend = rint(sqrt(area * ratio));
	*divisor = rint(sqrt(area / ratio));
}

static struct rect place_anywhere(double width, double height, struct size size, struct rng *rng)
{
	struct rect rect = { .width = (uint32_t)width, .height = (uint32_t)height };

	rect.top = rng_below(rng, size.height - rect.height + 1);
	rect.left = rng_below(rng, size.width - rect.width + 1);
	return rect;
}

struct rect choose_resized_crop(const struct op *op, struct size size, struct rng *rng)
{
	for (int i = 0; i < ATTEMPTS; i++) {
		double width, height;

		draw_sides(op, size, rng, &width, &height);
		if (width > 0 && width <= size.width && height > 0 && height <= size.height)
			return place_anywhere(width, height, size, rng);
	}
	double ratio = (double)size.width / size.height;
	struct size part = size;

	if (ratio < op->ratio.low)
		part.height = (uint32_t)MAX(rint(size.width / op->ratio.low), 1);
	else if (ratio > op->ratio.high)
		part.width = (uint32_t)MAX(rint(size.height * op->ratio.high), 1);
	return (struct rect){ (size.width - part.width) / 2, (size.height - part.height) / 2,
			      part.width, part.height };
}

struct rect choose_erasure(const struct op *op, struct size size, struct rng *rng)
{
	for (int i = 0; i < ATTEMPTS; i++) {
		double width, height;

		draw_sides(op, size, rng, &height, &width);
		if (width < size.width && height < size.height)
			return place_anywhere(width, height, size, rng);
	}
	return (struct rect){ 0 };
}
