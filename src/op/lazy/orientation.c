#include "op/lazy/orientation.h"

#include "simd/pixel.h"

/* A quarter turn reads down columns, so it takes no more rows at once than stay in the cache. */
#define STRIP 64

/* Whether the upright picture starts at the stored one's right or bottom, and swaps its axes. */
static const struct {
	bool from_right, from_bottom, transposed;
} orientations[] = {
	[2] = { true, false, false }, [3] = { true, true, false }, [4] = { false, true, false },
	[5] = { false, false, true }, [6] = { false, true, true }, [7] = { true, true, true },
	[8] = { true, false, true },
};

static INLINED void copy_walking(struct picture to, const uint8_t *corner, ptrdiff_t across,
				 ptrdiff_t down, ptrdiff_t strip, size_t size)
{
	for (ptrdiff_t left = 0; left < to.width; left += strip) {
		ptrdiff_t right = MIN(left + strip, to.width);

		for (ptrdiff_t y = 0; y < to.height; y++)
			for (ptrdiff_t x = left; x < right; x++)
				store_pixel(picture_row(&to, y), x, size,
					    load_pixel(corner + y * down + x * across, 0, size));
	}
}

int orient(struct picture *picture, uint32_t orientation, byte_vec *spare)
{
	ptrdiff_t x_step = picture->pixel_size, y_step = (ptrdiff_t)picture->stride;
	ptrdiff_t across, down, strip;
	const uint8_t *corner = picture->data;
	struct size size = picture_size(picture);
	bool transposed;

	if (orientation < 2 || orientation >= ARRAY_SIZE(orientations))
		return 0;
	if (orientations[orientation].from_right) {
		corner += (size.width - 1) * x_step;
		x_step = -x_step;
	}
	if (orientations[orientation].from_bottom) {
		corner += (size.height - 1) * y_step;
		y_step = -y_step;
	}
	transposed = orientations[orientation].transposed;
	across = transposed ? y_step : x_step;
	down = transposed ? x_step : y_step;
	strip = transposed ? STRIP : size.width;
	if (transposed)
		size = (struct size){ size.height, size.width };

	if (picture_make(picture, spare, size, picture->pixel_size) < 0)
		return -ENOMEM;
	if (picture->pixel_size == 1)
		copy_walking(*picture, corner, across, down, strip, 1);
	else
		copy_walking(*picture, corner, across, down, strip, 4);
	return 0;
}

struct affine orientation_map(uint32_t orientation, struct size upright)
{
	double x = reverses_x(orientation) ? -1 : 1, x0 = x < 0 ? upright.width : 0;
	double y = reverses_y(orientation) ? -1 : 1, y0 = y < 0 ? upright.height : 0;

	return swaps_axes(orientation) ? (struct affine){ 0, y, y0, x, 0, x0 }
				       : (struct affine){ x, 0, x0, 0, y, y0 };
}
