#include <math.h>

#include "base/cleanup.h"
#include "base/convert.h"
#include "cli/peek/sheet.h"
#include "format/words.h"

static double number_at(const struct rf_field *field, size_t row, size_t at)
{
	const uint8_t *element = (const uint8_t *)rf_field_sample(field, row, NULL) +
				 at * rf_dtype_size(field->dtype);
	double value = 0;

	convert_numbers(&value, RF_FLOAT64, element, field->dtype, 1, false);
	return value;
}

static uint8_t level_of(const struct shown *shown, size_t row, size_t view, size_t pixel,
			uint32_t channel)
{
	const struct image_output *form = &shown->form;
	size_t area = (size_t)shown->size.width * shown->size.height;
	size_t at = form->hwc ? pixel * form->channels + channel : channel * area + pixel;
	double value = number_at(shown->images, row, view * area * form->channels + at);

	if (shown->images->dtype != RF_UINT8)
		value = 255 * (value * form->std[channel] + form->mean[channel]);
	return (uint8_t)lround(fmin(fmax(value, 0), 255));
}

void draw_image(const struct sheet *sheet, size_t cell, const struct shown *shown, size_t row,
		size_t view)
{
	for (uint32_t y = 0; y < shown->size.height * sheet->zoom; y++)
		for (uint32_t x = 0; x < shown->size.width * sheet->zoom; x++)
			for (uint32_t channel = 0; channel < 3; channel++)
				pixel_at(sheet, cell, x, y)[channel] =
					level_of(shown, row, view,
						 (size_t)(y / sheet->zoom) * shown->size.width +
							 x / sheet->zoom,
						 channel % shown->form.channels);
}

/* Each glyph is five rows of three dots, an octal digit to a row, drawn at twice the size. */
static void draw_text(const struct sheet *sheet, size_t cell, const char *text)
{
	static const char known[] = "0123456789-.:";
	static const uint16_t glyphs[] = { 075557, 026227, 071747, 071717, 055711, 074717, 074757,
					   071111, 075757, 075717, 000700, 000002, 002020 };
	uint32_t top = sheet->cell.height - CAPTION_HEIGHT + 1 - GAP / 2;

	for (uint32_t left = 0; *text && left + 6 <= sheet->cell.width - GAP; text++, left += 8) {
		uint16_t glyph = strchr(known, *text) ? glyphs[strchr(known, *text) - known] : 0;

		for (uint32_t y = 0; y < 10; y++)
			for (uint32_t x = 0; x < 6; x++)
				if (glyph >> (14 - y / 2 * 3 - x / 2) & 1)
					memset(pixel_at(sheet, cell, left + x, top + y), 230, 3);
	}
}

static struct phrase caption_of(const struct rf_batch *batch, size_t row)
{
	static const char *const names[] = { "label", "cls", "image/class/label" };
	int64_t index = ((const int64_t *)rf_batch_field(batch, "__index__")->data)[row];
	double number;

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		const struct rf_field *label = rf_batch_field(batch, names[i]);

		if (label && !label->offsets && !label->ndim && label->dtype <= RF_FLOAT64 &&
		    convert_numbers(&number, RF_FLOAT64, rf_field_sample(label, row, NULL),
				    label->dtype, 1, false) == 0)
			return phrase_of("%ld: %g", index, number);
	}
	return phrase_of("%ld", index);
}

void draw_caption(const struct sheet *sheet, size_t cell, size_t row)
{
	draw_text(sheet, cell, caption_of(sheet->batch, row).text);
}

struct canvas {
	const struct sheet *sheet;
	size_t cell, row;
	struct size size; /* of the image, without the batch's padding */
};

/* Marks the sheet's pixels within a rectangle of the image's, by `share`. */
static void tint(const struct canvas *it, struct box box, size_t number, double share)
{
	static const uint8_t colours[][3] = { { 255, 0, 0 },   { 0, 255, 0 },	{ 0, 96, 255 },
					      { 255, 255, 0 }, { 255, 0, 255 }, { 0, 255, 255 },
					      { 255, 128, 0 } };
	const uint8_t *colour = colours[number % ARRAY_SIZE(colours)];
	double zoom = it->sheet->zoom;

	for (uint32_t y = (uint32_t)MAX(box.top * zoom, 0);
	     y < MIN(box.bottom, it->size.height) * zoom; y++) {
		for (uint32_t x = (uint32_t)MAX(box.left * zoom, 0);
		     x < MIN(box.right, it->size.width) * zoom; x++) {
			uint8_t *pixel = pixel_at(it->sheet, it->cell, x, y);

			for (int i = 0; i < 3; i++)
				pixel[i] = (uint8_t)(pixel[i] + (colour[i] - pixel[i]) * share);
		}
	}
}

