#include "op/canvas.h"

#include "op/orientation.h"
#include "op/raw.h"
#include "simd/shrink.h"

void studio_free(struct studio *studio)
{
	if (!studio)
		return;
	decoding_free(studio->decoding);
	resampler_free(studio->resampler);
	for (int i = 0; i < 4; i++)
		bytes_free(&studio->spare[i / 2][i % 2]);
	vec_free(&studio->pad_map.columns);
	vec_free(&studio->pad_map.rows);
	free(studio);
}

byte_vec *canvas_spare(const struct canvas *canvas)
{
	const byte_vec *pair = canvas->studio->spare[0];
	bool is_in_use = picture_lies_in(&canvas->picture, &pair[0]) ||
			 picture_lies_in(&canvas->picture, &pair[1]);

	return canvas->studio->spare[is_in_use];
}

/* These three say how the upright image lies in one stored with this EXIF orientation. */
static bool swaps_axes(uint32_t orientation)
{
	return orientation >= 5;
}

static bool reverses_x(uint32_t orientation)
{
	return orientation == 2 || orientation == 3 || orientation == 6 || orientation == 7;
}

static bool reverses_y(uint32_t orientation)
{
	return orientation == 3 || orientation == 4 || orientation == 7 || orientation == 8;
}

static struct span plain_span(uint32_t start, uint32_t count)
{
	return (struct span){ start, count, count, 0, count };
}

static void start_afresh(struct canvas *canvas, uint32_t width, uint32_t height)
{
	canvas->x = plain_span(0, width);
	canvas->y = plain_span(0, height);
	canvas->interpolation = INTERPOLATION_BILINEAR;
	canvas->flips = false;
}

int canvas_open(struct canvas *canvas, const struct pipeline *pipeline, struct studio **studio,
		const struct image_input *input)
{
	struct image_facts facts = { input->raw_size, 1, 1 };

	if (!*studio)
		*studio = calloc(1, sizeof(**studio));
	if (!*studio)
		return fail_no_memory();
	if (!input->raw_size.width) {
		int err = decode_begin(&(*studio)->decoding, input->data, input->size, &facts);

		if (err < 0)
			return err;
		decode_set_grey_bits((*studio)->decoding, pipeline->grey_bits);
	}
	if (pipeline->ignores_orientation)
		facts.orientation = 1;
	if (pipeline->is_exact)
		facts.most_shrink = 1;
	if (swaps_axes(facts.orientation))
		facts.size = (struct size){ facts.size.height, facts.size.width };
	*canvas = (struct canvas){
		.studio = *studio, .input = input, .facts = facts, .map = { .xx = 1, .yy = 1 }
	};
	start_afresh(canvas, facts.size.width, facts.size.height);
	return 0;
}

