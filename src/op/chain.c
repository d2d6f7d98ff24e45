#include "op/chain.h"

#include <math.h>

#include "base/cleanup.h"
#include "op/colour.h"
#include "op/erase.h"
#include "op/lazy_image.h"

/* Buffers are kept from image to image, but not those of a rare giant, on every thread. */
#define MAX_PIXELS_KEPT (1 << 24)

static int check_raw(const struct image_input *input)
{
	struct size size = input->raw_size;
	uint32_t channels = input->raw_channels;

	if (!size.width && !size.height)
		return 0;
	if (channels != 1 && channels != 3 && channels != 4)
		return fail(EINVAL, "an image has 1, 3 or 4 channels, not %u", channels);
	if (!size.width || !size.height || (uint64_t)size.width * size.height > MAX_PIXELS)
		return fail(EINVAL, "an image has from 1 to %d pixels, not %ux%u", MAX_PIXELS,
			    size.width, size.height);
	return 0;
}

static bool paints_color(const struct op *op)
{
	return (op->padding_mode == PADDING_CONSTANT && !fill_is_grey(op->fill)) ||
	       !fill_is_grey(op->augment.fill) || !color_is_grey(&op->value);
}

static int refuse_color(enum op_kind kind)
{
	return fail(EINVAL,
		    "%s has values for three channels, but the image has one; give it single "
		    "values, or use grayscale(3) before it",
		    op_name(kind));
}

static uint32_t source_channels(const struct image_input *input)
{
	return input->raw_size.width && input->raw_channels == 1 ? 1 : 3;
}

/* Follows a size and a number of channels through the ops. */
static int foresee(const struct op_chain *chain, struct size *size, uint32_t *channels)
{
	for (const struct op *op = chain->ops; op < chain->ops + chain->count; op++) {
		int err = size_after(op, size);

		if (err < 0)
			return err;
		*channels = op->num_output_channels ?: *channels;
		if (*channels == 1 && paints_color(op))
			return refuse_color(op->kind);
	}
	if (*channels == 1 && !(color_is_grey(&chain->mean) && color_is_grey(&chain->std)))
		return refuse_color(OP_NORMALIZE);
	return 0;
}

int chain_output(const struct op_chain *chain, const struct image_input *input,
		 struct image_output *output)
{
	struct image_output result = { input->raw_size,	  source_channels(input),
				       chain->dtype,	  chain->hwc,
				       chain->keeps_crop, chain->crop_is_affine };
	int err = check_raw(input);

	if (err == 0)
		err = foresee(chain, &result.size, &result.channels);
	if (err < 0)
		return err;
	result.is_ragged = chain->is_ragged && !result.size.width;
	memcpy(result.mean, chain->mean.of, sizeof(result.mean));
	memcpy(result.std, chain->std.of, sizeof(result.std));
	*output = result;
	return 0;
}

static int begin(const struct op_chain *chain, struct image_scratch **scratch,
		 const struct image_input *input, struct lazy_image *image, struct size *size,
		 uint32_t *channels)
{
	int err = check_raw(input);

	if (err == 0)
		err = lazy_open(image, chain, scratch, input);
	if (err < 0)
		return err;
	*size = lazy_size(image);
	*channels = source_channels(input);
	return foresee(chain, size, channels);
}

int chain_measure(const struct op_chain *chain, struct image_scratch **scratch,
		  const struct image_input *input, struct size *size)
{
	struct lazy_image image;
	uint32_t channels;

	return begin(chain, scratch, input, &image, size, &channels);
}

static struct rng rng_for(const struct op *op, const struct image_input *input)
{
	return (struct rng){ key_derive(input->key, op->stream) };
}

static bool happens(const struct op *op, struct rng *rng)
{
	return rng_between(rng, 0, 1) < op->p;
}

static int run_resize(struct lazy_image *image, const struct op *op)
{
	struct size size = lazy_size(image);
	int err = size_after(op, &size);

	return err < 0 ? err : lazy_resize(image, size, op->interpolation);
}

static int run_crop(struct lazy_image *image, const struct op *op, struct rng *rng)
{
	struct padded_crop crop = op->kind == OP_CENTER_CROP
					  ? choose_center_crop(op, lazy_size(image))
					  : choose_random_crop(op, lazy_size(image), rng);

	return lazy_crop_padded(image, &crop);
}

static int run_grayscale(struct lazy_image *image)
{
	int err = lazy_evaluate(image, false);

	if (err == 0)
		make_grey(&image->picture);
	return err;
}

static int run_erasing(struct lazy_image *image, const struct op *op, uint32_t channels,
		       struct rng *rng)
{
	struct rect rect = choose_erasure(op, lazy_size(image), rng);
	int err = lazy_evaluate(image, channels == 3 && (op->value.is_random || paints_color(op)));

