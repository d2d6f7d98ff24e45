#include "op/chain.h"

#include <math.h>

#include "base/cleanup.h"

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

static int plan_ops(const struct op_chain *chain, struct image_shape *shape)
{
	for (const struct op *op = chain->ops; op < chain->ops + chain->count; op++) {
		int err = op->ops->plan ? op->ops->plan(op, shape) : 0;

		if (err < 0)
			return err;
	}
	return op_check_grey("normalize", shape,
			     color_is_grey(&chain->settings.mean) &&
				     color_is_grey(&chain->settings.std));
}

int chain_output(const struct op_chain *chain, const struct image_input *input,
		 struct image_output *output)
{
	struct image_shape shape = { input->raw_size, input_channels(input) };
	uint32_t flags = chain->settings.flags;
	int err = check_raw(input) ?: plan_ops(chain, &shape);

	if (err < 0)
		return err;
	*output = (struct image_output){
		.size = shape.size,
		.channels = shape.channels,
		.dtype = chain->tensor.dtype,
		.hwc = chain->tensor.hwc,
		.keeps_crop = flags & (SETTING_KEEP_CROP | SETTING_KEEP_AFFINE),
		.crop_is_affine = flags & SETTING_KEEP_AFFINE,
		.is_ragged = flags & SETTING_RAGGED && !shape.size.width,
	};
	memcpy(output->mean, chain->settings.mean.of, sizeof(output->mean));
	memcpy(output->std, chain->settings.std.of, sizeof(output->std));
	return 0;
}

static int begin(const struct op_chain *chain, struct image_scratch **scratch,
		 const struct image_input *input, struct lazy_image *image,
		 struct image_shape *shape)
{
	uint32_t flags = chain->settings.flags;
	struct decode_settings settings = { flags & SETTING_IGNORE_ORIENTATION,
					    flags & SETTING_EXACT, chain->settings.grey_bits };
	int err = check_raw(input) ?: lazy_open(image, settings, scratch, input);

	if (err < 0)
		return err;
	*shape = (struct image_shape){ lazy_size(image), image->channels };
	return plan_ops(chain, shape);
}

int chain_measure(const struct op_chain *chain, struct image_scratch **scratch,
		  const struct image_input *input, struct size *size)
{
	struct image_shape shape = { 0 };
	struct lazy_image image;
	int err = begin(chain, scratch, input, &image, &shape);

	*size = shape.size;
	return err;
}

static struct rng rng_for(const struct op *op, const struct lazy_image *image)
{
	return (struct rng){ key_derive(image->input->key, op->stream) };
}

static int run_ops(const struct op_chain *chain, struct lazy_image *image,
		   const struct tensor *tensor)
{
	const struct op *op = chain->ops;
	int err = 0;

	for (; err == 0 && op < chain->ops + chain->count_before_output; op++) {
		struct rng rng = rng_for(op, image);

		err = op->ops->run(op, image, &rng);
	}
	if (err < 0 || (err = lazy_write(image, tensor)) < 0)
		return err;
	for (; op < chain->ops + chain->count; op++) {
		struct rng rng = rng_for(op, image);

		op->ops->run_on_output(op, tensor, lazy_size(image), &rng);
	}
	return 0;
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
	struct tensor tensor = chain->tensor;
	struct size raw = input->raw_size;
	struct image_shape shape;
	struct lazy_image image;
	int err = begin(chain, scratch, input, &image, &shape);

	if (err < 0)
		return err;
	if (raw.width && input->size != (size_t)raw.width * raw.height * input->raw_channels)
		return fail(EBADMSG, "%zu bytes are not an image of %ux%u with %u channels",
			    input->size, raw.width, raw.height, input->raw_channels);
	if (shape.size.width != size.width || shape.size.height != size.height)
		return fail(EINVAL,
			    "the image comes to %ux%u, but others to %ux%u; add an op that gives "
			    "one size, such as center_crop(224), random_resized_crop(224) or "
			    "resize([224, 224])",
			    shape.size.width, shape.size.height, size.width, size.height);
	tensor.data = to;
	tensor.channels = shape.channels;
	err = run_ops(chain, &image, &tensor);
	if (err == 0 && crop && chain->settings.flags & SETTING_KEEP_AFFINE)
		report_affine(&image, crop);
	else if (err == 0 && crop)
		report_crop(&image, crop);
	if ((uint64_t)image.facts.size.width * image.facts.size.height > MAX_PIXELS_KEPT)
		image_scratch_free(take(*scratch));
	return err;
}
