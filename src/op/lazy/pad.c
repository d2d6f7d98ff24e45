#include "op/lazy/pad.h"

/* Brings an index within `length` as numpy.pad() does, however far out it is. */
static int64_t fold(int64_t index, int64_t length, enum padding_mode mode)
{
	if (index >= 0 && index < length)
		return index;
	if (mode == PADDING_CONSTANT)
		return -1;
	if (mode == PADDING_EDGE || length == 1)
		return CLAMP(index, 0, length - 1);
	bool repeats_edge = mode == PADDING_SYMMETRIC;
	int64_t period = repeats_edge ? 2 * length : 2 * length - 2;
	int64_t phase = (index % period + period) % period;

	return phase < length ? phase : period - phase - repeats_edge;
}

static void map_axis(const struct cut *cut, uint32_t length, enum padding_mode mode, int32_t *map,
		     uint32_t *start, uint32_t *count)
{
	int64_t padded = (int64_t)cut->before + length + cut->after;
	int32_t low = (int32_t)length - 1, high = 0;

	for (uint32_t i = 0; i < cut->count; i++) {
		int64_t index = fold((int64_t)cut->first + i - cut->extra, padded, mode);

		map[i] = (int32_t)fold(index - cut->before, length, mode);
		if (map[i] >= 0) {
			low = MIN(low, map[i]);
			high = MAX(high, map[i]);
		}
	}
	low = MIN(low, high); /* a crop of nothing but fill still takes a pixel */
	for (uint32_t i = 0; i < cut->count; i++)
		if (map[i] >= 0)
			map[i] -= low;
	*start = (uint32_t)low;
	*count = (uint32_t)(high - low + 1);
}

int pad_plan(struct pad_map *map, const struct padded_crop *crop, struct size size,
	     struct rect *needed)
{
	if (vec_resize(&map->columns, crop->x.count) < 0 ||
	    vec_resize(&map->rows, crop->y.count) < 0)
		return -ENOMEM;
	map_axis(&crop->x, size.width, crop->mode, map->columns.at, &needed->left, &needed->width);
	map_axis(&crop->y, size.height, crop->mode, map->rows.at, &needed->top, &needed->height);
	return 0;
}

/* The longest run of columns that can be copied as they lie. */
static void find_run(const int32_t *columns, uint32_t count, uint32_t *first, uint32_t *end)
{
	*first = *end = 0;
	for (uint32_t x = 0, start = 0; x < count; x++) {
		if (columns[x] < 0) {
			start = x + 1;
			continue;
		}
		if (x > start && columns[x] != columns[x - 1] + 1)
			start = x;
		if (x + 1 - start > *end - *first) {
			*first = start;
			*end = x + 1;
		}
	}
}

/* A `row` of NULL is all fill. */
static inline void gather(uint8_t *to, const uint8_t *row, const int32_t *columns, uint32_t first,
			  uint32_t end, const uint8_t fill[4], size_t pixel_size)
{
	for (uint32_t x = first; x < end; x++) {
		const uint8_t *pixel = row && columns[x] >= 0 ? row + columns[x] * pixel_size
							      : fill;

		if (pixel_size == 4)
			memcpy(to + (size_t)x * 4, pixel, 4);
		else
			to[x] = *pixel;
	}
}

void pad_copy(const struct pad_map *map, const uint8_t fill[3], const struct picture *from,
	      const struct picture *to)
{
	const uint8_t pixel[4] = { fill[0], fill[1], fill[2] };
	const int32_t *columns = map->columns.at;
	size_t pixel_size = to->pixel_size;
	uint32_t first, end;

	find_run(columns, to->width, &first, &end);
	for (uint32_t y = 0; y < to->height; y++) {
		uint8_t *out = to->data + y * to->stride;

		if (map->rows.at[y] < 0 || first == end) {
			gather(out, NULL, columns, 0, to->width, pixel, pixel_size);
			continue;
		}
		const uint8_t *row = from->data + map->rows.at[y] * from->stride;

		gather(out, row, columns, 0, first, pixel, pixel_size);
		memcpy(out + first * pixel_size, row + columns[first] * pixel_size,
		       (end - first) * pixel_size);
		gather(out, row, columns, end, to->width, pixel, pixel_size);
	}
}
