#include "codec/jpeg/planes.h"

#include "simd/pixel.h"

/* libjpeg doesn't smooth chroma that is only two samples wide, as this is at a quarter. */
#define NARROWEST 17

/* Before and after each row, for the sample that repeats at an edge, and for whole vectors. */
#define MARGIN ((size_t)2 * COLOR_STEP)

bool planes_can_read(const struct jpeg_decompress_struct *info)
{
	const jpeg_component_info *channels = info->comp_info;

	if (info->jpeg_color_space != JCS_YCbCr)
		return info->jpeg_color_space == JCS_GRAYSCALE;
	return channels[0].h_samp_factor <= 2 && channels[0].v_samp_factor <= 2 &&
	       channels[1].h_samp_factor * channels[1].v_samp_factor == 1 &&
	       channels[2].h_samp_factor * channels[2].v_samp_factor == 1 &&
	       info->image_width >= NARROWEST;
}

/* Stretched chroma is smoothed, so a pixel needs the samples of its neighbours too. */
static void cover(uint32_t start, uint32_t count, uint32_t length, uint32_t unit, bool is_stretched,
		  uint32_t *first, uint32_t *units)
{
	*first = (start - MIN(start, is_stretched)) / unit;
	*units = (uint32_t)divide_up(MIN(start + count + is_stretched, length), unit) - *first;
}

static size_t pairs_in_row(const struct planes_reader *reader, const struct plane *plane)
{
	return divide_up((uint64_t)reader->units.width * plane->across, 2);
}

/* With no `memory`, it only measures. */
static size_t lay_out(struct planes_reader *reader, uint8_t *memory)
{
	size_t size = 0;

	for (uint32_t channel = 0; channel < reader->count; channel++) {
		const struct plane *plane = &reader->planes[channel];
		size_t bytes = pairs_in_row(reader, plane) * PAIR_TERMS * sizeof(int16_t);

		for (uint32_t y = 0; y < plane->down; y++, size += bytes)
			if (memory)
				reader->rows.pairs[channel][y] = memset(memory + size, 0, bytes);
	}
	reader->line_size = align_up(reader->part.width + 2 * MARGIN, CACHE_LINE);
	reader->lines = memory ? memory + size : NULL;
	size += 5 * reader->line_size;
	for (struct plane *plane = reader->planes; plane < reader->planes + reader->count;
	     plane++) {
		uint32_t width = (uint32_t)pairs_in_row(reader, plane) * 2 * plane->size;

		plane->part = (struct picture){ memory ? memory + size + MARGIN : NULL,
						align_up(width + MARGIN, CACHE_LINE), width,
						reader->units.height * plane->down * plane->size,
						1 };
		size += plane->part.stride * plane->part.height + 2 * MARGIN;
	}
	return size;
}

