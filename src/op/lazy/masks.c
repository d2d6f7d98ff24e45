#include "op/lazy/masks.h"

#include "base/convert.h"
#include "simd/pixel.h"

static int make_mask(struct image_scratch *scratch, struct size size, uint32_t pixel_size,
		     struct mask *mask)
{
	*mask = (struct mask){ .orientation = 1, .fill = IGNORED_ID };
	return picture_make(&mask->picture, &scratch->mask, size, pixel_size);
}

/* Returns whether every pixel was grey. */
VECTORISED static bool take_grey(uint8_t *restrict to, const uint8_t *from, size_t count)
{
	uint32_t differences = 0;

	for (size_t x = 0; x < count; x++) {
		uint32_t pixel = load_pixel(from, x, 4);

		differences |= (pixel ^ pixel >> 8) & 0xffff;
		to[x] = (uint8_t)pixel;
	}
	return !differences;
}

static int copy_ids(const struct picture *from, const struct picture *to)
{
	for (size_t y = 0; y < from->height; y++) {
		const uint8_t *row = picture_row(from, y);

		for (size_t x = 0; from->pixel_size == 2 && x < from->width; x++)
			store_pixel(picture_row(to, y), x, 4, load_le16(row + 2 * x));
		if (from->pixel_size == 4 && !take_grey(picture_row(to, y), row, from->width))
			return fail(EINVAL, "it has colours, and not ids; save masks as grey, or "
					    "with a palette");
	}
	return 0;
}

int mask_decode(struct image_scratch *scratch, const uint8_t *data, size_t size, struct mask *mask)
{
	struct image_facts facts;
	struct picture whole;
	int err = decode_begin(&scratch->mask_decoding, data, size, &facts);

	if (err < 0)
		return err;
	scratch->mask_decoding->keeps_ids = true;
	err = decode_part(scratch->mask_decoding, 1,
			  (struct rect){ 0, 0, facts.size.width, facts.size.height }, &whole);
	if (err < 0)
		return err;
	*mask = (struct mask){ whole, .fill = IGNORED_ID };
	if (whole.pixel_size > 1)
		err = make_mask(scratch, facts.size, whole.pixel_size == 2 ? 4 : 1, mask)
			      ?: copy_ids(&whole, &mask->picture);
	mask->orientation = facts.orientation;
	return err;
}

int mask_from_array(struct image_scratch *scratch, const void *data, enum rf_dtype dtype,
		    struct size size, struct mask *mask)
{
	size_t count = (size_t)size.width * size.height;
	bool is_narrow = dtype == RF_UINT8 || dtype == RF_BOOL;
	uint32_t all = 0;

	if (make_mask(scratch, size, is_narrow ? 1 : 4, mask) < 0)
		return -ENOMEM;
	if (is_narrow) {
		memcpy(mask->picture.data, data, count);
		return 0;
	}
	if (convert_numbers(mask->picture.data, RF_UINT32, data, dtype, count, true) < 0)
		all = UINT32_MAX;
	for (size_t i = 0; i < count && all <= UINT16_MAX; i++)
		all |= load_pixel(mask->picture.data, i, 4);
	return all > UINT16_MAX ? fail(EINVAL, "its ids must be whole numbers from 0 to 65535") : 0;
}

/* While classes are painted, a pixel has its label and above that its object, or else this mark. */
#define OVERLAPS (1U << 16)
#define PAINTED_SHIFT 17

struct brush {
	const struct picture *picture;
	uint32_t value;
	bool is_class;
};

static void paint(void *context, uint32_t x, uint32_t top, uint32_t bottom)
{
	const struct brush brush = *(struct brush *)context;
	size_t stride = brush.picture->stride, size = brush.picture->pixel_size;
	uint8_t *at = picture_row(brush.picture, top) + x * size;

	for (uint32_t y = top; y < bottom && size == 1; y++, at += stride)
		*at |= (uint8_t)brush.value;
	for (uint32_t y = top; y < bottom && size == 4; y++, at += stride) {
		uint32_t old = load_pixel(at, 0, 4);

		store_pixel(at, 0, 4,
			    brush.is_class && old && old != brush.value ? OVERLAPS
									: old | brush.value);
	}
}

static int make_blank(struct image_scratch *scratch, const struct outlines *outlines,
		      uint32_t pixel_size, struct mask *mask)
{
	if (make_mask(scratch, outlines->size, pixel_size, mask) < 0)
		return -ENOMEM;
	memset(mask->picture.data, 0, mask->picture.stride * mask->picture.height);
	return 0;
}

int mask_of_classes(struct image_scratch *scratch, const struct outlines *outlines,
		    struct mask *mask)
{
	size_t count = (size_t)outlines->size.width * outlines->size.height;
	struct outlines rest = *outlines;
	struct outline outline;
	uint32_t all = 0;
	int err = make_blank(scratch, outlines, 4, mask);

