/* Prints a digest of each hot op's pixels, so that builds for other instructions can be compared.
 */
#include <stdio.h>

#include "op/colour/blur.h"
#include "op/colour/colour.h"
#include "op/lazy/warp.h"
#include "simd/pixel.h"

#define TRIALS 200

static byte_vec pixels, spare, line;
static uint64_t state = 1;

static double draw(double low, double high)
{
	state = state * 6364136223846793005U + 1442695040888963407U;
	return low + (high - low) * (double)(state >> 11) * 0x1p-53;
}

static int do_blur(struct picture *picture, int trial)
{
	return blur(picture, draw(0.1, 4), 1 + trial % 11, &spare, &line);
}

/* A third of the maps keep to the rows, and a third to the columns. */
static int do_warp(struct picture *picture, int trial)
{
	double across = trial % 3 != 0, down = trial % 3 != 1;
	struct affine map = { .xx = 1, .yy = 1 };

	map.xy = across * draw(-0.5, 0.5);
	map.x0 = across * draw(-9, 9);
	map.yx = down * draw(-0.5, 0.5);
	map.y0 = down * draw(-9, 9);
	return warp(picture, &map, picture_size(picture),
		    trial % 2 ? INTERPOLATION_BICUBIC : INTERPOLATION_BILINEAR,
		    (uint8_t[]){ 7, 7, 7 }, &spare);
}

static int do_colours(struct picture *picture, int trial)
{
	adjust_hue(picture, draw(-0.5, 0.5));
	adjust_contrast(picture, draw(0.5, 1.5));
	adjust_saturation(picture, draw(0.5, 1.5));
	return adjust_sharpness(picture, draw(0, 2), &spare);
}

static int print_digest(const char *name, int (*op)(struct picture *, int))
{
	uint64_t digest = 0;

	for (int trial = 0; trial < TRIALS; trial++) {
		struct size size = { 1 + (uint32_t)trial, 1 + (uint32_t)trial % 23 };
		struct picture picture;

		if (picture_make(&picture, &pixels, size, trial % 5 ? 4 : 1) < 0)
			return 1;
		for (size_t i = 0; i < picture.stride * picture.height; i++)
			picture.data[i] = (uint8_t)draw(0, 256);
		if (op(&picture, trial) < 0)
			return 1;
		for (size_t i = 0; i < picture.stride * picture.height; i++)
			if (i % picture.pixel_size < 3)
				digest = digest * 1099511628211U + picture.data[i];
	}
	printf("%s %016lx\n", name, digest);
	return 0;
}

int main(void)
{
	return print_digest("blur", do_blur) || print_digest("warp", do_warp) ||
	       print_digest("colours", do_colours);
}
