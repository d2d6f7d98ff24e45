/* An AVIF's first frame, through libavif. */
#include "base/cleanup.h"
#include "base/os/library.h"
#include "codec/codec.h"

/* An AVIF may call itself plain HEIF, and name its own brand only in the list that follows. */
static bool probe(const uint8_t *data, size_t size)
{
	if (!has_signature(data, size, SIGNATURE("????ftyp")))
		return false;
	for (size_t at = 16; at + 4 <= MIN(size, load_be32(data)); at += 4)
		if (memcmp(data + at, "avif", 4) == 0)
			return true;
	return has_signature(data, size, SIGNATURE("????ftypavi"));
}

#ifdef AVIF_SONAME
#include <avif/avif.h>

/* clang-format off */
#define FUNCTIONS(X) \
	X(avifDecoderCreate) X(avifDecoderDestroy) X(avifDecoderNextImage) X(avifDecoderParse) \
	X(avifDecoderSetIOMemory) X(avifImageYUVToRGB) X(avifResultToString) \
	X(avifRGBImageSetDefaults)
/* clang-format on */

static struct {
	FUNCTIONS(LIBRARY_POINTER)
} lib;

static struct library library = { "AVIF images", AVIF_SONAME,
				  (const struct library_function[]){
					  FUNCTIONS(LIBRARY_FUNCTION){ 0 } } };

static int check_result(avifResult result)
{
	if (result == AVIF_RESULT_OK)
		return 0;
	if (result == AVIF_RESULT_TRUNCATED_DATA)
		return fail_truncated();
	if (result == AVIF_RESULT_NO_CODEC_AVAILABLE)
		return fail(
			ELIBACC,
			"this libavif has no AV1 decoder: install one that was built with dav1d");
	return fail(EBADMSG, "%s", lib.avifResultToString(result));
}

static void close_decoder(avifDecoder **decoder)
{
	if (*decoder)
		lib.avifDecoderDestroy(*decoder);
}

static int open_decoder(const struct decoding *decoding, bool reads_exif, avifDecoder **decoder)
{
	int err = library_load(&library);

	if (err < 0)
		return err;
	*decoder = lib.avifDecoderCreate();
	if (!*decoder)
		return fail_no_memory();
	/* Widely used encoders have broken these two rules. */
	(*decoder)->strictFlags &= ~(avifStrictFlags)(AVIF_STRICT_PIXI_REQUIRED |
						      AVIF_STRICT_CLAP_VALID);
	(*decoder)->ignoreExif = !reads_exif; /* which can fail the parse */
	return check_result(lib.avifDecoderSetIOMemory(*decoder, decoding->data, decoding->size))
		       ?: check_result(lib.avifDecoderParse(*decoder));
}

/* The container turns the image anticlockwise and then mirrors it. */
static uint32_t find_orientation(const avifImage *image)
{
	static const uint8_t orientations[3][4] = { { 1, 8, 3, 6 },
						    { 4, 5, 2, 7 },
						    { 2, 7, 4, 5 } };
	uint8_t axis = *(const uint8_t *)&image->imir; /* whose one member has had two names */

	return orientations[image->transformFlags & AVIF_TRANSFORM_IMIR ? 1 + axis % 2 : 0]
			   [image->transformFlags & AVIF_TRANSFORM_IROT ? image->irot.angle % 4
									: 0];
}

static bool has_exif_orientation(const struct decoding *decoding)
{
	scoped(close_decoder) avifDecoder *decoder = NULL;

	return open_decoder(decoding, true, &decoder) == 0 &&
	       exif_orientation(decoder->image->exif.data, decoder->image->exif.size);
}

/* As in Pillow, the container overrules EXIF's orientation, and either overrules XMP's. */
static uint32_t choose_orientation(const struct decoding *decoding, const avifImage *image)
{
	uint32_t own = find_orientation(image);
	uint32_t noted = metadata_orientation(
		(struct metadata){ 0 }, (struct metadata){ image->xmp.data, image->xmp.size });

	return own != 1 || noted == 1 || has_exif_orientation(decoding) ? own : noted;
}

static int read_facts(struct decoding *decoding, struct image_facts *facts)
{
	scoped(close_decoder) avifDecoder *decoder = NULL;
	int err = open_decoder(decoding, false, &decoder);

	if (err < 0)
		return err;
	facts->size = (struct size){ decoder->image->width, decoder->image->height };
	facts->orientation = choose_orientation(decoding, decoder->image);
	return check_pixel_count(facts->size);
}

static int decode(struct decoding *decoding, uint32_t shrink, struct rect part,
		  struct picture *picture)
{
	scoped(close_decoder) avifDecoder *decoder = NULL;
	int err = open_decoder(decoding, false, &decoder)
			  ?: check_result(lib.avifDecoderNextImage(decoder));
	struct size size = decoding->sides;
	struct picture whole;
	avifRGBImage rgb;

	if (err < 0)
		return err;
	if (decoder->image->width != size.width || decoder->image->height != size.height)
		return fail(EBADMSG, "its frame is not the size that its header gives");
	if (picture_make(&whole, &decoding->pixels, size, 4) < 0)
		return -ENOMEM;
	lib.avifRGBImageSetDefaults(&rgb, decoder->image);
	rgb.depth = 8;
	rgb.format = AVIF_RGB_FORMAT_RGBA;
	/* Left to choose, libavif may give 12 bits to a routine that only repeats the chroma. */
	if (decoder->image->depth > 10)
		rgb.chromaUpsampling = AVIF_CHROMA_UPSAMPLING_BILINEAR;
	rgb.pixels = whole.data;
	rgb.rowBytes = (uint32_t)whole.stride;
	*picture = picture_part(&whole, part);
	return check_result(lib.avifImageYUVToRGB(decoder->image, &rgb));
}

const struct codec_ops codec_avif = { "AVIF", probe, read_facts, decode };
#else
static int read_facts(struct decoding *decoding, struct image_facts *facts)
{
	return fail_built_without("AVIF images", "libavif");
}

const struct codec_ops codec_avif = { "AVIF", probe, read_facts };
#endif