	for (uint32_t number = 1; err == 0 && outlines_take(&rest, &outline); number++) {
		if ((uint64_t)outline.label > UINT16_MAX || number >> (32 - PAINTED_SHIFT))
			return fail(EINVAL, "a mask of classes takes labels up to 65535, and up to "
					    "32767 objects");
		if (!outline.label)
			return fail(EINVAL, "an object's category is 0, which here is the "
					    "background; number them from 1, or use masks");
		all |= (uint32_t)outline.label;
		err = outline_trace(
			&outline, outlines->size, &scratch->line, paint,
			&(struct brush){ &mask->picture,
					 number << PAINTED_SHIFT | (uint32_t)outline.label, true });
	}
	if (err < 0)
		return err;
	mask->picture.pixel_size = all > UINT8_MAX ? 4 : 1;
	mask->picture.stride = row_bytes(&mask->picture);
	for (size_t i = 0; i < count; i++) {
		uint32_t pixel = load_pixel(mask->picture.data, i, 4);

		store_pixel(mask->picture.data, i, mask->picture.pixel_size,
			    pixel == OVERLAPS ? IGNORED_ID : pixel & UINT16_MAX);
	}
	return 0;
}

int mask_of_objects(struct image_scratch *scratch, const struct outlines *outlines,
		    const uint32_t *numbers, size_t count, struct mask *mask)
{
	struct outlines rest = *outlines;
	struct outline outline;
	int err = make_blank(scratch, outlines, count > 8 ? 4 : 1, mask);

	mask->fill = 0;
	for (uint32_t number = 0, bit = 0;
	     err == 0 && bit < count && outlines_take(&rest, &outline); number++)
		if (number == numbers[bit])
			err = outline_trace(&outline, outlines->size, &scratch->line, paint,
					    &(struct brush){ &mask->picture, 1U << bit++ });
	return err;
}

/* Returns the ids' bits together. */
static INLINED uint32_t store_row(void *restrict to, size_t element, const uint8_t *from,
				  size_t size, size_t count)
{
	uint32_t all = 0;

	for (size_t x = 0; x < count; x++) {
		uint32_t id = load_pixel(from, x, size) & UINT16_MAX;

		all |= id;
		if (element == 1)
			((uint8_t *)to)[x] = (uint8_t)id;
		else if (element == 2)
			((uint16_t *)to)[x] = (uint16_t)id;
		else if (element == 4)
			((uint32_t *)to)[x] = id;
		else
			((uint64_t *)to)[x] = id;
	}
	return all;
}

VECTORISED static uint32_t store_ids(void *to, size_t element, const uint8_t *from, size_t size,
				     size_t count)
{
	if (size == 1 && element == 8)
		return store_row(to, 8, from, 1, count);
	if (size == 1 && element == 1)
		return store_row(to, 1, from, 1, count);
	return store_row(to, element, from, size, count);
}

int mask_store_ids(const struct picture *picture, void *to, enum rf_dtype dtype, struct size room)
{
	size_t element = rf_dtype_size(dtype);
	uint8_t ignored[256], *row = to;
	uint32_t all = 0;

	memset(ignored, IGNORED_ID, sizeof(ignored));
	for (size_t y = 0; y < room.height; y++, row += room.width * element) {
		size_t x = y < picture->height ? picture->width : 0;

		if (x)
			all |= store_ids(row, element, picture_row(picture, y), picture->pixel_size,
					 x);
		for (; x < room.width; x += sizeof(ignored))
			store_ids(row + x * element, element, ignored, 1,
				  MIN(room.width - x, sizeof(ignored)));
	}
	if (all > (dtype == RF_UINT8 ? UINT8_MAX : dtype == RF_INT16 ? INT16_MAX : UINT16_MAX))
		return fail(EINVAL, "it has an id that masks_as(%s) cannot hold",
			    rf_dtype_name(dtype));
	return 0;
}

VECTORISED static void store_bit(uint8_t *restrict to, const uint8_t *from, size_t size,
				 size_t count, unsigned bit)
{
	uint8_t mark = (uint8_t)(1U << bit);

	for (size_t x = 0; size == 1 && x < count; x++)
		to[x] = (from[x] & mark) != 0;
	for (size_t x = 0; size == 4 && x < count; x++)
		to[x] = load_pixel(from, x, 4) >> bit & 1;
}

void mask_store_objects(const struct picture *picture, size_t count, uint8_t *to)
{
	for (unsigned bit = 0; bit < count; bit++)
		for (size_t y = 0; y < picture->height; y++, to += picture->width)
			store_bit(to, picture_row(picture, y), picture->pixel_size, picture->width,
				  bit);
}