	if (err == 0)
		erase_in_picture(&image->picture, rect, op, rng);
	return err;
}

static int run_op(struct lazy_image *image, const struct op *op, uint32_t channels)
{
	struct rng rng = rng_for(op, image->input);

	switch (op->kind) {
	case OP_RESIZE:
		return run_resize(image, op);
	case OP_CENTER_CROP:
	case OP_RANDOM_CROP:
		return run_crop(image, op, &rng);
	case OP_RANDOM_RESIZED_CROP:
		lazy_crop(image, choose_resized_crop(op, lazy_size(image), &rng));
		return lazy_resize(image, op->size, op->interpolation);
	case OP_FLIP:
		if (happens(op, &rng))
			lazy_flip(image);
		return 0;
	case OP_COLOR_JITTER:
		return lazy_evaluate(image, false)
			       ?: color_jitter(&image->picture, &op->jitter, &rng);
	case OP_GRAYSCALE:
		return happens(op, &rng) ? run_grayscale(image) : 0;
	case OP_RAND_AUGMENT:
		return lazy_evaluate(image, false)
			       ?: rand_augment(&image->picture, &op->augment, &rng,
					       lazy_spare(image), &image->map);
	case OP_RANDOM_ERASING:
		return happens(op, &rng) ? run_erasing(image, op, channels, &rng) : 0;
	default:
		return 0;
	}
}

static int run_ops(const struct op_chain *chain, struct lazy_image *image,
		   const struct tensor *tensor)
{
	uint32_t channels = source_channels(image->input);
	const struct op *op = chain->ops;

	for (; op < chain->ops + chain->count_before_output; op++) {
		int err = run_op(image, op, channels);

		if (err < 0)
			return err;
		channels = op->num_output_channels ?: channels;
	}
	struct size size = lazy_size(image);
	int err = lazy_write(image, tensor);

	for (; err == 0 && op < chain->ops + chain->count; op++) {
		struct rng rng = rng_for(op, image->input);

		if (happens(op, &rng))
			erase_in_tensor(tensor, size, choose_erasure(op, size, &rng), op, &rng);
	}
	return err;
}

/* Composing leaves a whole number slightly off, which a float would show around 0. */
static float tidy(double pixels)
{
	return (float)(rint(pixels * 0x1p24) * 0x1p-24 + 0.0);
}

static void report_crop(const struct lazy_image *image, float crop[CROP_NUMBERS])
{
	const struct affine *map = &image->map;
	double width = map->xx * image->x.count;

	crop[0] = tidy(map->x0 + MIN(width, 0));
	crop[1] = tidy(map->y0);
	crop[2] = tidy(fabs(width));
	crop[3] = tidy(map->yy * image->y.count);
	crop[4] = width < 0 ? 1 : 0;
	crop[5] = (float)image->facts.size.width;
	crop[6] = (float)image->facts.size.height;
}

static void report_affine(const struct lazy_image *image, float matrix[6])
{
	struct affine it = affine_inverse(&image->map);
	const double numbers[] = { it.xx, it.xy, it.x0, it.yx, it.yy, it.y0 };

	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		matrix[i] = i % 3 == 2 ? tidy(numbers[i]) : (float)(numbers[i] + 0.0);
}

int chain_run(const struct op_chain *chain, struct image_scratch **scratch,
	      const struct image_input *input, struct size size, void *to, float *crop)
{
	struct tensor tensor = { .data = to, .dtype = chain->dtype, .hwc = chain->hwc };
	struct size raw = input->raw_size, result;
	struct lazy_image image;
	int err = begin(chain, scratch, input, &image, &result, &tensor.channels);

	if (err < 0)
		return err;
	if (raw.width && input->size != (size_t)raw.width * raw.height * input->raw_channels)
		return fail(EBADMSG, "%zu bytes are not an image of %ux%u with %u channels",
			    input->size, raw.width, raw.height, input->raw_channels);
	if (result.width != size.width || result.height != size.height)
		return fail(EINVAL,
			    "the image comes to %ux%u, but others to %ux%u; add an op that gives "
			    "one size, such as center_crop(224), random_resized_crop(224) or "
			    "resize([224, 224])",
			    result.width, result.height, size.width, size.height);
	memcpy(tensor.scale, chain->scale, sizeof(tensor.scale));
	memcpy(tensor.bias, chain->bias, sizeof(tensor.bias));
	err = run_ops(chain, &image, &tensor);
	if (err == 0 && crop && chain->crop_is_affine)
		report_affine(&image, crop);
	else if (err == 0 && crop)
		report_crop(&image, crop);
	if ((uint64_t)image.facts.size.width * image.facts.size.height > MAX_PIXELS_KEPT)
		image_scratch_free(take(*scratch));
	return err;
}
