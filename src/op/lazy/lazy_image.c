#include "op/lazy/lazy_image.h"

#include <math.h>

#include "op/lazy/orientation.h"
#include "op/lazy/raw.h"
#include "op/lazy/warp.h"
#include "simd/shrink.h"

void image_scratch_free(struct image_scratch *scratch)
{
	if (!scratch)
		return;
	decoding_free(scratch->decoding);
	decoding_free(scratch->mask_decoding);
	bytes_free(&scratch->shared);
	bytes_free(&scratch->mask);
	bytes_free(&scratch->line);
	objects_free(&scratch->objects);
	resampler_free(scratch->resampler);
	for (int i = 0; i < 4; i++)
		bytes_free(&scratch->spare[i / 2][i % 2]);
	vec_free(&scratch->pad_map.columns);
	vec_free(&scratch->pad_map.rows);
	free(scratch);
}

byte_vec *lazy_spare(const struct lazy_image *image)
{
	const byte_vec *pair = image->scratch->spare[0];
	bool is_in_use = picture_lies_in(&image->picture, &pair[0]) ||
			 picture_lies_in(&image->picture, &pair[1]);

	return image->scratch->spare[is_in_use];
}

static struct span plain_span(uint32_t start, uint32_t count)
{
	return (struct span){ start, count, count, 0, count };
}

static void start_afresh(struct lazy_image *image, uint32_t width, uint32_t height)
{
	image->x = plain_span(0, width);
	image->y = plain_span(0, height);
	image->interpolation = INTERPOLATION_BILINEAR;
	image->flips = false;
}

int lazy_open(struct lazy_image *image, struct decode_settings settings,
	      struct image_scratch **scratch, const struct image_input *input)
{
	struct image_facts facts = { input->raw_size, 1, 1 };

	if (!*scratch)
		*scratch = calloc(1, sizeof(**scratch));
	if (!*scratch)
		return fail_no_memory();
	if (!input->raw_size.width) {
		int err = decode_begin_as(&(*scratch)->decoding, input->codec, input->data,
					  input->size, &facts);

		if (err < 0)
			return err;
		decode_set_grey_bits((*scratch)->decoding, settings.grey_bits);
	}
	if (settings.ignores_orientation)
		facts.orientation = 1;
	facts.size = turned_size(facts.size, facts.orientation);
	*image = (struct lazy_image){
		.scratch = *scratch, .input = input, .facts = facts, .map = { .xx = 1, .yy = 1 }
	};
	image->channels = input_channels(input);
	image->has_upright_targets = settings.has_upright_targets;
	start_afresh(image, facts.size.width, facts.size.height);
	return 0;
}

/* Targets are taken to be on the stored pixels, unless their size shows otherwise. */
static uint32_t orientation_of_targets(const struct lazy_image *image, struct size size)
{
	struct size upright = image->facts.size;
	bool seems_upright = same_size(size, upright) &&
			     !same_size(size, turned_size(upright, image->facts.orientation));

	return image->has_upright_targets || seems_upright ? 1 : image->facts.orientation;
}

static int fail_misfit(const char *what, struct size size, const struct lazy_image *image)
{
	return fail(EBADMSG, "%s %ux%u, but the image is %ux%u", what, size.width, size.height,
		    image->facts.size.width, image->facts.size.height);
}

int lazy_begin(struct lazy_image *image, enum lazy_role role)
{
	const struct objects *given = image->input->objects;
	uint32_t orientation;
	struct size size;

	image->role = role;
	if (!given)
		return 0;
	orientation = given->is_upright ? 1 : orientation_of_targets(image, given->declared);
	size = turned_size(image->facts.size, orientation);
	if (given->declared.width && !same_size(given->declared, size))
		return fail_misfit("its annotations are for", given->declared, image);
	if (objects_copy(&image->scratch->objects, given, size) < 0)
		return -ENOMEM;
	objects_move(&image->scratch->objects, orientation_map(orientation, image->facts.size),
		     image->facts.size);
	return 0;
}

int lazy_take_mask(struct lazy_image *image, struct picture mask, uint32_t orientation)
{
	struct size size = { mask.width, mask.height };

	orientation = orientation > 1 ? orientation : orientation_of_targets(image, size);
	if (!same_size(turned_size(size, orientation), image->facts.size))
		return fail_misfit("the mask is", size, image);
	image->picture = mask;
	image->has_read = true;
	image->shared = NULL;
	return orient(&image->picture, orientation, lazy_spare(image));
}

/* `step` leads back from a result of `size`. */
static void note_step(struct lazy_image *image, struct affine step, struct size size)
{
	affine_append(&image->map, step);
	if (image->input->objects)
		objects_move(&image->scratch->objects, step, size);
}