int planes_begin(struct planes_reader *reader, const struct jpeg_decompress_struct *info,
		 uint32_t shrink, struct rect part)
{
	uint32_t across = info->num_components > 1 ? (uint32_t)info->max_h_samp_factor : 1;
	uint32_t down = info->num_components > 1 ? (uint32_t)info->max_v_samp_factor : 1;
	uint32_t size = DCTSIZE / shrink;
	/* Like libjpeg, it shrinks chroma by less where that saves stretching it both ways. */
	uint32_t chroma_size = shrink > 1 && across * down == 4 ? 2 * size : size;
	struct size whole = { (uint32_t)divide_up(info->image_width, shrink),
			      (uint32_t)divide_up(info->image_height, shrink) };

	if (!reader->kernels.to_rgb && !jpeg_kernels_avx2(&reader->kernels) &&
	    !jpeg_kernels_neon(&reader->kernels))
		reader->kernels = jpeg_plain_kernels;
	reader->count = (uint32_t)info->num_components;
	reader->part = part;
	reader->is_shrunk = shrink > 1;
	reader->is_stretched[0] = chroma_size < across * size;
	reader->is_stretched[1] = chroma_size < down * size;
	reader->all_units =
		(struct size){ (uint32_t)divide_up(whole.width, (uint64_t)across * size),
			       (uint32_t)divide_up(whole.height, (uint64_t)down * size) };
	cover(part.left, part.width, whole.width, across * size, reader->is_stretched[0],
	      &reader->units.left, &reader->units.width);
	cover(part.top, part.height, whole.height, down * size, reader->is_stretched[1],
	      &reader->units.top, &reader->units.height);
	for (uint32_t channel = 0; channel < reader->count; channel++) {
		struct plane *plane = &reader->planes[channel];

		plane->across = channel ? 1 : across;
		plane->down = channel ? 1 : down;
		plane->size = channel ? chroma_size : size;
		plane->whole = (struct size){
			(uint32_t)divide_up(whole.width, 1 + (channel && reader->is_stretched[0])),
			(uint32_t)divide_up(whole.height, 1 + (channel && reader->is_stretched[1])),
		};
		plane->left = reader->units.left * plane->across * plane->size;
		plane->top = reader->units.top * plane->down * plane->size;
	}
	if (vec_reserve(&reader->storage, lay_out(reader, NULL) + CACHE_LINE) < 0)
		return -ENOMEM;
	lay_out(reader, reader->storage.at + -(uintptr_t)reader->storage.at % CACHE_LINE);
	return 0;
}

void planes_set_steps(struct planes_reader *reader, uint32_t channel, const JQUANT_TBL *table)
{
	struct plane *plane = &reader->planes[channel];
	uint32_t luma_size = reader->planes->size;

	for (int i = 0; i < BLOCK_TERMS; i++)
		plane->steps[TERM_PLACE(i)] = plane->steps[TERM_PLACE(i) + SECOND_BLOCK] =
			(int16_t)table->quantval[i];
	if (reader->is_shrunk)
		aliasing_begin(&plane->aliasing, plane->steps, plane->size,
			       channel ? reader->is_stretched : (const bool[2]){ 0 },
			       (double)reader->part.width * reader->part.height /
				       (luma_size * luma_size));
}

static void measure_aliasing(const struct planes_reader *reader, struct plane *plane,
			     int16_t *pairs)
{
	uint32_t pixels = plane->size << (plane != reader->planes && reader->is_stretched[0]);
	uint32_t before = reader->units.left * plane->across;

	aliasing_add(&plane->aliasing, pairs, reader->part.left / pixels - before,
		     divide_up(reader->part.left + reader->part.width, pixels) - before);
}

void planes_add_row(struct planes_reader *reader, uint32_t y)
{
	for (uint32_t channel = 0; channel < reader->count; channel++) {
		struct plane *plane = &reader->planes[channel];

		for (uint32_t row = 0; row < plane->down; row++) {
			int16_t *pairs = reader->rows.pairs[channel][row];

			if (reader->is_shrunk)
				measure_aliasing(reader, plane, pairs);
			reader->kernels.idct[plane->size / 4](
				picture_row(&plane->part,
					    (size_t)(y * plane->down + row) * plane->size),
				plane->part.stride, pairs, plane->steps,
				pairs_in_row(reader, plane));
		}
	}
}

double planes_aliasing(const struct planes_reader *reader)
{
	double strength = 0;

	for (uint32_t channel = 0; reader->is_shrunk && channel < reader->count; channel++)
		strength += aliasing_strength(&reader->planes[channel].aliasing, channel);
	return strength;
}

/* Each new sample is three quarters its own and a quarter its neighbour's, along either axis. */
VECTORISED static void stretch_across(uint8_t *restrict to, const uint8_t *own, const uint8_t *near,
				      size_t count, uint16_t even_bias, uint16_t odd_bias)
{
	for (size_t x = 0; x < align_up(count, COLOR_STEP); x++) {
		uint16_t before = (uint16_t)(3 * (own - 1)[x] + (near - 1)[x]);
		uint16_t here = (uint16_t)(3 * (3 * own[x] + near[x]));
		uint16_t after = (uint16_t)(3 * own[x + 1] + near[x + 1]);

		to[2 * x] = (uint8_t)((uint16_t)(here + before + even_bias) >> 4);
		to[2 * x + 1] = (uint8_t)((uint16_t)(here + after + odd_bias) >> 4);
	}
}

