#include "codec/decoder.h"

#define ONLY_NAMED(name) \
	&(const struct decoder) \
	{ \
		name \
	}

static const struct signature {
	const char *bytes; /* a '?' stands for any */
	size_t size;
	const struct decoder *decoder;
} signatures[] = {
	{ SIGNATURE("\xff\xd8\xff"), &jpeg_decoder },
	{ SIGNATURE("\x89PNG\r\n\x1a\n"), &png_decoder },
	{ SIGNATURE("RIFF????WEBP"), &webp_decoder },
	{ SIGNATURE("BM"), &bmp_decoder },
	{ SIGNATURE("P4"), &pbm_decoder },
	{ SIGNATURE("P5"), &pgm_decoder },
	{ SIGNATURE("P6"), &ppm_decoder },
	{ SIGNATURE("II*\0"), &tiff_decoder },
	{ SIGNATURE("MM\0*"), &tiff_decoder },
	{ SIGNATURE("II+\0"), &tiff_decoder },
	{ SIGNATURE("MM\0+"), &tiff_decoder },
	{ SIGNATURE("GIF8"), &gif_decoder },
	{ SIGNATURE("????ftypavi"), &avif_decoder },
	{ SIGNATURE("????ftyphei"), ONLY_NAMED("HEIF") },
	{ SIGNATURE("????ftypmif1"), ONLY_NAMED("HEIF") },
	{ SIGNATURE("\0\0\0\x0cjP  "), ONLY_NAMED("JPEG 2000") },
	{ SIGNATURE("\xff\x4f\xff\x51"), ONLY_NAMED("JPEG 2000") },
	{ SIGNATURE("\0\0\0\x0cJXL "), ONLY_NAMED("JPEG XL") },
	{ SIGNATURE("\xff\x0a"), ONLY_NAMED("JPEG XL") },
	{ SIGNATURE("8BPS"), ONLY_NAMED("Photoshop") },
	{ SIGNATURE("v/1\x01"), ONLY_NAMED("OpenEXR") },
	{ SIGNATURE("P1"), ONLY_NAMED("plain PBM") },
	{ SIGNATURE("P2"), ONLY_NAMED("plain PGM") },
	{ SIGNATURE("P3"), ONLY_NAMED("plain PPM") },
	{ SIGNATURE("P7"), ONLY_NAMED("PAM") },
};

/* Below this, 16-bit grey scales to 0 or 1. */
#define MIN_VISIBLE 512

#define DECODABLE "JPEG, PNG, WebP, AVIF, TIFF, GIF, BMP or binary PBM, PGM or PPM"

static bool has_signature(const struct signature *signature, const uint8_t *data, size_t size)
{
	if (size < signature->size)
		return false;
	for (size_t i = 0; i < signature->size; i++)
		if (signature->bytes[i] != '?' && (uint8_t)signature->bytes[i] != data[i])
			return false;
	return true;
}

/* An AVIF may call itself plain HEIF, and name its own brand only in the list that follows. */
static bool has_avif_brand(const uint8_t *data, size_t size)
{
	if (size < 8 || memcmp(data + 4, "ftyp", 4) != 0)
		return false;
	for (size_t at = 16; at + 4 <= MIN(size, load_be32(data)); at += 4)
		if (memcmp(data + at, "avif", 4) == 0)
			return true;
	return false;
}

static const struct decoder *find_decoder(const uint8_t *data, size_t size)
{
	if (has_avif_brand(data, size))
		return &avif_decoder;
	for (size_t i = 0; i < ARRAY_SIZE(signatures); i++)
		if (has_signature(&signatures[i], data, size))
			return signatures[i].decoder;
	return NULL;
}

static int choose_decoder(const uint8_t *data, size_t size, const struct decoder **chosen)
{
	uint8_t start[4] = { 0 };

	if (!size)
		return fail(EBADMSG, "the image is empty");
	*chosen = find_decoder(data, size);
	if (*chosen && !(*chosen)->begin)
		return fail(EBADMSG, "%s images can't be decoded: convert it to " DECODABLE,
			    (*chosen)->name);
	if (*chosen)
		return 0;
	memcpy(start, data, MIN(size, sizeof(start)));
	return fail(EBADMSG, "not a " DECODABLE " image: its %zu bytes start with %08x", size,
		    load_be32(start));
}

