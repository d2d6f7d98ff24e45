/* A contact sheet: a cell for each view of each sample, all as large as the largest. */
#pragma once

#include "op/chain.h"

#define GAP 4
#define CAPTION_HEIGHT 14

/* One field of images, of frames, which count as views, or of spectrograms. */
struct shown {
	const struct rf_field *images;
	struct image_output form;
	struct size size;
	bool is_sound;
};

struct sheet {
	const struct rf_batch *batch;
	uint32_t zoom, columns;
	struct size cell, size;
	uint8_t *pixels;
};

static inline uint8_t *pixel_at(const struct sheet *sheet, size_t cell, uint32_t x, uint32_t y)
{
	x += GAP + (uint32_t)(cell % sheet->columns) * sheet->cell.width;
	y += GAP + (uint32_t)(cell / sheet->columns) * sheet->cell.height;
	return sheet->pixels + 3 * ((size_t)y * sheet->size.width + x);
}

/* With any normalising undone. */
void draw_image(const struct sheet *sheet, size_t cell, const struct shown *shown, size_t row,
		size_t view);

/* Low bands are at the bottom, and padding is left blank. */
struct size spectrogram_size(const struct rf_field *sounds);
void draw_spectrogram(const struct sheet *sheet, size_t cell, const struct shown *shown,
		      size_t row);

/* The sample's index, and its label if that is one number. */
void draw_caption(const struct sheet *sheet, size_t cell, size_t row);

/* Tints what the masks that `masks` lists cover, and outlines the boxes and keypoints. */
void draw_targets(const struct sheet *sheet, size_t cell, const struct shown *shown, size_t row,
		  const char *masks, enum box_format format);
