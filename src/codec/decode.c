#include "codec/decode.h"

#define EACH_CODEC(X) X(jpeg) X(png) X(webp) X(bmp) X(pnm) X(tiff) X(gif) X(avif) X(video_frame)
#define DECLARE(name) extern const struct codec_ops codec_##name;
#define LIST(name) &codec_##name,

EACH_CODEC(DECLARE)

static const struct codec_ops *const codecs[] = { EACH_CODEC(LIST) };

_Static_assert(ARRAY_SIZE(codecs) <= MAX_CODECS, "each may keep a state");

static const struct {
	const char *signature;
	size_t length;
	const char *name;
} undecodable[] = {
	{ SIGNATURE("????ftyphei"), "HEIF" },
	{ SIGNATURE("????ftypmif1"), "HEIF" },
	{ SIGNATURE("\0\0\0\x0cjP  "), "JPEG 2000" },
	{ SIGNATURE("\xff\x4f\xff\x51"), "JPEG 2000" },
	{ SIGNATURE("\0\0\0\x0cJXL "), "JPEG XL" },
	{ SIGNATURE("\xff\x0a"), "JPEG XL" },
	{ SIGNATURE("8BPS"), "Photoshop" },
	{ SIGNATURE("v/1\x01"), "OpenEXR" },
	{ SIGNATURE("P1"), "plain PBM" },
	{ SIGNATURE("P2"), "plain PGM" },
	{ SIGNATURE("P3"), "plain PPM" },
	{ SIGNATURE("P7"), "PAM" },
};

/* Below this, 16-bit grey scales to 0 or 1. */
#define MIN_VISIBLE 512

#define DECODABLE "JPEG, PNG, WebP, AVIF, TIFF, GIF, BMP or binary PBM, PGM or PPM"

static int choose_codec(struct decoding *decoding, const struct codec_ops *known,
			const uint8_t *data, size_t size)
{
	uint8_t start[4] = { 0 };

	if (!size && !known)
		return fail(EBADMSG, "the image is empty");
	for (size_t i = 0; i < ARRAY_SIZE(codecs); i++) {
		decoding->codec = codecs[i];
		decoding->state = &decoding->states[i];
		if (known ? codecs[i] == known : codecs[i]->probe && codecs[i]->probe(data, size))
			return 0;
	}
	for (size_t i = 0; i < ARRAY_SIZE(undecodable); i++)
		if (has_signature(data, size, undecodable[i].signature, undecodable[i].length))
			return fail(EBADMSG, "%s images can't be decoded: convert it to " DECODABLE,
				    undecodable[i].name);
	memcpy(start, data, MIN(size, sizeof(start)));
	return fail(EBADMSG, "not a " DECODABLE " image: its %zu bytes start with %08x", size,
		    load_be32(start));
}

static int name_format(const struct decoding *decoding, int err)
{
	return err == -EBADMSG ? fail_within(err, "bad %s image", decoding->codec->name) : err;
}

void decoding_free(struct decoding *decoding)
{
	if (!decoding)
		return;
	for (size_t i = 0; i < ARRAY_SIZE(codecs); i++)
		if (decoding->states[i])
			codecs[i]->free_state(decoding->states[i]);
	bytes_free(&decoding->pixels);
	free(decoding);
}

int decode_begin_as(struct decoding **decoding, const struct codec_ops *codec, const uint8_t *data,
		    size_t size, struct image_facts *facts)
{
	int err;

	if (!*decoding)
		*decoding = calloc(1, sizeof(**decoding));
	if (!*decoding)
		return fail_no_memory();
	err = choose_codec(*decoding, codec, data, size);
	if (err < 0)
		return err;
	(*decoding)->data = data;
	(*decoding)->size = size;
	*facts = (struct image_facts){ .most_shrink = 1, .orientation = 1 };
	(*decoding)->is_deep_grey = (*decoding)->may_defer = (*decoding)->keeps_ids = false;
	(*decoding)->hints = NULL;
	err = (*decoding)->codec->header(*decoding, facts);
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
	int err = decoding->codec->decode(decoding, 1, all, picture);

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
			   decoding->is_deep_grey && !decoding->keeps_ids
				   ? decode_deep_grey(decoding, part, picture)
				   : decoding->codec->decode(decoding, shrink, part, picture));
}

double decode_aliasing(const struct decoding *decoding)
{
	return decoding->aliasing;
}
