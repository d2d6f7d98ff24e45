/* Windows and OS/2 bitmaps. */
#include "codec/codec.h"

#define FILE_HEADER 14
#define CORE_HEADER 12 /* OS/2's, with 16-bit sides and 3-byte colours */
#define INFO_HEADER 40
#define MASKS_SIZE 12

enum compression {
	PLAIN,
	RLE8,
	RLE4,
	BITFIELDS
};
enum escape {
	END_OF_ROW,
	END_OF_BITMAP,
	MOVE
};

struct bitmap {
	struct size size;
	bool is_top_down;
	uint32_t bits, compression;
	uint32_t masks[3];
	uint8_t palette[256][4];
	const uint8_t *pixels, *end;
};

static bool has_runs(const struct bitmap *bitmap)
{
	return bitmap->compression == RLE8 || bitmap->compression == RLE4;
}

static uint64_t row_size(const struct bitmap *bitmap)
{
	return align_up((uint64_t)bitmap->size.width * bitmap->bits, 32) / 8;
}

static bool is_known_layout(uint32_t bits, uint32_t compression)
{
	if (bits == 16 || bits == 24 || bits == 32)
		return compression == PLAIN || compression == BITFIELDS;
	if (compression == PLAIN)
		return bits == 1 || bits == 4 || bits == 8;
	return (compression == RLE8 && bits == 8) || (compression == RLE4 && bits == 4);
}

static int read_masks(struct bitmap *bitmap, const uint8_t *data, size_t size)
{
	static const uint32_t usual[2][3] = { { 0xff0000, 0xff00, 0xff }, { 0x7c00, 0x3e0, 0x1f } };

	if (bitmap->compression == BITFIELDS) {
		if (size < FILE_HEADER + INFO_HEADER + MASKS_SIZE)
			return fail_truncated();
		memcpy(bitmap->masks, data + FILE_HEADER + INFO_HEADER, MASKS_SIZE);
	}
	if (!bitmap->masks[0] && !bitmap->masks[1] && !bitmap->masks[2])
		memcpy(bitmap->masks, usual[bitmap->bits == 16], MASKS_SIZE);
	if (!bitmap->masks[0] || !bitmap->masks[1] || !bitmap->masks[2])
		return fail(EBADMSG, "one of its colours has no bits");
	return 0;
}

/* Reads what follows the header, and finds the pixels. */
static int read_colors(struct bitmap *bitmap, const uint8_t *data, size_t size, size_t header_size)
{
	uint64_t start = FILE_HEADER + header_size, end = start, offset = load_u32(data + 10);
	uint64_t entry_size = header_size == CORE_HEADER ? 3 : 4;
	uint64_t count = header_size == CORE_HEADER ? 0 : load_u32(data + 46);

	if (bitmap->bits <= 8)
		end += entry_size * (count ? count : 1U << bitmap->bits);
	else if (bitmap->compression == BITFIELDS && header_size == INFO_HEADER)
		end += MASKS_SIZE;

	/* Some writers leave the offset out, or the palette out of it. */
	if (!offset || offset == start)
		offset = end;
	if (offset < start)
		return fail(EBADMSG, "its pixels start inside its header");
	if (offset > size)
		return fail_truncated();
	bitmap->pixels = data + offset;
	bitmap->end = data + size;
	if (bitmap->bits > 8)
		return read_masks(bitmap, data, size);
	count = MIN((MIN(end, offset) - start) / entry_size, ARRAY_SIZE(bitmap->palette));
	for (size_t i = 0; i < count; i++)
		for (size_t channel = 0; channel < 3; channel++)
			bitmap->palette[i][channel] = data[start + i * entry_size + 2 - channel];
	return 0;
}

static int read_header(const struct decoding *decoding, struct bitmap *bitmap)
{
	const uint8_t *data = decoding->data;
	uint32_t header_size;
	int err;

	*bitmap = (struct bitmap){ 0 };
	if (decoding->size < FILE_HEADER + CORE_HEADER)
		return fail_truncated();
	header_size = load_u32(data + FILE_HEADER);
	if (header_size != CORE_HEADER && (header_size < INFO_HEADER || header_size > 124))
		return fail(EBADMSG, "no known header has %u bytes", header_size);
	if (decoding->size < FILE_HEADER + header_size)
		return fail_truncated();
	if (header_size == CORE_HEADER) {
		bitmap->size = (struct size){ load_le16(data + 18), load_le16(data + 20) };
		bitmap->bits = load_le16(data + 24);
	} else {
		uint32_t height = load_u32(data + 22);

		bitmap->is_top_down = height > INT32_MAX;
		bitmap->size.width = load_u32(data + 18);
		bitmap->size.height = bitmap->is_top_down ? -height : height;
		bitmap->bits = load_le16(data + 28);
		bitmap->compression = load_u32(data + 30);
	}
	if (!is_known_layout(bitmap->bits, bitmap->compression))
		return fail(EBADMSG, "%u bits a pixel with compression %u can't be decoded",
			    bitmap->bits, bitmap->compression);
	err = check_pixel_count(bitmap->size);
	return err < 0 ? err : read_colors(bitmap, data, decoding->size, header_size);
}

/* Between the file's order of rows and the picture's, either way. */
static uint64_t other_row(const struct bitmap *bitmap, uint64_t y)
{
	return bitmap->is_top_down ? y : bitmap->size.height - 1 - y;
}