static int check_result(struct size size)
{
	if ((uint64_t)size.width * size.height <= MAX_PIXELS)
		return 0;
	return fail(EBADMSG, "an op would make it larger than the limit of %d pixels", MAX_PIXELS);
}

static bool resizes(const struct lazy_image *image)
{
	return image->x.extent != image->x.size || image->y.extent != image->y.size;
}

static void crop_span(struct span *span, uint32_t start, uint32_t count)
{
	if (span->extent == span->size) {
		*span = plain_span(span->start + start, count);
	} else {
		span->first += start;
		span->count = count;
	}
}

static void crop_spans(struct lazy_image *image, struct rect rect)
{
	uint32_t left = image->flips ? image->x.count - rect.left - rect.width : rect.left;

	crop_span(&image->x, left, rect.width);
	crop_span(&image->y, rect.top, rect.height);
}

void lazy_crop(struct lazy_image *image, struct rect rect)
{
	note_step(image, (struct affine){ 1, 0, rect.left, 0, 1, rect.top },
		  (struct size){ rect.width, rect.height });
	crop_spans(image, rect);
}

static int pad(struct lazy_image *image, const struct padded_crop *crop)
{
	struct pad_map *map = &image->scratch->pad_map;
	const uint8_t *fill = image->role == ROLE_MASK ? image->mask_fill : crop->fill;
	struct size size = { crop->x.count, crop->y.count };
	struct picture padded;
	struct rect needed;
	int err = check_result(size) ?: pad_plan(map, crop, lazy_size(image), &needed);

	if (err < 0)
		return err;
	crop_spans(image, needed);
	err = lazy_evaluate(image, !fill_is_grey(fill));
	start_afresh(image, size.width, size.height);
	if (err < 0 || image->role == ROLE_PLAN ||
	    (err = picture_make(&padded, lazy_spare(image), size, image->picture.pixel_size)) < 0)
		return err;
	pad_copy(map, fill, &image->picture, &padded);
	image->picture = padded;
	return 0;
}

int lazy_crop_padded(struct lazy_image *image, const struct padded_crop *crop)
{
	int64_t left = cut_start(&crop->x), top = cut_start(&crop->y);
	uint32_t width = crop->x.count, height = crop->y.count;

	note_step(image, (struct affine){ 1, 0, (double)left, 0, 1, (double)top },
		  (struct size){ width, height });
	if (left < 0 || top < 0 || left + width > image->x.count || top + height > image->y.count)
		return pad(image, crop);
	crop_spans(image, (struct rect){ (uint32_t)left, (uint32_t)top, width, height });
	return 0;
}

int lazy_resize(struct lazy_image *image, struct size size, enum interpolation interpolation)
{
	if (same_size(size, lazy_size(image)))
		return 0;
	if (check_result(size) < 0)
		return -EBADMSG;
	if (image->role == ROLE_MASK)
		interpolation = INTERPOLATION_NEAREST;
	/* Nearest breaks ties to one side, so a flip cannot be put off until after it. */
	if (resizes(image) || (image->flips && interpolation == INTERPOLATION_NEAREST)) {
		int err = lazy_evaluate(image, false);

		if (err < 0)
			return err;
	}
	note_step(image,
		  (struct affine){ .xx = (double)image->x.count / size.width,
				   .yy = (double)image->y.count / size.height },
		  size);
	image->x.size = image->x.count = size.width;
	image->y.size = image->y.count = size.height;
	image->interpolation = interpolation;
	return 0;
}

void lazy_flip(struct lazy_image *image)
{
	image->flips = !image->flips;
	note_step(image, (struct affine){ -1, 0, image->x.count, 0, 1, 0 }, lazy_size(image));
}

int lazy_warp(struct lazy_image *image, struct affine step, struct size size,
	      enum interpolation interpolation, const uint8_t fill[3])
{
	double stretch = fabs(step.xx) + fabs(step.xy) + fabs(step.yx) + fabs(step.yy);
	bool is_mask = image->role == ROLE_MASK;
	int err = check_result(size);

	if (err == 0 && stretch * MAX(size.width, size.height) >= 0x1p29)
		err = fail(EBADMSG, "it is too long to be turned or sheared so");
	if (err < 0 || (err = lazy_evaluate(image, !is_mask && !fill_is_grey(fill))) < 0)
		return err;
	note_step(image, step, size);
	start_afresh(image, size.width, size.height);
	if (image->role == ROLE_PLAN)
		return 0;
	return warp(&image->picture, &step, size, is_mask ? INTERPOLATION_NEAREST : interpolation,
		    is_mask ? image->mask_fill : fill, lazy_spare(image));
}

