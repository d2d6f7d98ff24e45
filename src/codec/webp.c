/* A WebP's first frame, through libwebp. */
#include <webp/decode.h>

#include "codec/codec.h"

#define FIRST_CHUNK 12
#define CHUNK_HEADER 8
#define FRAME_HEADER 16

/* Chroma is interpolated from its neighbours, so the rim of a crop is not exact. */
#define CHROMA_MARGIN 2

static int check_status(VP8StatusCode status)
{
	if (status == VP8_STATUS_OK)
		return 0;
	if (status == VP8_STATUS_OUT_OF_MEMORY)
		return fail_no_memory();
	if (status == VP8_STATUS_NOT_ENOUGH_DATA || status == VP8_STATUS_SUSPENDED)
		return fail_truncated();
	return fail(EBADMSG, "its data is corrupt");
}

static struct metadata find_chunk(const struct decoding *decoding, const char *type)
{
	const uint8_t *data = decoding->data;

	for (size_t at = FIRST_CHUNK; range_fits(at, CHUNK_HEADER, decoding->size);) {
		size_t length = load_u32(data + at + 4), start = at + CHUNK_HEADER;

		if (memcmp(data + at, type, 4) == 0)
			return (struct metadata){ data + start,
						  MIN(length, decoding->size - start) };
		at = start + align_up(length, 2);
	}
	return (struct metadata){ 0 };
}

static int read_facts(struct decoding *decoding, struct image_facts *facts)
{
	WebPBitstreamFeatures features;
	int err;

	if (!range_fits(CHUNK_HEADER, load_u32(decoding->data + 4), decoding->size))
		return fail_truncated();
	err = check_status(WebPGetFeatures(decoding->data, decoding->size, &features));
	if (err < 0)
		return err;
	facts->size = (struct size){ (uint32_t)features.width, (uint32_t)features.height };
	facts->orientation = metadata_orientation(find_chunk(decoding, "EXIF"),
						  find_chunk(decoding, "XMP "));
	return check_pixel_count(facts->size);
}

/* libwebp rounds a crop's corner down to even numbers. */
static struct rect with_margin(struct rect part, const WebPBitstreamFeatures *image)
{
	uint32_t left = (part.left - MIN(part.left, CHROMA_MARGIN)) & ~1U;
	uint32_t top = (part.top - MIN(part.top, CHROMA_MARGIN)) & ~1U;
	uint32_t right = MIN(part.left + part.width + CHROMA_MARGIN, (uint32_t)image->width);
	uint32_t bottom = MIN(part.top + part.height + CHROMA_MARGIN, (uint32_t)image->height);

	return (struct rect){ left, top, right - left, bottom - top };
}

static uint32_t load_le24(const uint8_t *from)
{
	return load_le16(from) | (uint32_t)from[2] << 16;
}

/* An animation's first frame is a still image, somewhere on a black lazy image. */
static int decode_frame(struct decoding *decoding, struct rect part, struct picture *picture)
{
	struct metadata frame = find_chunk(decoding, "ANMF");
	struct picture whole, inside;
	struct rect place;
	int width, height;

	if (frame.size <= FRAME_HEADER ||
	    !WebPGetInfo(frame.data + FRAME_HEADER, frame.size - FRAME_HEADER, &width, &height))
		return fail(EBADMSG, "its first frame is missing or corrupt");
	place = (struct rect){ 2 * load_le24(frame.data), 2 * load_le24(frame.data + 3),
			       (uint32_t)width, (uint32_t)height };
	if (!range_fits(place.left, place.width, decoding->sides.width) ||
	    !range_fits(place.top, place.height, decoding->sides.height))
		return fail(EBADMSG, "its first frame lies outside it");
	if (picture_make(&whole, &decoding->pixels, decoding->sides, 4) < 0)
		return -ENOMEM;
	memset(whole.data, 0, whole.stride * whole.height);
	inside = picture_part(&whole, place);
	*picture = picture_part(&whole, part);
	if (!WebPDecodeRGBAInto(frame.data + FRAME_HEADER, frame.size - FRAME_HEADER, inside.data,
				whole.stride * whole.height - (size_t)(inside.data - whole.data),
				(int)whole.stride))
		return check_status(VP8_STATUS_BITSTREAM_ERROR);
	return 0;
}

static int decode(struct decoding *decoding, uint32_t shrink, struct rect part,
		  struct picture *picture)
{
	WebPDecoderConfig config;
	struct picture decoded;
	struct rect crop;
	int err;

	if (!WebPInitDecoderConfig(&config))
		return fail(ENOTSUP, "libwebp is not the version that ringfeed was built for");
	err = check_status(WebPGetFeatures(decoding->data, decoding->size, &config.input));
	if (err < 0)
		return err;
	if (config.input.has_animation)
		return decode_frame(decoding, part, picture);
	crop = with_margin(part, &config.input);
	if (make_part(decoding, crop, 4, &decoded) < 0)
		return -ENOMEM;
	config.options.use_cropping = 1;
	config.options.crop_left = (int)crop.left;
	config.options.crop_top = (int)crop.top;
	config.options.crop_width = (int)crop.width;
	config.options.crop_height = (int)crop.height;
	config.output.colorspace = MODE_RGBA;
	config.output.is_external_memory = 1;
	config.output.u.RGBA = (WebPRGBABuffer){ decoded.data, (int)decoded.stride,
						 decoded.stride * decoded.height };
	*picture = picture_part(&decoded, (struct rect){ part.left - crop.left, part.top - crop.top,
							 part.width, part.height });
	return check_status(WebPDecode(decoding->data, decoding->size, &config));
}

static bool probe(const uint8_t *data, size_t size)
{
	return has_signature(data, size, SIGNATURE("RIFF????WEBP"));
}

const struct codec_ops codec_webp = { "WebP", probe, read_facts, decode };
