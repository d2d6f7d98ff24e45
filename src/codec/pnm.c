/* Netpbm's binary bitmaps, greymaps and pixmaps. */
#include <math.h>
#include <unistd.h>

#include "codec/codec.h"

struct header {
	struct size size;
	uint32_t most; /* the value of white */
	uint32_t channels, sample_size;
	size_t row_size;
	const uint8_t *pixels;
};

static bool is_space(uint8_t byte)
{
	return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

/* Takes the one space that follows it, too. */
static int read_number(const uint8_t **at, const uint8_t *end, uint32_t *number)
{
	bool in_comment = false, has_digits = false;

	for (*number = 0; *at < end;) {
		uint8_t byte = *(*at)++;

		if (in_comment || byte == '#') {
			in_comment = byte != '\n' && byte != '\r';
		} else if (byte >= '0' && byte <= '9' && *number < UINT32_MAX / 10) {
			*number = *number * 10 + (byte - '0');
			has_digits = true;
		} else if (!is_space(byte)) {
			return fail(EBADMSG, "its header has a bad number");
		} else if (has_digits) {
			return 0;
		}
	}
	return fail_truncated();
}

static int read_header(const struct decoding *decoding, struct header *header)
{
	uint32_t *numbers[] = { &header->size.width, &header->size.height, &header->most };
	const uint8_t *at = decoding->data + 2, *end = decoding->data + decoding->size;
	bool is_bitmap = decoding->data[1] == '4';
	int err;

	header->most = 1;
	for (size_t i = 0; i < ARRAY_SIZE(numbers) - is_bitmap; i++) {
		err = read_number(&at, end, numbers[i]);
		if (err < 0)
			return err;
	}
	if (!header->most || header->most > UINT16_MAX)
		return fail(EBADMSG, "its greatest value is %u, not 1 to 65535", header->most);
	header->channels = decoding->data[1] == '6' ? 3 : 1;
	header->sample_size = header->most > UINT8_MAX ? 2 : 1;
	header->row_size = is_bitmap ? divide_up(header->size.width, 8)
				     : (size_t)header->size.width * header->channels *
					       header->sample_size;
	header->pixels = at;
	err = check_pixel_count(header->size);
	if (err < 0)
		return err;
	return check_fillable(header->size, (uint64_t)header->row_size * header->size.height,
			      (uint64_t)(end - at));
}

static int read_facts(struct decoding *decoding, struct image_facts *facts)
{
	struct header header = { 0 };
	int err = read_header(decoding, &header);

	facts->size = header.size;
	decoding->is_deep_grey = header.channels == 1 && header.most == UINT16_MAX;
	return err;
}

static uint8_t scale_sample(const struct header *header, const uint8_t *from)
{
	bool is_deep = header->sample_size == 2;
	long value = lrint((double)(is_deep ? load_be16(from) : *from) / header->most * UINT8_MAX);

	return (uint8_t)MIN(value, UINT8_MAX);
}

static void convert_row(const struct header *header, const uint8_t *from, uint8_t *to, size_t width)
{
	size_t pixel_size = header->channels == 1 ? 1 : 4;

	if (header->most != UINT8_MAX) {
		for (size_t x = 0; x < width; x++)
			for (size_t i = 0; i < header->channels; i++, from += header->sample_size)
				to[x * pixel_size + i] = scale_sample(header, from);
	} else if (header->channels == 1) {
		memcpy(to, from, width);
	} else {
		for (size_t x = 0; x < width; x++)
			memcpy(to + 4 * x, from + 3 * x, 3);
	}
}

/* A set bit is black. */
static void convert_bits(const uint8_t *row, struct rect part, uint8_t *to)
{
	for (size_t x = part.left; x < (size_t)part.left + part.width; x++)
		*to++ = row[x / 8] & 0x80 >> x % 8 ? 0 : UINT8_MAX;
}

static int decode(struct decoding *decoding, uint32_t shrink, struct rect part,
		  struct picture *picture)
{
	struct header header;
	int err = read_header(decoding, &header);

	if (err < 0)
		return err;
	if (make_part(decoding, part, header.channels == 1 ? 1 + decoding->is_deep_grey : 4,
		      picture) < 0)
		return -ENOMEM;
	for (size_t y = 0; y < part.height; y++) {
		const uint8_t *row = header.pixels + (part.top + y) * header.row_size;
		uint8_t *to = picture->data + y * picture->stride;

		if (decoding->data[1] == '4')
			convert_bits(row, part, to);
		else if (decoding->is_deep_grey)
			swab(row, to, (ssize_t)header.row_size);
		else
			convert_row(&header,
				    row + (size_t)part.left * header.channels * header.sample_size,
				    to, part.width);
	}
	return 0;
}

static bool probe(const uint8_t *data, size_t size)
{
	return size >= 2 && data[0] == 'P' && data[1] >= '4' && data[1] <= '6';
}

const struct codec_ops codec_pnm = { "PBM, PGM or PPM", probe, read_facts, decode };
