/* PNG, through libpng. */
#include <ctype.h>
#include <png.h>
#include <zlib.h>

#include "base/cleanup.h"
#include "codec/codec.h"

#define FIRST_CHUNK 8
#define CHUNK_OVERHEAD 12 /* its size, type and checksum */
#define HEADER_SIZE 13
#define DEFLATE_MAX_RATIO 1032
#define MAX_TEXT MIB /* as in Pillow */

struct chunk {
	const uint8_t *type, *data;
	uint32_t size;
};

struct reading {
	const uint8_t *at, *end;
	int err;
};

/* False if no whole chunk is left. */
static bool next_chunk(const struct decoding *decoding, size_t *at, struct chunk *chunk)
{
	const uint8_t *start = decoding->data + *at;

	if (!range_fits(*at, CHUNK_OVERHEAD, decoding->size))
		return false;
	*chunk = (struct chunk){ start + 4, start + 8, load_be32(start) };
	if (!range_fits(*at + CHUNK_OVERHEAD, chunk->size, decoding->size))
		return false;
	*at += CHUNK_OVERHEAD + (size_t)chunk->size;
	return true;
}

static bool is_type(const struct chunk *chunk, const char *type)
{
	return memcmp(chunk->type, type, 4) == 0;
}

static bool has_keyword(const struct chunk *chunk, const char *keyword)
{
	return (is_type(chunk, "tEXt") || is_type(chunk, "zTXt") || is_type(chunk, "iTXt")) &&
	       chunk->size > strlen(keyword) &&
	       memcmp(chunk->data, keyword, strlen(keyword) + 1) == 0;
}

static const uint8_t *after_string(const uint8_t *at, const uint8_t *end)
{
	const uint8_t *zero = memchr(at, 0, (size_t)(end - at));

	return zero ? zero + 1 : end;
}

/* Gives as much of a text chunk's text as is sound and within the limit. */
static int read_text(const struct chunk *chunk, byte_vec *text)
{
	const uint8_t *end = chunk->data + chunk->size, *at = after_string(chunk->data, end);
	bool is_compressed = is_type(chunk, "zTXt");
	uLongf size = MAX_TEXT;

	if (end - at < 2)
		return 0;
	if (is_type(chunk, "iTXt")) {
		is_compressed = *at;
		at = after_string(after_string(at + 2, end), end);
	} else if (is_compressed) {
		at++;
	}
	if (vec_reserve(text, MAX_TEXT) < 0)
		return -ENOMEM;
	if (!is_compressed) {
		size = MIN(size, (size_t)(end - at));
		memcpy(text->at, at, size);
	} else if (uncompress(text->at, &size, at, (size_t)(end - at)) == Z_MEM_ERROR) {
		return fail_no_memory();
	}
	text->count = size;
	return 0;
}

/* ImageMagick's form: three lines, and then hexadecimal. */
static void decode_profile(byte_vec *text)
{
	size_t lines = 0, digits = 0;

	for (size_t i = 0; i < text->count; i++) {
		uint8_t byte = text->at[i];

		if (lines >= 3 && isxdigit(byte)) {
			uint8_t *to = &text->at[digits++ / 2];

			*to = (uint8_t)(*to << 4 | (isdigit(byte) ? byte - '0' : byte % 16 + 9));
		}
		lines += byte == '\n';
	}
	text->count = digits / 2;
}

/* The chunks may come after the pixels. */
static int find_orientation(const struct decoding *decoding, uint32_t *orientation)
{
	scoped(bytes_free) byte_vec profile_text = { 0 };
	scoped(bytes_free) byte_vec xmp_text = { 0 };
	struct chunk chunk, profile = { 0 }, xmp = { 0 };
	struct metadata exif = { 0 };

	for (size_t at = FIRST_CHUNK;
	     next_chunk(decoding, &at, &chunk) && !is_type(&chunk, "IEND");) {
		if (is_type(&chunk, "eXIf"))
			exif = (struct metadata){ chunk.data, chunk.size };
		else if (is_type(&chunk, "tEXt") && has_keyword(&chunk, "exif"))
			exif = (struct metadata){ chunk.data + sizeof("exif"),
						  chunk.size - sizeof("exif") };
		else if (has_keyword(&chunk, "Raw profile type exif"))
			profile = chunk;
		else if (has_keyword(&chunk, "XML:com.adobe.xmp"))
			xmp = chunk;
	}
	if (profile.size && !exif.size) {
		if (read_text(&profile, &profile_text) < 0)
			return -ENOMEM;
		decode_profile(&profile_text);
		exif = (struct metadata){ profile_text.at, profile_text.count };
	}
	if (xmp.size && read_text(&xmp, &xmp_text) < 0)
		return -ENOMEM;
	*orientation = metadata_orientation(exif, (struct metadata){ xmp_text.at, xmp_text.count });
	return 0;
}

static uint64_t bits_in_pixel(const uint8_t *header)
{
	static const uint8_t channels[8] = { 1, 0, 3, 1, 2, 0, 4 };

	return (uint64_t)header[8] * channels[header[9] % 8];
}

static int read_facts(struct decoding *decoding, struct image_facts *facts)
{
	size_t at = FIRST_CHUNK;
	struct chunk chunk;
	uint64_t bits;
	int err;

	if (!next_chunk(decoding, &at, &chunk))
		return fail_truncated();
	if (!is_type(&chunk, "IHDR") || chunk.size != HEADER_SIZE)
		return fail(EBADMSG, "it doesn't start with an IHDR chunk");
	facts->size = (struct size){ load_be32(chunk.data), load_be32(chunk.data + 4) };
	err = check_pixel_count(facts->size);
	if (err < 0)
		return err;
	decoding->is_deep_grey = chunk.data[8] == 16 && !(chunk.data[9] & PNG_COLOR_MASK_COLOR);
	bits = bits_in_pixel(chunk.data) * facts->size.width * facts->size.height;
	return check_fillable(facts->size, bits / 8 / DEFLATE_MAX_RATIO, decoding->size)
		       ?: find_orientation(decoding, &facts->orientation);
}