static const uint8_t *color_at(const struct bitmap *bitmap, const uint8_t *indices, size_t x)
{
	size_t bit = x * bitmap->bits;

	return bitmap->palette[indices[bit / 8] >> (8 - bitmap->bits - bit % 8) &
			       ((1U << bitmap->bits) - 1)];
}

struct run {
	uint64_t x, y;
	uint32_t count;
	const uint8_t *indices;
	bool repeats; /* its one byte */
};

static void draw_run(const struct bitmap *bitmap, const struct run *run, struct rect part,
		     const struct picture *picture)
{
	uint64_t y = other_row(bitmap, run->y) - part.top;
	uint64_t end = MIN(run->x + run->count, part.left + part.width);
	uint64_t mask = run->repeats ? bitmap->bits == 4 : UINT64_MAX;

	for (uint64_t x = MAX(run->x, part.left); y < part.height && x < end; x++)
		memcpy(picture->data + y * picture->stride + (x - part.left) * 4,
		       color_at(bitmap, run->indices, (x - run->x) & mask), 4);
}

/* With an empty part this only checks them. */
static int read_runs(const struct bitmap *bitmap, struct rect part, const struct picture *picture)
{
	const uint8_t *at = bitmap->pixels;
	struct run run = { 0 };

	while (run.y + (run.x >= bitmap->size.width) < bitmap->size.height) {
		size_t size = 2;

		if (bitmap->end - at < 2 || (!at[0] && at[1] == END_OF_BITMAP))
			return fail_truncated();
		if (!at[0] && at[1] >= MOVE)
			size += at[1] == MOVE ? 2
					      : align_up((uint64_t)at[1] * bitmap->bits, 16) / 8;
		if (size > (size_t)(bitmap->end - at))
			return fail_truncated();
		if (at[0] || at[1] > MOVE) {
			run.repeats = at[0];
			run.count = run.repeats ? at[0] : at[1];
			run.indices = at + (run.repeats ? 1 : 2);
			draw_run(bitmap, &run, part, picture);
			run.x += run.count;
		} else if (at[1] == MOVE) {
			run.x += at[2];
			run.y += at[3];
		} else {
			run.x = 0;
			run.y++;
		}
		at += size;
	}
	return 0;
}

static int read_facts(struct decoding *decoding, struct image_facts *facts)
{
	struct bitmap bitmap;
	int err = read_header(decoding, &bitmap);

	if (err < 0)
		return err;
	facts->size = bitmap.size;
	if (has_runs(&bitmap))
		return read_runs(&bitmap, (struct rect){ 0 }, &(struct picture){ 0 });

	/* The last row needs no padding. */
	return check_fillable(bitmap.size,
			      row_size(&bitmap) * (bitmap.size.height - 1) +
				      divide_up((uint64_t)bitmap.size.width * bitmap.bits, 8),
			      (uint64_t)(bitmap.end - bitmap.pixels));
}

static void unpack_channel(const uint8_t *from, size_t step, uint32_t mask, uint8_t *to,
			   size_t width)
{
	uint32_t shift = (uint32_t)__builtin_ctz(mask), most = mask >> shift;

	if (most == UINT8_MAX && shift % 8 == 0 && shift / 8 < step) {
		for (size_t x = 0; x < width; x++)
			to[4 * x] = from[x * step + shift / 8];
		return;
	}
	for (size_t x = 0; x < width; x++) {
		uint64_t pixel = 0;

		memcpy(&pixel, from + x * step, step);
		to[4 * x] = (uint8_t)((pixel >> shift & most) * UINT8_MAX / most);
	}
}

static void read_row(const struct bitmap *bitmap, struct rect part, uint32_t y, uint8_t *to)
{
	const uint8_t *row = bitmap->pixels + other_row(bitmap, part.top + y) * row_size(bitmap);
	size_t step = bitmap->bits / 8;

	if (bitmap->bits > 8) {
		for (size_t i = 0; i < 3; i++)
			unpack_channel(row + part.left * step, step, bitmap->masks[i], to + i,
				       part.width);
	} else {
		for (size_t x = 0; x < part.width; x++)
			memcpy(to + 4 * x, color_at(bitmap, row, part.left + x), 4);
	}
}

static int decode(struct decoding *decoding, uint32_t shrink, struct rect part,
		  struct picture *picture)
{
	struct bitmap bitmap;
	int err = read_header(decoding, &bitmap);

	if (err < 0)
		return err;
	if (make_part(decoding, part, 4, picture) < 0)
		return -ENOMEM;
	for (int i = 0; decoding->keeps_ids && i < 256; i++)
		memset(bitmap.palette[i], i, 4);
	if (has_runs(&bitmap)) {
		/* What the runs pass over has the first colour. */
		for (size_t i = 0; i < (size_t)part.width * part.height; i++)
			memcpy(picture->data + 4 * i, bitmap.palette[0], 4);
		return read_runs(&bitmap, part, picture);
	}
	for (uint32_t y = 0; y < part.height; y++)
		read_row(&bitmap, part, y, picture->data + y * picture->stride);
	return 0;
}

static bool probe(const uint8_t *data, size_t size)
{
	return has_signature(data, size, SIGNATURE("BM"));
}

const struct codec_ops codec_bmp = { "BMP", probe, read_facts, decode };