/* How many times smaller the resize makes the image, along the axis that it reduces least. */
static double resize_ratio(const struct lazy_image *image)
{
	return MIN((double)image->x.extent / image->x.size,
		   (double)image->y.extent / image->y.size);
}

/* Shrinking averages pixels, which nearest must not. */
static uint32_t choose_shrink(const struct lazy_image *image)
{
	uint32_t shrink = 1;

	if (image->has_read || image->interpolation == INTERPOLATION_NEAREST)
		return 1;
	while (shrink < image->facts.most_shrink &&
	       resize_ratio(image) >= 2 * shrink * MIN_RATIO_AFTER_SHRINK)
		shrink *= 2;
	return shrink;
}

/*
 * Finds the pixels that a span reads of a source of `length` once that is shrunk, and returns the
 * axis for a picture of just those. Shrunk pixels that straddle the crop's edge are left out. The
 * last one stored may stand for fewer than the others, and comes first if the source is reversed.
 */
static struct axis plan_axis(const struct span *span, enum interpolation interpolation,
			     uint32_t length, uint32_t shrink, bool is_reversed, uint32_t *first,
			     uint32_t *count)
{
	uint32_t lead = is_reversed ? (uint32_t)align_up(length, shrink) - length : 0;
	uint32_t start = lead + span->start, end = start + span->extent;
	uint32_t inner_start = span->start == 0 ? 0 : (uint32_t)divide_up(start, shrink);
	uint32_t inner_end = end == lead + length ? (uint32_t)divide_up(end, shrink) : end / shrink;
	struct axis axis = { (double)start / shrink - inner_start, (double)span->extent / shrink,
			     span->size, span->first, span->count };
	uint32_t low, high;

	if (axis.extent == axis.size && start % shrink == 0) {
		*first = inner_start + span->first;
		*count = span->count;
		return (struct axis){ 0, span->count, span->count, 0, span->count };
	}
	axis_reach(&axis, interpolation, inner_end - inner_start, &low, &high);
	if (interpolation == INTERPOLATION_NEAREST)
		low = 0; /* another start would round differently, and so break ties differently */
	axis.start -= low;
	*first = inner_start + low;
	*count = high - low;
	return axis;
}

static int decode_upright(struct lazy_image *image, uint32_t shrink, struct rect part,
			  byte_vec *spare)
{
	uint32_t orientation = image->facts.orientation;
	struct size size = image->facts.size;

	if (reverses_x(orientation))
		part.left = (uint32_t)divide_up(size.width, shrink) - part.left - part.width;
	if (reverses_y(orientation))
		part.top = (uint32_t)divide_up(size.height, shrink) - part.top - part.height;
	if (swaps_axes(orientation))
		part = (struct rect){ part.top, part.left, part.height, part.width };
	int err = decode_part(image->scratch->decoding, shrink, part, &image->picture);

	if (err < 0 || orientation == 1)
		return err;
	return orient(&image->picture, orientation, spare);
}

/* Makes the picture just the pixels that are read, and says what remains to be done to it. */
static int fetch_at(struct lazy_image *image, uint32_t shrink, bool may_defer,
		    struct resampling *resampling)
{
	uint32_t orientation = image->facts.orientation;
	const struct shared_source *shared = image->shared;
	struct rect part;

	resampling->interpolation = image->interpolation;
	resampling->flips = image->flips;
	resampling->x = plan_axis(&image->x, image->interpolation, image->facts.size.width, shrink,
				  reverses_x(orientation), &part.left, &part.width);
	resampling->y = plan_axis(&image->y, image->interpolation, image->facts.size.height, shrink,
				  reverses_y(orientation), &part.top, &part.height);
	if (image->has_read) {
		image->picture = picture_part(&image->picture, part);
		return 0;
	}
	if (shared) {
		part.left -= shared->left;
		part.top -= shared->top;
		image->picture = picture_part(&shared->picture, part);
		return 0;
	}
	if (image->input->raw_size.width)
		return raw_part(image->input, part, lazy_spare(image), &image->picture);
	image->scratch->decoding->may_defer = may_defer;
	image->scratch->decoding->hints = image->input->hints;
	return decode_upright(image, shrink, part, lazy_spare(image));
}

static int begin_again(struct lazy_image *image)
{
	image->picture = (struct picture){ 0 };
	return decode_begin(&image->scratch->decoding, image->input->data, image->input->size,
			    &(struct image_facts){ 0 });
}

