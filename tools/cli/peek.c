/* A contact sheet of one batch, as the trainer would get it. */
#include <math.h>
#include <png.h>

#include "base/cleanup.h"
#include "base/convert.h"
#include "cli/command.h"
#include "cli/output.h"
#include "format/field.h"
#include "op/chain.h"

#define DEFAULT_IMAGES 24
#define GAP 4
#define CAPTION_HEIGHT 14
#define BACKGROUND 32
#define SMALLEST_TILE 96
#define MAX_SHEET_PIXELS (1 << 26)

struct sheet {
	const struct rf_field *images;
	struct image_output form;
	struct size image; /* before `zoom` */
	uint32_t channels, zoom;
	struct size cell, size;
	uint32_t columns;
	uint8_t *pixels;
};

static uint8_t *pixel_at(const struct sheet *sheet, size_t cell, uint32_t x, uint32_t y)
{
	x += GAP + (uint32_t)(cell % sheet->columns) * sheet->cell.width;
	y += GAP + (uint32_t)(cell / sheet->columns) * sheet->cell.height;
	return sheet->pixels + 3 * ((size_t)y * sheet->size.width + x);
}

static uint8_t level_of(const struct sheet *sheet, size_t row, uint32_t x, uint32_t y,
			uint32_t channel)
{
	size_t area = (size_t)sheet->image.width * sheet->image.height;
	size_t pixel = (size_t)y * sheet->image.width + x;
	size_t at = sheet->form.hwc ? pixel * sheet->channels + channel : channel * area + pixel;
	const uint8_t *element = (const uint8_t *)rf_field_sample(sheet->images, row, NULL) +
				 at * rf_dtype_size(sheet->images->dtype);
	double value = 0;

	if (sheet->images->dtype == RF_UINT8)
		return *element;
	convert_numbers(&value, RF_FLOAT64, element, sheet->images->dtype, 1, false);
	value = 255 * (value * sheet->form.std[channel] + sheet->form.mean[channel]);
	return (uint8_t)lround(fmin(fmax(value, 0), 255));
}

static void draw_image(const struct sheet *sheet, size_t row)
{
	for (uint32_t y = 0; y < sheet->image.height * sheet->zoom; y++)
		for (uint32_t x = 0; x < sheet->image.width * sheet->zoom; x++)
			for (uint32_t channel = 0; channel < 3; channel++)
				pixel_at(sheet, row, x, y)[channel] =
					level_of(sheet, row, x / sheet->zoom, y / sheet->zoom,
						 channel % sheet->channels);
}

/* Each glyph is five rows of three dots, an octal digit to a row, drawn at twice the size. */
static void draw_caption(const struct sheet *sheet, size_t row, const char *text)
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
					memset(pixel_at(sheet, row, left + x, top + y), 230, 3);
	}
}

/* The sample's index, and its label if that is one number. */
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

/* Other fields may look like images, but the ops' own is the one with a crop after it. */
static const struct rf_field *find_images(const struct rf_batch *batch)
{
	for (size_t i = rf_batch_field_count(batch); i--;) {
		const char *crop = rf_batch_field_at(batch, i)->name;
		const struct rf_field *images;
		char name[FIELD_NAME_MAX];

		if (!text_ends_with(crop, CROP_SUFFIX) && !text_ends_with(crop, AFFINE_SUFFIX))
			continue;
		snprintf(name, sizeof(name), "%.*s", (int)(strrchr(crop, '.') - crop), crop);
		images = rf_batch_field(batch, name);
		if (images && images->ndim == 3)
			return images;
	}
	return NULL;
}