int check_pixel_count(struct size size)
{
	if (!size.width || !size.height)
		return fail(EBADMSG, "its size is %u by %u", size.width, size.height);
	if ((uint64_t)size.width * size.height > MAX_PIXELS)
		return fail(EBADMSG, "%u by %u is over the limit of %u pixels", size.width,
			    size.height, MAX_PIXELS);
	return 0;
}

int check_fillable(struct size size, uint64_t needed, uint64_t available)
{
	if (needed > available)
		return fail(
			EBADMSG,
			"it is truncated: %u by %u pixels need at least %lu bytes, and it has %lu",
			size.width, size.height, needed, available);
	return 0;
}

static int name_format(const struct decoding *decoding, int err)
{
	return err == -EBADMSG ? fail_within(err, "bad %s image", decoding->decoder->name) : err;
}

void decoding_free(struct decoding *decoding)
{
	if (!decoding)
		return;
	jpeg_reader_free(decoding->jpeg);
	bytes_free(&decoding->pixels);
	free(decoding);
}

int decode_begin(struct decoding **decoding, const uint8_t *data, size_t size,
		 struct image_facts *facts)
{
	int err;

	if (!*decoding)
		*decoding = calloc(1, sizeof(**decoding));
	if (!*decoding)
		return fail_no_memory();
	err = choose_decoder(data, size, &(*decoding)->decoder);
	if (err < 0)
		return err;
	(*decoding)->data = data;
	(*decoding)->size = size;
	*facts = (struct image_facts){ .most_shrink = 1, .orientation = 1 };
	(*decoding)->is_deep_grey = false;
	err = (*decoding)->decoder->begin(*decoding, facts);
	(*decoding)->sides = facts->size;
	return name_format(*decoding, err);
}

void decode_set_grey_bits(struct decoding *decoding, uint32_t bits)
{
	decoding->grey_bits = bits;
}

static uint16_t deep_pixel(const struct picture *picture, size_t x, size_t y)
{
	uint16_t value;

	memcpy(&value, picture->data + y * picture->stride + x * sizeof(value), sizeof(value));
	return value;
}

/* Labels and a very dark picture look alike. Masks have 65,535 for the pixels to ignore. */
static int check_is_visible(const struct picture *whole)
{
	uint16_t most = 0;

	for (size_t y = 0; y < whole->height && most < MIN_VISIBLE; y++)
		for (size_t x = 0; x < whole->width; x++)
			if (deep_pixel(whole, x, y) != UINT16_MAX)
				most = MAX(most, deep_pixel(whole, x, y));
	if (!most || most >= MIN_VISIBLE)
		return 0;
	return fail(EINVAL,
		    "it is 16-bit grey with values up to %u, which scaling would make black: add "
		    "the op grey_bits(8) to keep values up to 255, as for a mask, or grey_bits(16) "
		    "to scale them",
		    most);
}

/* All of it is looked at, so that the outcome doesn't depend on the crop. */
static int decode_deep_grey(struct decoding *decoding, struct rect part, struct picture *picture)
{
	struct rect all = { 0, 0, decoding->sides.width, decoding->sides.height };
	uint32_t shift = (decoding->grey_bits ?: 16) - 8;
	int err = decoding->decoder->part(decoding, 1, all, picture);

	if (err < 0 || (!decoding->grey_bits && (err = check_is_visible(picture)) < 0))
		return err;
	*picture = picture_part(picture, part);
	for (size_t y = 0; y < part.height; y++)
		for (size_t x = 0; x < part.width; x++)
			picture->data[y * picture->stride + x] =
				(uint8_t)MIN(deep_pixel(picture, x, y) >> shift, UINT8_MAX);
	picture->pixel_size = 1;
	return 0;
}

int decode_part(struct decoding *decoding, uint32_t shrink, struct rect part,
		struct picture *picture)
{
	return name_format(decoding,
			   decoding->is_deep_grey
				   ? decode_deep_grey(decoding, part, picture)
				   : decoding->decoder->part(decoding, shrink, part, picture));
}

double decode_aliasing(const struct decoding *decoding)
{
	return decoding->aliasing;
}