/* Objects' masks are planes of the image's size. Ids are one plane, as large as the batch's images.
 */
static void draw_mask(const struct canvas *it, const struct rf_field *mask, size_t planes)
{
	size_t width = mask->offsets ? it->size.width : mask->shape[1];

	for (size_t plane = 0; plane < planes; plane++) {
		for (uint32_t y = 0; y < it->size.height; y++) {
			for (uint32_t x = 0; x < it->size.width; x++) {
				size_t id = (size_t)number_at(
					mask, it->row, (plane * it->size.height + y) * width + x);

				if (id && id != IGNORED_ID)
					tint(it, (struct box){ x, y, x + 1, y + 1 }, plane + id - 1,
					     0.5);
			}
		}
	}
}

static void draw_box(const struct canvas *it, const struct rf_field *boxes, size_t number,
		     enum box_format format)
{
	double numbers[4], line = MAX(it->size.width / 400.0, 1.0 / it->sheet->zoom);
	struct box box;

	for (size_t i = 0; i < 4; i++)
		numbers[i] = number_at(boxes, it->row, 4 * number + i) *
			     (!box_format_is_relative(format) ? 1
			      : i % 2			      ? it->size.height
							      : it->size.width);
	box = box_read(numbers, format);
	tint(it, (struct box){ box.left, box.top, box.right, box.top + line }, number, 1);
	tint(it, (struct box){ box.left, box.bottom - line, box.right, box.bottom }, number, 1);
	tint(it, (struct box){ box.left, box.top, box.left + line, box.bottom }, number, 1);
	tint(it, (struct box){ box.right - line, box.top, box.right, box.bottom }, number, 1);
}

static void draw_points(const struct canvas *it, const struct rf_field *points, size_t count,
			size_t each)
{
	double reach = MAX(it->size.width / 200.0, 1.5 / it->sheet->zoom);

	for (size_t i = 0; i < count; i++) {
		double x = number_at(points, it->row, 3 * i),
		       y = number_at(points, it->row, 3 * i + 1);

		if (number_at(points, it->row, 3 * i + 2) != 0)
			tint(it, (struct box){ x - reach, y - reach, x + reach, y + reach },
			     i / each, 1);
	}
}

static const struct rf_field *field_beside(const struct rf_batch *batch, const char *name,
					   const char *suffix)
{
	char whole[512];

	snprintf(whole, sizeof(whole), "%s%s", name, suffix);
	return rf_batch_field(batch, whole);
}

/* The ops' ragged results are known by their types and shapes. */
static void draw_shaped(const struct canvas *it, const struct rf_field *field,
			enum box_format format)
{
	const struct rf_field *dims = field_beside(it->sheet->batch, field->name, ".dims");
	const int64_t *shape;
	size_t size;

	if (!field->offsets || !dims || dims->dtype != RF_INT64 || dims->ndim != 1 ||
	    dims->shape[0] < 2)
		return;
	shape = rf_field_sample(dims, it->row, NULL);
	rf_field_sample(field, it->row, &size);
	if (field->dtype == RF_UINT8 && shape[1] == it->size.height)
		draw_mask(it, field, size / it->size.height / it->size.width);
	else if (field->dtype == RF_FLOAT32 && shape[dims->shape[0] - 1] == 3)
		draw_points(it, field, size / sizeof(float) / 3,
			    dims->shape[0] == 3 ? (size_t)MAX(shape[1], 1) : 1);
	else if (field->dtype == RF_FLOAT32 && shape[1] == 4)
		for (size_t i = 0; i < size / sizeof(float) / 4; i++)
			draw_box(it, field, i, format);
}

void draw_targets(const struct sheet *sheet, size_t cell, const struct shown *shown, size_t row,
		  const char *masks, enum box_format format)
{
	const struct rf_field *size = field_beside(sheet->batch, shown->images->name, ".size");
	struct canvas canvas = { sheet, cell, row, shown->size };
	scoped(strings_free) string_vec names = { 0 };

	if (shown->form.is_padded)
		canvas.size = (struct size){ (uint32_t)number_at(size, row, 1),
					     (uint32_t)number_at(size, row, 0) };
	strings_split(&names, masks ?: "class_mask");
	vec_each (name, &names) {
		const struct rf_field *mask = rf_batch_field(sheet->batch, *name);

		if (mask && mask->ndim == 2 && mask->shape[0] == shown->size.height &&
		    mask->shape[1] == shown->size.width)
			draw_mask(&canvas, mask, 1);
	}
	for (size_t i = rf_batch_field_count(sheet->batch); i--;)
		draw_shaped(&canvas, rf_batch_field_at(sheet->batch, i), format);
}