/*
 * libpng checks a chunk on leaving it, which is too late for a decoder that stops early. Returns
 * whether the file is whole.
 */
static int check_chunks(const struct decoding *decoding)
{
	struct chunk chunk;

	for (size_t at = FIRST_CHUNK; next_chunk(decoding, &at, &chunk);) {
		if (is_type(&chunk, "IEND"))
			return true;
		if (!is_type(&chunk, "IHDR") && !is_type(&chunk, "PLTE") &&
		    !is_type(&chunk, "IDAT"))
			continue;
		if (crc32_z(0, chunk.type, (size_t)chunk.size + 4) !=
		    load_be32(chunk.data + chunk.size))
			return fail(EBADMSG, "the checksum of its %.4s chunk is wrong", chunk.type);
	}
	return false;
}

static void on_error(png_structp png, const char *message)
{
	struct reading *reading = png_get_error_ptr(png);

	if (!reading->err)
		reading->err = fail(EBADMSG, "%s", message);
	png_longjmp(png, 1);
}

static void on_warning(png_structp png, const char *message)
{
}

static void *allocate(png_structp png, size_t size)
{
	struct reading *reading = png_get_mem_ptr(png);
	void *memory = malloc(size);

	if (!memory)
		reading->err = fail_no_memory();
	return memory;
}

static void read_bytes(png_structp png, uint8_t *to, size_t size)
{
	struct reading *reading = png_get_io_ptr(png);

	if (size > (size_t)(reading->end - reading->at))
		png_error(png, "it is truncated");
	memcpy(to, reading->at, size);
	reading->at += size;
}

/* Returns the bytes in a pixel: 1, 2 or 4. */
static uint32_t choose_layout(png_structp png, png_infop info, const struct decoding *decoding)
{
	int type = png_get_color_type(png, info);

	if (decoding->is_deep_grey) {
		png_set_swap(png);
		png_set_strip_alpha(png);
		return 2;
	}
	if (decoding->keeps_ids &&
	    (type == PNG_COLOR_TYPE_PALETTE || type == PNG_COLOR_TYPE_GRAY)) {
		png_set_packing(png);
		return 1;
	}
	png_set_strip_16(png);
	png_set_expand(png);
	if (!(type & PNG_COLOR_MASK_COLOR)) {
		png_set_strip_alpha(png);
		return 1;
	}
	png_set_filler(png, 0xff, PNG_FILLER_AFTER);
	return 4;
}

static int read_part(struct decoding *decoding, png_structp png, png_infop info, bool is_whole,
		     struct rect part, struct picture *picture)
{
	uint32_t pixel_size, width, height;
	struct picture rows;
	int passes;

	png_set_user_limits(png, MAX_PIXELS, MAX_PIXELS);
	png_set_crc_action(png, PNG_CRC_QUIET_USE, PNG_CRC_QUIET_USE);
#ifdef PNG_IGNORE_ADLER32
	/* The chunks' checksums have covered the same bytes, and there are far fewer of those. */
	png_set_option(png, PNG_IGNORE_ADLER32, PNG_OPTION_ON);
#endif
	png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
	png_read_info(png, info);
	pixel_size = choose_layout(png, info, decoding);
	passes = png_set_interlace_handling(png);
	png_read_update_info(png, info);
	width = png_get_image_width(png, info);
	height = png_get_image_height(png, info);
	if (png_get_rowbytes(png, info) != (size_t)width * pixel_size)
		return fail(EBADMSG, "its rows have an unexpected layout");
	if (picture_make(&rows, &decoding->pixels, (struct size){ width, part.height },
			 pixel_size) < 0)
		return -ENOMEM;

	/* A file that has lost its end may still have every row, and only reading them tells. */
	while (passes--) {
		uint32_t end = passes || !is_whole ? height : part.top + part.height;

		for (uint32_t y = 0; y < end; y++) {
			bool wanted = y >= part.top && y - part.top < part.height;

			png_read_row(png, wanted ? rows.data + (y - part.top) * rows.stride : NULL,
				     NULL);
		}
	}
	*picture = picture_part(&rows, (struct rect){ part.left, 0, part.width, part.height });
	return 0;
}

static int try_reading(struct decoding *decoding, png_structp png, png_infop info, bool is_whole,
		       const struct rect *part, struct picture *picture)
{
	if (setjmp(png_jmpbuf(png)))
		return ((struct reading *)png_get_error_ptr(png))->err;
	return read_part(decoding, png, info, is_whole, *part, picture);
}

static int decode(struct decoding *decoding, uint32_t shrink, struct rect part,
		  struct picture *picture)
{
	struct reading reading = { decoding->data, decoding->data + decoding->size };
	int err, is_whole = check_chunks(decoding);
	png_structp png;
	png_infop info;

	if (is_whole < 0)
		return is_whole;
	png = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, &reading, on_error, on_warning,
				       &reading, allocate, NULL);
	info = png_create_info_struct(png);
	png_set_read_fn(png, &reading, read_bytes);
	err = info ? try_reading(decoding, png, info, is_whole, &part, picture) : fail_no_memory();
	png_destroy_read_struct(&png, &info, NULL);
	return err;
}

static bool probe(const uint8_t *data, size_t size)
{
	return has_signature(data, size, SIGNATURE("\x89PNG\r\n\x1a\n"));
}

const struct codec_ops codec_png = { "PNG", probe, read_facts, decode };
