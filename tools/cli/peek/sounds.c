#include <math.h>

#include "cli/peek/sheet.h"

#define WIDEST 640
#define LOWEST 128

struct size spectrogram_size(const struct rf_field *sounds)
{
	size_t frames = sounds->shape[1], bands = sounds->shape[0];

	return (struct size){ (uint32_t)divide_up(frames, divide_up(frames, WIDEST)),
			      (uint32_t)(bands * divide_up(LOWEST, bands)) };
}

/* From black through red and yellow to white. */
static void paint(uint8_t *pixel, double share)
{
	for (int i = 0; i < 3; i++)
		pixel[i] = (uint8_t)lround(255 * fmin(fmax(3 * share - i, 0), 1));
}

void draw_spectrogram(const struct sheet *sheet, size_t cell, const struct shown *shown, size_t row)
{
	const float *values = rf_field_sample(shown->images, row, NULL);
	size_t bands = shown->images->shape[0], frames = shown->images->shape[1];
	size_t used =
		(size_t)((const int64_t *)rf_batch_field(sheet->batch, "audio.length")->data)[row];
	size_t step = divide_up(frames, WIDEST), height = (size_t)shown->size.height * sheet->zoom;
	float low = INFINITY, high = -INFINITY;

	for (size_t i = 0; i < bands * used; i++) {
		low = fminf(low, values[i / used * frames + i % used]);
		high = fmaxf(high, values[i / used * frames + i % used]);
	}
	for (uint32_t y = 0; y < height; y++) {
		const float *band = values + (bands - 1 - y * bands / height) * frames;

		for (uint32_t x = 0; x / sheet->zoom * step < used; x++)
			paint(pixel_at(sheet, cell, x, y),
			      high > low ? (band[x / sheet->zoom * step] - low) / (high - low) : 0);
	}
}
