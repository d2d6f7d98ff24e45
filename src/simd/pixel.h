/*
 * For loops over pixels that the compiler vectorises. Their floats are rounded at every step (see
 * the Makefile), so every machine and vector width gives the same pixels.
 */
#pragma once

#include "simd/picture.h"

/*
 * For a static function. The baseline of x86-64 has no 32-bit multiply, minimum or maximum.
 * AVX-512 may lower the clock, so it is only for loops that do much arithmetic for each pixel.
 */
#ifdef __x86_64__
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif

/* gcc 11 can't dispatch on an architecture level. */
#if defined(__x86_64__) && (__GNUC__ >= 12 || defined(__clang__))
#define VECTORISED_WIDELY __attribute__((target_clones("arch=x86-64-v4", "avx2", "default")))
#else
#define VECTORISED_WIDELY VECTORISED
#endif

/* For what such a function calls, so that each of its versions has a copy. */
#define INLINED inline __attribute__((always_inline))

static INLINED uint8_t *picture_row(const struct picture *picture, size_t y)
{
	return picture->data + y * picture->stride;
}

static INLINED size_t row_bytes(const struct picture *picture)
{
	return (size_t)picture->width * picture->pixel_size;
}

static INLINED struct size picture_size(const struct picture *picture)
{
	return (struct size){ picture->width, picture->height };
}

/* `size` is a constant, 1 or 4, wherever speed matters. */
static INLINED uint32_t load_pixel(const uint8_t *row, size_t x, size_t size)
{
	return size == 1 ? row[x] : load_u32(row + 4 * x);
}

static INLINED void store_pixel(uint8_t *row, size_t x, size_t size, uint32_t pixel)
{
	if (size == 1)
		row[x] = (uint8_t)pixel;
	else
		memcpy(row + 4 * x, &pixel, 4);
}

static INLINED int32_t channel_of(uint32_t pixel, unsigned channel)
{
	return (int32_t)(pixel >> 8 * channel & 255);
}

static INLINED uint32_t pixel_of(int32_t red, int32_t green, int32_t blue)
{
	return (uint32_t)(red | green << 8 | blue << 16);
}

/* It rounds down, as Pillow does. */
static INLINED int32_t to_level(float value)
{
	int32_t level = MAX((int32_t)value, 0);

	return MIN(level, 255);
}