VECTORISED static void stretch_down(uint8_t *restrict to, const uint8_t *own, const uint8_t *near,
				    size_t count, uint16_t bias)
{
	for (size_t x = 0; x < align_up(count, COLOR_STEP); x++)
		to[x] = (uint8_t)((uint16_t)(3 * own[x] + near[x] + bias) >> 2);
}

static const uint8_t *samples_at(const struct plane *plane, size_t x, size_t y)
{
	return picture_row(&plane->part, y - plane->top) + (x - plane->left);
}

/* The biases are libjpeg's, which rounds up and down by turns. */
static const uint8_t *chroma_at(const struct planes_reader *reader, uint32_t channel, size_t x,
				size_t y, size_t count)
{
	const struct plane *plane = &reader->planes[channel];
	bool across = reader->is_stretched[0], down = reader->is_stretched[1];
	size_t row = y >> down;
	size_t neighbour = y & 1 ? MIN(row + 1, plane->whole.height - 1) : row - (row > 0);
	const uint8_t *own = samples_at(plane, x >> across, row);
	const uint8_t *near = down ? samples_at(plane, x >> across, neighbour) : own;
	uint8_t *line = reader->lines + (2 + channel) * reader->line_size;

	if (across)
		stretch_across(line, own, near, (count + 2) / 2, down ? 8 : 4, down ? 7 : 8);
	else if (down)
		stretch_down(line, own, near, count, 1 + (y & 1));
	return across || down ? line + (x & across) : own;
}

static void fill_row(struct row_source *source, size_t x, size_t y, size_t count, uint8_t *to,
		     size_t plane_gap)
{
	const struct planes_reader *reader = (struct planes_reader *)source;

	x += reader->part.left;
	y += reader->part.top;
	reader->kernels.to_rgb(to, plane_gap, samples_at(reader->planes, x, y),
			       chroma_at(reader, 1, x, y, count), chroma_at(reader, 2, x, y, count),
			       count);
}

static void repeat_edges(const struct plane *plane)
{
	size_t last = MIN(plane->whole.width - plane->left, plane->part.width) - 1;

	for (size_t y = 0; y < plane->part.height; y++) {
		uint8_t *row = picture_row(&plane->part, y);

		row[-1] = row[0];
		row[last + 1] = row[last];
	}
}

VECTORISED static void join_row(uint8_t *restrict to, const uint8_t *from, size_t gap, size_t count)
{
	for (size_t x = 0; x < count; x++)
		store_pixel(to, x, 4, pixel_of(from[x], from[gap + x], from[2 * gap + x]));
}

int planes_finish(struct planes_reader *reader, bool may_defer, byte_vec *storage,
		  struct picture *picture)
{
	const struct plane *luma = reader->planes;
	struct rect part = reader->part;
	int err;

	if (reader->count == 1) {
		*picture = picture_part(&luma->part,
					(struct rect){ part.left - luma->left, part.top - luma->top,
						       part.width, part.height });
		return 0;
	}
	for (uint32_t channel = 1; reader->is_stretched[0] && channel < reader->count; channel++)
		repeat_edges(&reader->planes[channel]);
	reader->source.fill = fill_row;
	*picture = (struct picture){ NULL, 0, part.width, part.height, 4, &reader->source };
	if (may_defer)
		return 0;
	err = picture_make(picture, storage, picture_size(picture), 4);
	for (size_t y = 0; err == 0 && y < part.height; y++) {
		fill_row(&reader->source, 0, y, part.width, reader->lines, reader->line_size);
		join_row(picture_row(picture, y), reader->lines, reader->line_size, part.width);
	}
	return err;
}