static bool is_faithful(const struct lazy_image *image, uint32_t shrink, double ratio,
			enum interpolation interpolation)
{
	return shrink == 1 ||
	       shrunk_is_faithful(&image->picture, decode_aliasing(image->scratch->decoding),
				  ratio / shrink, interpolation);
}

/* Only decoding tells whether shrinking was safe. The few where it wasn't are read again. */
static int fetch(struct lazy_image *image, struct resampling *resampling, bool is_resampled)
{
	bool is_shared = image->shared && !image->has_read;
	uint32_t shrink = is_shared ? image->shared->shrink : choose_shrink(image);
	bool may_defer = is_resampled && image->facts.orientation == 1;
	int err = fetch_at(image, shrink, may_defer, resampling);

	if (err == 0 && !is_shared &&
	    !is_faithful(image, shrink, resize_ratio(image), image->interpolation))
		err = begin_again(image) ?: fetch_at(image, 1, may_defer, resampling);
	image->has_read = true;
	return err;
}

/* In a plan, this stands for the fetch. */
static void note_reading(struct lazy_image *image)
{
	struct shared_source *it = image->has_read ? NULL : image->shared;
	const struct span *x = &image->x, *y = &image->y;

	if (it && !it->shrink)
		*it = (struct shared_source){ UINT32_MAX, UINT32_MAX, 0, 0, UINT32_MAX, INFINITY };
	if (it)
		*it = (struct shared_source){
			MIN(it->left, x->start),
			MIN(it->top, y->start),
			MAX(it->right, x->start + x->extent),
			MAX(it->bottom, y->start + y->extent),
			MIN(it->shrink, choose_shrink(image)),
			MIN(it->ratio, resize_ratio(image)),
			MAX(it->interpolation, image->interpolation),
		};
	image->has_read = true;
}

static struct rect shrunk_part(const struct lazy_image *source, uint32_t shrink)
{
	const struct shared_source *it = source->shared;
	struct size size = source->facts.size;
	uint32_t x = reverses_x(source->facts.orientation) ? -size.width % shrink : 0;
	uint32_t y = reverses_y(source->facts.orientation) ? -size.height % shrink : 0;
	struct rect part = { (x + it->left) / shrink, (y + it->top) / shrink };

	part.width = (uint32_t)divide_up(x + it->right, shrink) - part.left;
	part.height = (uint32_t)divide_up(y + it->bottom, shrink) - part.top;
	return part;
}

static int decode_shared(struct lazy_image *image, uint32_t shrink)
{
	image->shared->shrink = shrink;
	image->scratch->decoding->hints = image->input->hints;
	return decode_upright(image, shrink, shrunk_part(image, shrink), &image->scratch->shared);
}

int lazy_share(struct lazy_image *source)
{
	struct shared_source *it = source->shared;
	struct lazy_image image = *source;
	int err = decode_shared(&image, it->shrink);
	struct rect part;

	if (err == 0 && !is_faithful(&image, it->shrink, it->ratio, it->interpolation))
		err = begin_again(&image) ?: decode_shared(&image, 1);
	part = shrunk_part(source, it->shrink);
	it->left = part.left;
	it->top = part.top;
	it->picture = image.picture;
	return err;
}

static int resample_to_spare(struct lazy_image *image, const struct resampling *resampling)
{
	struct picture from = image->picture;
	int err = picture_make(&image->picture, lazy_spare(image), lazy_size(image),
			       from.pixel_size);
	struct tensor tensor = { image->picture.data, RF_UINT8, from.pixel_size, .hwc = true };

	return err < 0 ? err : resample(&image->scratch->resampler, &from, resampling, &tensor);
}

int lazy_evaluate(struct lazy_image *image, bool needs_color)
{
	struct resampling resampling;
	/* Others' pixels mustn't be changed, so those are copied. */
	bool is_resampled = resizes(image) || image->flips || (image->shared && !image->has_read);
	int err;

	if (image->role == ROLE_PLAN) {
		note_reading(image);
		start_afresh(image, image->x.count, image->y.count);
		return 0;
	}
	err = fetch(image, &resampling, is_resampled);
	if (err == 0 && is_resampled)
		err = resample_to_spare(image, &resampling);
	if (err == 0 && needs_color && image->picture.pixel_size == 1)
		err = make_colored(&image->picture, lazy_spare(image));
	start_afresh(image, image->x.count, image->y.count);
	return err;
}

int lazy_write(struct lazy_image *image, const struct tensor *tensor)
{
	struct resampling resampling;
	int err = fetch(image, &resampling, true);

	if (err < 0)
		return err;
	return resample(&image->scratch->resampler, &image->picture, &resampling, tensor);
}
