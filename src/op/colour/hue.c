/* Hue, by way of Pillow's HSV, where all three run from 0 to 255. */
#include "op/colour/colour.h"
#include "simd/pixel.h"

/*
 * The circle has six sectors, and the middle channel gives the place within one. Many colours lie
 * exactly between two hues, which are up to six levels apart, so this rounds where Pillow does.
 */
static INLINED int32_t hue_of(int32_t red, int32_t green, int32_t blue, int32_t high, int32_t low)
{
	int32_t primary = red == high ? 0 : green == high ? 2 : 4;
	int32_t lead = red == high ? green - blue : green == high ? blue - red : red - green;
	int32_t side = lead < 0 ? -1 : 1;
	int32_t spread = MAX(high - low, 1);
	float short_of_secondary = (float)(side * spread - lead) / (float)spread;
	float sectors = (float)(primary + side) - short_of_secondary;
	int32_t wraps = (primary == 0) & (lead < 0);
	float turns = (float)(sectors * (1.0 / 6) + wraps);

	return (int32_t)(turns * 255.0);
}

/* `place` is in 255ths of a sector, from where this channel starts to fade. */
static INLINED int32_t level_at(int32_t place, int32_t value, float fade)
{
	int32_t within = place >= 6 * 255 ? place - 6 * 255 : place;
	int32_t depth = MIN(within, 4 * 255 - within);

	depth = MAX(depth, 0);
	depth = MIN(depth, 255);
	return value - (int32_t)(fade * (float)depth + 0.5F);
}

VECTORISED_WIDELY static void turn_row(uint8_t *row, size_t width, int32_t shift)
{
	for (size_t x = 0; x < width; x++) {
		uint32_t pixel = load_pixel(row, x, 4);
		int32_t red = channel_of(pixel, 0), green = channel_of(pixel, 1);
		int32_t blue = channel_of(pixel, 2);
		int32_t high = MAX(red, green), low = MIN(red, green);
		int32_t place, saturation;
		float fade;

		high = MAX(high, blue);
		low = MIN(low, blue);
		place = 6 * ((hue_of(red, green, blue, high, low) + shift) & 255);
		saturation = (int32_t)((float)(255 * (high - low)) / (float)(high + (high == 0)));
		fade = (float)(high * saturation) * (1.0F / (255 * 255));
		store_pixel(row, x, 4,
			    pixel_of(level_at(place + 5 * 255, high, fade),
				     level_at(place + 3 * 255, high, fade),
				     level_at(place + 255, high, fade)));
	}
}

void adjust_hue(struct picture *picture, double turns)
{
	if (picture->pixel_size == 1)
		return;
	for (size_t y = 0; y < picture->height; y++)
		turn_row(picture_row(picture, y), picture->width, (int32_t)(turns * 255));
}