static bool resizes(const struct canvas *canvas)
{
	return canvas->x.extent != canvas->x.size || canvas->y.extent != canvas->y.size;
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

static void crop_spans(struct canvas *canvas, struct rect rect)
{
	uint32_t left = canvas->flips ? canvas->x.count - rect.left - rect.width : rect.left;

	crop_span(&canvas->x, left, rect.width);
	crop_span(&canvas->y, rect.top, rect.height);
}

void canvas_crop(struct canvas *canvas, struct rect rect)
{
	affine_append(&canvas->map, (struct affine){ 1, 0, rect.left, 0, 1, rect.top });
	crop_spans(canvas, rect);
}

static int pad(struct canvas *canvas, const struct padded_crop *crop)
{
	struct pad_map *map = &canvas->studio->pad_map;
	struct picture padded;
	struct rect needed;
	int err = pad_plan(map, crop, canvas_size(canvas), &needed);

	if (err < 0)
		return err;
	crop_spans(canvas, needed);
	err = canvas_settle(canvas, !fill_is_grey(crop->fill));
	if (err < 0)
		return err;
	err = picture_make(&padded, canvas_spare(canvas),
			   (struct size){ crop->x.count, crop->y.count },
			   canvas->picture.pixel_size);
	if (err < 0)
		return err;
	pad_copy(map, crop->fill, &canvas->picture, &padded);
	canvas->picture = padded;
	start_afresh(canvas, padded.width, padded.height);
	return 0;
}

int canvas_crop_padded(struct canvas *canvas, const struct padded_crop *crop)
{
	int64_t left = cut_start(&crop->x), top = cut_start(&crop->y);
	uint32_t width = crop->x.count, height = crop->y.count;

	affine_append(&canvas->map, (struct affine){ 1, 0, (double)left, 0, 1, (double)top });
	if (left < 0 || top < 0 || left + width > canvas->x.count || top + height > canvas->y.count)
		return pad(canvas, crop);
	crop_spans(canvas, (struct rect){ (uint32_t)left, (uint32_t)top, width, height });
	return 0;
}

int canvas_resize(struct canvas *canvas, struct size size, enum interpolation interpolation)
{
	if (size.width == canvas->x.count && size.height == canvas->y.count)
		return 0;
	/* Nearest breaks ties to one side, so a flip cannot be put off until after it. */
	if (resizes(canvas) || (canvas->flips && interpolation == INTERPOLATION_NEAREST)) {
		int err = canvas_settle(canvas, false);

		if (err < 0)
			return err;
	}
	affine_append(&canvas->map, (struct affine){ .xx = (double)canvas->x.count / size.width,
						     .yy = (double)canvas->y.count / size.height });
	canvas->x.size = canvas->x.count = size.width;
	canvas->y.size = canvas->y.count = size.height;
	canvas->interpolation = interpolation;
	return 0;
}

void canvas_flip(struct canvas *canvas)
{
	canvas->flips = !canvas->flips;
	affine_append(&canvas->map, (struct affine){ -1, 0, canvas->x.count, 0, 1, 0 });
}

/* How many times smaller the resize makes the image, along the axis that it reduces least. */
static double resize_ratio(const struct canvas *canvas)
{
	return MIN((double)canvas->x.extent / canvas->x.size,
		   (double)canvas->y.extent / canvas->y.size);
}

/* Shrinking averages pixels, which nearest must not. */
static uint32_t choose_shrink(const struct canvas *canvas)
{
	uint32_t shrink = 1;

	if (canvas->picture.data || canvas->interpolation == INTERPOLATION_NEAREST)
		return 1;
	while (shrink < canvas->facts.most_shrink &&
	       resize_ratio(canvas) >= 2 * shrink * MIN_RATIO_AFTER_SHRINK)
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

static int decode_upright(struct canvas *canvas, uint32_t shrink, struct rect part)
{
	uint32_t orientation = canvas->facts.orientation;
	struct size size = canvas->facts.size;

	if (reverses_x(orientation))
		part.left = (uint32_t)divide_up(size.width, shrink) - part.left - part.width;
	if (reverses_y(orientation))
		part.top = (uint32_t)divide_up(size.height, shrink) - part.top - part.height;
	if (swaps_axes(orientation))
		part = (struct rect){ part.top, part.left, part.height, part.width };
	int err = decode_part(canvas->studio->decoding, shrink, part, &canvas->picture);

	if (err < 0 || orientation == 1)
		return err;
	return orient(&canvas->picture, orientation, canvas_spare(canvas));
}

/* Makes the picture just the pixels that are read, and says what remains to be done to it. */
static int fetch_at(struct canvas *canvas, uint32_t shrink, struct resampling *resampling)
{
	uint32_t orientation = canvas->facts.orientation;
	struct rect part;

	resampling->interpolation = canvas->interpolation;
	resampling->flips = canvas->flips;
	resampling->x = plan_axis(&canvas->x, canvas->interpolation, canvas->facts.size.width,
				  shrink, reverses_x(orientation), &part.left, &part.width);
	resampling->y = plan_axis(&canvas->y, canvas->interpolation, canvas->facts.size.height,
				  shrink, reverses_y(orientation), &part.top, &part.height);
	if (canvas->picture.data) {
		canvas->picture = picture_part(&canvas->picture, part);
		return 0;
	}
	if (canvas->input->raw_size.width)
		return raw_part(canvas->input, part, canvas_spare(canvas), &canvas->picture);
	return decode_upright(canvas, shrink, part);
}

/* Only decoding tells whether shrinking was safe. The few where it wasn't are read again. */
static int fetch(struct canvas *canvas, struct resampling *resampling)
{
	uint32_t shrink = choose_shrink(canvas);
	int err = fetch_at(canvas, shrink, resampling);

	if (err < 0 || shrink == 1 ||
	    shrunk_is_faithful(&canvas->picture, decode_aliasing(canvas->studio->decoding),
			       resize_ratio(canvas) / shrink, canvas->interpolation))
		return err;
	canvas->picture = (struct picture){ 0 };
	return decode_begin(&canvas->studio->decoding, canvas->input->data, canvas->input->size,
			    &(struct image_facts){ 0 })
		       ?: fetch_at(canvas, 1, resampling);
}

static int resample_to_spare(struct canvas *canvas, const struct resampling *resampling)
{
	struct picture from = canvas->picture;
	int err = picture_make(&canvas->picture, canvas_spare(canvas), canvas_size(canvas),
			       from.pixel_size);
	struct tensor tensor = { canvas->picture.data, RF_UINT8, from.pixel_size, .hwc = true };

	return err < 0 ? err : resample(&canvas->studio->resampler, &from, resampling, &tensor);
}

int canvas_settle(struct canvas *canvas, bool needs_color)
{
	struct resampling resampling;
	int err = fetch(canvas, &resampling);

	if (err == 0 && (resizes(canvas) || canvas->flips))
		err = resample_to_spare(canvas, &resampling);
	if (err == 0 && needs_color && canvas->picture.pixel_size == 1)
		err = make_colored(&canvas->picture, canvas_spare(canvas));
	start_afresh(canvas, canvas->x.count, canvas->y.count);
	return err;
}

int canvas_write(struct canvas *canvas, const struct tensor *tensor)
{
	struct resampling resampling;
	int err = fetch(canvas, &resampling);

	if (err < 0)
		return err;
	return resample(&canvas->studio->resampler, &canvas->picture, &resampling, tensor);
}
