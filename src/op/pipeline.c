#include "op/pipeline.h"

#include <math.h>

#include "base/cleanup.h"
#include "op/canvas.h"
#include "op/colour.h"
#include "op/erase.h"

/* Buffers are kept from image to image, but not those of a rare giant, on every thread. */
#define MOST_PIXELS_KEPT (1 << 24)

static int check_raw(const struct image_input *input)
{
	struct size size = input->raw_size;
	uint32_t channels = input->raw_channels;

	if (!size.width && !size.height)
		return 0;
	if (channels != 1 && channels != 3 && channels != 4)
		return fail(EINVAL, "an image has 1, 3 or 4 channels, not %u", channels);
	if (!size.width || !size.height || (uint64_t)size.width * size.height > MOST_PIXELS)
		return fail(EINVAL, "an image has from 1 to %d pixels, not %ux%u", MOST_PIXELS,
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
static int foresee(const struct pipeline *pipeline, struct size *size, uint32_t *channels)
{
	for (const struct op *op = pipeline->ops; op < pipeline->ops + pipeline->count; op++) {
		int err = size_after(op, size);

		if (err < 0)
			return err;
		*channels = op->num_output_channels ?: *channels;
		if (*channels == 1 && paints_color(op))
			return refuse_color(op->kind);
	}
	if (*channels == 1 && !(color_is_grey(&pipeline->mean) && color_is_grey(&pipeline->std)))
		return refuse_color(OP_NORMALIZE);
	return 0;
}

int pipeline_output(const struct pipeline *pipeline, const struct image_input *input,
		    struct image_output *output)
{
	struct image_output result = { input->raw_size,	     source_channels(input),
				       pipeline->dtype,	     pipeline->hwc,
				       pipeline->keeps_crop, pipeline->crop_is_affine };
	int err = check_raw(input);

	if (err == 0)
		err = foresee(pipeline, &result.size, &result.channels);
	if (err < 0)
		return err;
	result.is_ragged = pipeline->is_ragged && !result.size.width;
	memcpy(result.mean, pipeline->mean.of, sizeof(result.mean));
	memcpy(result.std, pipeline->std.of, sizeof(result.std));
	*output = result;
	return 0;
}

static int begin(const struct pipeline *pipeline, struct studio **studio,
		 const struct image_input *input, struct canvas *canvas, struct size *size,
		 uint32_t *channels)
{
	int err = check_raw(input);

	if (err == 0)
		err = canvas_open(canvas, pipeline, studio, input);
	if (err < 0)
		return err;
	*size = canvas_size(canvas);
	*channels = source_channels(input);
	return foresee(pipeline, size, channels);
}

int pipeline_measure(const struct pipeline *pipeline, struct studio **studio,
		     const struct image_input *input, struct size *size)
{
	struct canvas canvas;
	uint32_t channels;

	return begin(pipeline, studio, input, &canvas, size, &channels);
}

static struct dice dice_for(const struct op *op, const struct image_input *input)
{
	return (struct dice){ key_derive(input->key, op->dice_number) };
}

static bool happens(const struct op *op, struct dice *dice)
{
	return dice_between(dice, 0, 1) < op->p;
}

static int run_resize(struct canvas *canvas, const struct op *op)
{
	struct size size = canvas_size(canvas);
	int err = size_after(op, &size);

	return err < 0 ? err : canvas_resize(canvas, size, op->interpolation);
}

static int run_crop(struct canvas *canvas, const struct op *op, struct dice *dice)
{
	struct padded_crop crop = op->kind == OP_CENTER_CROP
					  ? choose_center_crop(op, canvas_size(canvas))
					  : choose_random_crop(op, canvas_size(canvas), dice);

	return canvas_crop_padded(canvas, &crop);
}

static int run_grayscale(struct canvas *canvas)
{
	int err = canvas_settle(canvas, false);

	if (err == 0)
		make_grey(&canvas->picture);
	return err;
}

static int run_erasing(struct canvas *canvas, const struct op *op, uint32_t channels,
		       struct dice *dice)
{
	struct rect rect = choose_erasure(op, canvas_size(canvas), dice);
	int err = canvas_settle(canvas, channels == 3 && (op->value.is_random || paints_color(op)));

	if (err == 0)
		erase_in_picture(&canvas->picture, rect, op, dice);
	return err;
}

static int run_op(struct canvas *canvas, const struct op *op, uint32_t channels)
{
	struct dice dice = dice_for(op, canvas->input);

	switch (op->kind) {
	case OP_RESIZE:
		return run_resize(canvas, op);
	case OP_CENTER_CROP:
	case OP_RANDOM_CROP:
		return run_crop(canvas, op, &dice);
	case OP_RANDOM_RESIZED_CROP:
		canvas_crop(canvas, choose_resized_crop(op, canvas_size(canvas), &dice));
		return canvas_resize(canvas, op->size, op->interpolation);
	case OP_FLIP:
		if (happens(op, &dice))
			canvas_flip(canvas);
		return 0;
	case OP_COLOR_JITTER:
		return canvas_settle(canvas, false)
			       ?: color_jitter(&canvas->picture, &op->jitter, &dice);
	case OP_GRAYSCALE:
		return happens(op, &dice) ? run_grayscale(canvas) : 0;
	case OP_RAND_AUGMENT:
		return canvas_settle(canvas, false)
			       ?: rand_augment(&canvas->picture, &op->augment, &dice,
					       canvas_spare(canvas), &canvas->map);
	case OP_RANDOM_ERASING:
		return happens(op, &dice) ? run_erasing(canvas, op, channels, &dice) : 0;
	default:
		return 0;
	}
}

static int run_ops(const struct pipeline *pipeline, struct canvas *canvas,
		   const struct tensor *tensor)
{
	uint32_t channels = source_channels(canvas->input);
	const struct op *op = pipeline->ops;

	for (; op < pipeline->ops + pipeline->count_before_output; op++) {
		int err = run_op(canvas, op, channels);

		if (err < 0)
			return err;
		channels = op->num_output_channels ?: channels;
	}
	struct size size = canvas_size(canvas);
	int err = canvas_write(canvas, tensor);

	for (; err == 0 && op < pipeline->ops + pipeline->count; op++) {
		struct dice dice = dice_for(op, canvas->input);

		if (happens(op, &dice))
			erase_in_tensor(tensor, size, choose_erasure(op, size, &dice), op, &dice);
	}
	return err;
}

/* Composing leaves a whole number slightly off, which a float would show around 0. */
static float tidy(double pixels)
{
	return (float)(rint(pixels * 0x1p24) * 0x1p-24 + 0.0);
}

static void report_crop(const struct canvas *canvas, float crop[CROP_NUMBERS])
{
	const struct affine *map = &canvas->map;
	double width = map->xx * canvas->x.count;

	crop[0] = tidy(map->x0 + MIN(width, 0));
	crop[1] = tidy(map->y0);
	crop[2] = tidy(fabs(width));
	crop[3] = tidy(map->yy * canvas->y.count);
	crop[4] = width < 0 ? 1 : 0;
	crop[5] = (float)canvas->facts.size.width;
	crop[6] = (float)canvas->facts.size.height;
}

static void report_affine(const struct canvas *canvas, float matrix[6])
{
	struct affine it = affine_inverse(&canvas->map);
	const double numbers[] = { it.xx, it.xy, it.x0, it.yx, it.yy, it.y0 };

	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		matrix[i] = i % 3 == 2 ? tidy(numbers[i]) : (float)(numbers[i] + 0.0);
}

int pipeline_run(const struct pipeline *pipeline, struct studio **studio,
		 const struct image_input *input, struct size size, void *to, float *crop)
{
	struct tensor tensor = { .data = to, .dtype = pipeline->dtype, .hwc = pipeline->hwc };
	struct size raw = input->raw_size, result;
	struct canvas canvas;
	int err = begin(pipeline, studio, input, &canvas, &result, &tensor.channels);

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
	memcpy(tensor.scale, pipeline->scale, sizeof(tensor.scale));
	memcpy(tensor.bias, pipeline->bias, sizeof(tensor.bias));
	err = run_ops(pipeline, &canvas, &tensor);
	if (err == 0 && crop && pipeline->crop_is_affine)
		report_affine(&canvas, crop);
	else if (err == 0 && crop)
		report_crop(&canvas, crop);
	if ((uint64_t)canvas.facts.size.width * canvas.facts.size.height > MOST_PIXELS_KEPT)
		studio_free(take(*studio));
	return err;
}