static int plan_sheet(struct sheet *sheet, const struct rf_batch *batch)
{
	size_t count = rf_batch_size(batch);
	bool hwc = sheet->form.hwc;

	sheet->images = find_images(batch);
	if (!sheet->images)
		return fail(EINVAL, "the batch has no images");
	sheet->image = (struct size){ (uint32_t)sheet->images->shape[!hwc + 1],
				      (uint32_t)sheet->images->shape[!hwc] };
	sheet->channels = (uint32_t)sheet->images->shape[hwc ? 2 : 0];
	sheet->zoom = (uint32_t)divide_up(SMALLEST_TILE,
					  MAX(sheet->image.width, sheet->image.height));
	sheet->cell = (struct size){ sheet->image.width * sheet->zoom + GAP,
				     sheet->image.height * sheet->zoom + GAP + CAPTION_HEIGHT };
	sheet->columns = (uint32_t)MIN(ceil(sqrt(1.5 * (double)count)), (double)count);
	if ((double)sheet->cell.width * sheet->cell.height * (double)count > MAX_SHEET_PIXELS)
		return fail(EINVAL, "the sheet would have over %d pixels; lower --batch-size",
			    MAX_SHEET_PIXELS);
	sheet->size = (struct size){ GAP + sheet->columns * sheet->cell.width,
				     GAP + (uint32_t)divide_up(count, sheet->columns) *
						     sheet->cell.height };
	return 0;
}

static int write_sheet(struct sheet *sheet, const struct rf_batch *batch, struct output *output)
{
	png_image png = { .version = PNG_IMAGE_VERSION,
			  .width = sheet->size.width,
			  .height = sheet->size.height,
			  .format = PNG_FORMAT_RGB };
	scoped_free uint8_t *pixels = malloc(3 * (size_t)png.width * png.height);

	if (!pixels)
		return fail_no_memory();
	sheet->pixels = memset(pixels, BACKGROUND, 3 * (size_t)png.width * png.height);
	for (size_t row = 0; row < rf_batch_size(batch); row++) {
		draw_image(sheet, row);
		draw_caption(sheet, row, caption_of(batch, row).text);
	}
	if (!png_image_write_to_stdio(&png, output->stream, 0, pixels, 0, NULL))
		return fail(EIO, "cannot write %s: %s", output->path, png.message);
	return output_publish(output);
}

/* The layout and the normalising are the ops' own, whatever images they are given. */
static int find_form(const char *ops, struct image_output *form)
{
	scoped_free struct op_chain *chain = NULL;

	return chain_parse(ops, &chain) ?: chain_output(chain, &(struct image_input){ 0 }, form);
}

static int run_peek(const struct invocation *invocation)
{
	scoped(output_close) struct output output = { 0 };
	struct rf_options options = invocation->options;
	struct rf_loader *loader = NULL;
	struct rf_batch *batch = NULL;
	struct sheet sheet = { 0 };
	scoped(strings_free) string_vec ops = { 0 };
	int status = EXIT_SUCCESS;

	if (!output_path || options.submit)
		return report_misuse("usage: ringfeed peek SOURCE... [options] -o SHEET.png");
	options.batch_size = options.batch_size > 1 ? options.batch_size : DEFAULT_IMAGES;
	options.image = options.image ? options.image : "resize(160), center_crop(160)";
	options.prefetch = 1;
	if (find_form(options.image, &sheet.form) < 0 ||
	    strings_add(&ops, sheet.form.keeps_crop ? "%s" : "keep_affine, %s", options.image) < 0)
		return report_failure();
	options.image = ops.at[0];
	if (output_open(&output, output_path, output_replaces) < 0 ||
	    rf_open_sources(invocation->operands.at, invocation->operands.count, &options,
			    &loader) < 0 ||
	    rf_next(loader, &batch) < 0 || plan_sheet(&sheet, batch) < 0 ||
	    write_sheet(&sheet, batch, &output) < 0)
		status = report_failure();
	else
		print_line("wrote %zu images of %u by %u to %s", rf_batch_size(batch),
			   sheet.image.width, sheet.image.height, output_path);
	rf_batch_release(batch);
	rf_close(loader);
	return status;
}

const struct command command_peek = {
	.name = "peek",
	.operands = "SOURCE...",
	.summary = "Draw one batch of images, as augmented, on a contact sheet",
	.flags = (const struct flag[]){ OUTPUT_FLAGS("the PNG file to write"), { 0 } },
	.takes_options = true,
	.run = run_peek,
};
