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

/* Makes `shape` describe `other` too. */
static int merge_shapes(const struct op *op, struct image_shape *shape, struct image_shape other)
{
	if (!same_size(shape->size, other.size))
		shape->size = (struct size){ 0 };
	if (shape->channels == other.channels)
		return 0;
	return fail(EINVAL,
		    "%s would leave some images with one channel, and others with three; use "
		    "grayscale(3)",
		    op->ops->name);
}

static int plan_run(const struct op *op, const struct op *end, struct image_shape *shape);

/* NOLINTNEXTLINE(misc-no-recursion): MAX_OPS bounds it */
static int plan_op(const struct op *op, struct image_shape *shape)
{
	const struct image_shape before = *shape;
	const struct op *end = op->ops->choose ? op_after(op + 1) : op_after(op);
	int err = op->ops->plan ? op->ops->plan(op, shape) : plan_run(op + 1, end, shape);

	for (; err == 0 && end < op_after(op); end = op_after(end)) {
		struct image_shape other = before;

		err = plan_op(end, &other) ?: merge_shapes(op, shape, other);
	}
	return err < 0 || op->chance == 1 ? err : merge_shapes(op, shape, before);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static int plan_run(const struct op *op, const struct op *end, struct image_shape *shape)
{
	int err = 0;

	for (; err == 0 && op < end; op = op_after(op))
		err = plan_op(op, shape);
	return err;
}

static int plan_ops(const struct op_chain *chain, struct image_shape *shape)
{
	return plan_run(chain->ops, chain->ops + chain->count, shape)
		       ?: op_check_grey("normalize", shape,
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
	if ((uint64_t)shape.size.width * shape.size.height > MAX_PIXELS)
		return fail(EINVAL, "the ops come to more than the limit of %d pixels", MAX_PIXELS);
	if (flags & SETTING_PAD_BATCH)
		shape.size = (struct size){ 0 };
	*output = (struct image_output){
		.size = shape.size,
		.channels = shape.channels,
		.dtype = chain->tensor.dtype,
		.hwc = chain->tensor.hwc,
		.keeps_crop = flags & (SETTING_KEEP_CROP | SETTING_KEEP_AFFINE),
		.crop_is_affine = flags & SETTING_KEEP_AFFINE,
		.views = chain->settings.views,
		.is_padded = flags & SETTING_PAD_BATCH,
		.is_ragged = flags & SETTING_RAGGED && !shape.size.width &&
			     !(flags & (SETTING_PAD_BATCH | SETTING_VIEWS | SETTING_MIXUP |
					SETTING_CUTMIX)),
	};
	memcpy(output->mean, chain->settings.mean.of, sizeof(output->mean));
	memcpy(output->std, chain->settings.std.of, sizeof(output->std));
	return 0;
}

int chain_check_targets(const struct op_chain *chain, bool has_boxes, bool has_keypoints,
			bool has_masks)
{
	uint32_t flags = chain->settings.flags;

	for (const struct op *op = chain->ops; op < chain->ops + chain->count; op++) {
		if (op->ops->needs_boxes && !has_boxes)
			return fail(EINVAL,
				    "%s needs boxes, which go with the first image; set boxes",
				    op->ops->name);
		if (op->copies_objects && (has_boxes || has_keypoints))
			return fail(EINVAL,
				    "%s cannot carry boxes or keypoints, since its padding_mode "
				    "shows objects twice",
				    op->ops->name);
	}
	if ((has_boxes || has_keypoints || has_masks) &&
	    flags & (SETTING_VIEWS | SETTING_MIXUP | SETTING_CUTMIX))
		return fail(EINVAL,
			    "%s cannot carry masks, boxes or keypoints; leave them out with fields",
			    flags & SETTING_VIEWS   ? "views"
			    : flags & SETTING_MIXUP ? "mixup"
						    : "cutmix");
	if (flags & SETTING_MASKS_AS && !has_masks)
		return fail(EINVAL, "masks_as is given, but masks isn't set");
	return flags & SETTING_BOXES_AS && !has_boxes
		       ? fail(EINVAL, "boxes_as is given, but boxes isn't set")
		       : 0;
}

int chain_open(const struct op_chain *chain, struct image_scratch **scratch,
	       const struct image_input *input, struct lazy_image *source)
{
	uint32_t flags = chain->settings.flags;
	struct decode_settings settings = { flags & SETTING_IGNORE_ORIENTATION,
					    flags & SETTING_UPRIGHT_TARGETS,
					    chain->settings.grey_bits };
	struct size raw = input->raw_size;
	int err = check_raw(input);

	if (err == 0 && raw.width &&
	    input->size != (size_t)raw.width * raw.height * input->raw_channels)
		return fail(EBADMSG, "%zu bytes are not an image of %ux%u with %u channels",
			    input->size, raw.width, raw.height, input->raw_channels);
	return err ?: lazy_open(source, settings, scratch, input);
}

void chain_close(struct image_scratch **scratch, const struct lazy_image *source)
{
	if ((uint64_t)source->facts.size.width * source->facts.size.height > MAX_PIXELS_KEPT)
		image_scratch_free(take(*scratch));
}

/* Whether it runs is drawn apart, so that giving an op a chance changes none of its own draws. */
static bool takes_turn(const struct op *op, uint64_t key, struct rng *rng)
{
	*rng = (struct rng){ key_derive(key, op->stream) };
	return op->chance == 1 || rng_chance(&(struct rng){ ~rng->key }, op->chance);
}

static int run_op(const struct op *op, struct lazy_image *image, struct rng *rng)
{
	struct image_shape shape = { lazy_size(image), image->channels };
	int err = op->ops->plan ? op->ops->plan(op, &shape) : 0;

	if (err == 0 && (op->ops->is_geometric || image->role == ROLE_PIXELS))
		err = op->ops->run(op, image, rng);
	else if (err == 0 && image->role == ROLE_PLAN)
		err = lazy_evaluate(image, false);
	image->channels = shape.channels;
	return err;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static int run_ops(const struct op *op, const struct op *end, struct lazy_image *image,
		   uint64_t key)
{
	int err = 0;

	for (; err == 0 && op < end; op = op_after(op)) {
		const struct op *first;
		struct rng rng;

		if (!takes_turn(op, key, &rng))
			continue;
		first = op->ops->choose ? op->ops->choose(op, &rng) : op + 1;
		err = op->inner ? run_ops(first, op_after(op->ops->choose ? first : op), image, key)
				: run_op(op, image, &rng);
	}
	return err;
}

static int begin(const struct op_chain *chain, const struct lazy_image *source, enum lazy_role role,
		 struct lazy_image *image)
{
	*image = *source;
	if (chain->settings.flags & SETTING_EXACT)
		image->facts.most_shrink = 1;
	return lazy_begin(image, role);
}

static int run_before_output(const struct op_chain *chain, struct lazy_image *image, uint64_t key)
{
	return run_ops(chain->ops, chain->ops + chain->count_before_output, image, key);
}

int chain_plan(const struct op_chain *chain, const struct lazy_image *source, uint64_t key,
	       struct size *size)
{
	struct lazy_image image;
	int err = begin(chain, source, ROLE_PLAN, &image)
			  ?: run_before_output(chain, &image, key) ?: lazy_evaluate(&image, false);

	*size = lazy_size(&image);
	return err;
}

int chain_move_mask(const struct op_chain *chain, const struct lazy_image *source, uint64_t key,
		    struct mask *mask)
{
	bool is_turned = !(chain->settings.flags & SETTING_IGNORE_ORIENTATION);
	struct lazy_image image;
	int err = begin(chain, source, ROLE_MASK, &image);

	memset(image.mask_fill, mask->fill, mask->picture.pixel_size == 1 ? 3 : 1);
	err = err ?: lazy_take_mask(&image, mask->picture, is_turned ? mask->orientation : 1)
		      ?: run_before_output(chain, &image, key) ?: lazy_evaluate(&image, false);
	mask->picture = image.picture;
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

static void clear_margins(const struct tensor *tensor, struct size size)
{
	size_t pixel = rf_dtype_size(tensor->dtype) * (tensor->hwc ? tensor->channels : 1);
	size_t row = pixel * tensor->room.width, used = pixel * size.width;
	uint8_t *to = tensor->data;

	for (size_t plane = 0; plane < (tensor->hwc ? 1 : tensor->channels); plane++) {
		for (size_t y = 0; y < size.height; y++)
			memset(to + y * row + used, 0, row - used);
		memset(to + size.height * row, 0, (tensor->room.height - size.height) * row);
		to += tensor->room.height * row;
	}
}

static int check_fits(const struct op_chain *chain, struct size size, struct size room)
{
	if (chain->settings.flags & SETTING_PAD_BATCH
		    ? size.width <= room.width && size.height <= room.height
		    : same_size(size, room))
		return 0;
	return fail(EINVAL,
		    "the image comes to %ux%u, but others to %ux%u; add an op that gives one size, "
		    "such as center_crop(224), random_resized_crop(224) or resize([224, 224])%s",
		    size.width, size.height, room.width, room.height,
		    chain->settings.views ? "" : ", or else pad_batch");
}

int chain_write(const struct op_chain *chain, const struct lazy_image *source, uint64_t key,
		struct placement *placement)
{
	struct tensor tensor = chain->tensor;
	struct lazy_image image;
	struct rng rng;
	int err = begin(chain, source, ROLE_PIXELS, &image)
			  ?: run_before_output(chain, &image, key)
			  ?: check_fits(chain, lazy_size(&image), placement->size);

	tensor.data = placement->to;
	tensor.channels = image.channels;
	tensor.room = placement->size;
	if (err < 0 || (err = lazy_write(&image, &tensor)) < 0)
		return err;
	placement->size = lazy_size(&image);
	if (!same_size(placement->size, tensor.room))
		clear_margins(&tensor, placement->size);
	for (const struct op *op = chain->ops + chain->count_before_output;
	     op < chain->ops + chain->count; op++)
		if (takes_turn(op, key, &rng))
			op->ops->run_on_output(op, &tensor, placement->size, &rng);
	if (placement->crop)
		(chain->settings.flags & SETTING_KEEP_AFFINE ? report_affine : report_crop)(
			&image, placement->crop);
	return 0;
}
