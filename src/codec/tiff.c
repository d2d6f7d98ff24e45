/* A TIFF's first page, through libtiff. */
#include "base/cleanup.h"
#include "base/os/library.h"
#include "codec/codec.h"

static bool is_tiff(const uint8_t *data, size_t size)
{
	return has_signature(data, size, SIGNATURE("II*\0")) ||
	       has_signature(data, size, SIGNATURE("MM\0*")) ||
	       has_signature(data, size, SIGNATURE("II+\0")) ||
	       has_signature(data, size, SIGNATURE("MM\0+"));
}

#ifdef TIFF_SONAME
#include <tiffio.h>

#define MAX_SAMPLES 8

/* A tile may be larger than its image, but a few bytes mustn't ask for gigabytes that way. */
#define MAX_SPARE_TILE_PIXELS (1 << 24)

#define HAS_OPEN_OPTIONS (TIFFLIB_VERSION >= 20221213) /* 4.5 */

/* clang-format off */
#if HAS_OPEN_OPTIONS
#define OPENING_FUNCTIONS(X) \
	X(TIFFClientOpenExt) X(TIFFOpenOptionsAlloc) X(TIFFOpenOptionsFree) \
	X(TIFFOpenOptionsSetErrorHandlerExtR) X(TIFFOpenOptionsSetWarningHandlerExtR)
#else
#define OPENING_FUNCTIONS(X) X(TIFFClientOpen) X(TIFFSetErrorHandler) X(TIFFSetWarningHandler)
#endif

#define FUNCTIONS(X) \
	OPENING_FUNCTIONS(X) X(TIFFClose) X(TIFFComputeStrip) X(TIFFComputeTile) X(TIFFGetField) \
	X(TIFFGetFieldDefaulted) X(TIFFIsTiled) X(TIFFReadEncodedStrip) X(TIFFReadEncodedTile) \
	X(TIFFRGBAImageBegin) X(TIFFRGBAImageEnd) X(TIFFRGBAImageGet)
/* clang-format on */

static struct {
	FUNCTIONS(LIBRARY_POINTER)
} lib;

struct reader {
	const struct decoding *decoding;
	TIFF *tiff;
	uint64_t at;
	bool is_truncated;
	char error[256]; /* the first */

	struct size size, block; /* a block is a strip or a tile */
	uint16_t bits, samples, photometric;
	bool is_planar, is_premultiplied;
};

/* libtiff passes over a tag that was cut off, even the palette, so that is noticed here. */
static tmsize_t read_bytes(thandle_t handle, void *to, tmsize_t size)
{
	struct reader *reader = handle;

	if (!range_fits(reader->at, (uint64_t)size, reader->decoding->size)) {
		reader->is_truncated = true;
		return 0;
	}
	memcpy(to, reader->decoding->data + reader->at, (size_t)size);
	reader->at += (uint64_t)size;
	return size;
}

static toff_t size_of(thandle_t handle)
{
	return ((struct reader *)handle)->decoding->size;
}

static toff_t seek(thandle_t handle, toff_t offset, int whence)
{
	struct reader *reader = handle;

	reader->at = offset + (whence == SEEK_CUR   ? reader->at
			       : whence == SEEK_END ? size_of(handle)
						    : 0);
	return reader->at;
}

static int map(thandle_t handle, void **data, toff_t *size)
{
	*data = (void *)((struct reader *)handle)->decoding->data;
	*size = size_of(handle);
	return true;
}

static void unmap(thandle_t handle, void *data, toff_t size)
{
}

static int close_nothing(thandle_t handle)
{
	return 0;
}

static void note_error(struct reader *reader, const char *format, va_list arguments)
{
	if (reader && !*reader->error)
		vsnprintf(reader->error, sizeof(reader->error), format, arguments);
}

#if HAS_OPEN_OPTIONS
#define set_handlers NULL

/* True keeps the message from the process's handlers. A warning comes with no reader. */
static int on_message(TIFF *tiff, void *reader, const char *module, const char *format,
		      va_list arguments)
{
	note_error(reader, format, arguments);
	return true;
}

static int open_tiff(struct reader *reader, const char *mode)
{
	TIFFOpenOptions *options = lib.TIFFOpenOptionsAlloc();

	if (!options)
		return fail_no_memory();
	lib.TIFFOpenOptionsSetErrorHandlerExtR(options, on_message, reader);
	lib.TIFFOpenOptionsSetWarningHandlerExtR(options, on_message, NULL);
	reader->tiff = lib.TIFFClientOpenExt("image", mode, reader, read_bytes, read_bytes, seek,
					     close_nothing, size_of, map, unmap, options);
	lib.TIFFOpenOptionsFree(options);
	return 0;
}
#else
/* The handlers are the whole process's, so other users' messages go on to the earlier ones. */
static _Thread_local struct reader *current;
static TIFFErrorHandler earlier_on_error, earlier_on_warning;

static void on_error(const char *module, const char *format, va_list arguments)
{
	if (current)
		note_error(current, format, arguments);
	else if (earlier_on_error)
		earlier_on_error(module, format, arguments);
}

static void on_warning(const char *module, const char *format, va_list arguments)
{
	if (!current && earlier_on_warning)
		earlier_on_warning(module, format, arguments);
}

static void set_handlers(void)
{
	earlier_on_error = lib.TIFFSetErrorHandler(on_error);
	earlier_on_warning = lib.TIFFSetWarningHandler(on_warning);
}

static int open_tiff(struct reader *reader, const char *mode)
{
	current = reader;
	reader->tiff = lib.TIFFClientOpen("image", mode, reader, read_bytes, read_bytes, seek,
					  close_nothing, size_of, map, unmap);
	return 0;
}
#endif

static struct library library = {
	"TIFF images", TIFF_SONAME,
	(const struct library_function[]){ FUNCTIONS(LIBRARY_FUNCTION){ 0 } }, set_handlers
};

static void reader_close(struct reader *reader)
{
	if (reader->tiff)
		lib.TIFFClose(reader->tiff);
#if !HAS_OPEN_OPTIONS
	current = NULL;
#endif
}

/* Some codecs report an error, make up the rest of a row and succeed. */
static int check(const struct reader *reader, bool succeeded)
{
	if (reader->is_truncated)
		return fail_truncated();
	if (*reader->error || !succeeded)
		return fail(EBADMSG, "%s", *reader->error ? reader->error : "its data is corrupt");
	return 0;
}

static uint16_t short_tag(const struct reader *reader, uint32_t tag, uint16_t fallback)
{
	uint16_t value;

	return lib.TIFFGetField(reader->tiff, tag, &value) ? value : fallback;
}

static uint32_t long_tag(const struct reader *reader, uint32_t tag)
{
	uint32_t value;

	return lib.TIFFGetFieldDefaulted(reader->tiff, tag, &value) ? value : 0;
}

static bool is_grey(const struct reader *reader)
{
	return reader->photometric == PHOTOMETRIC_MINISBLACK ||
	       reader->photometric == PHOTOMETRIC_MINISWHITE;
}

static int read_samples(struct reader *reader)
{
	uint16_t format = short_tag(reader, TIFFTAG_SAMPLEFORMAT, SAMPLEFORMAT_UINT);
	uint16_t extra_count = 0, *extras;

	reader->bits = short_tag(reader, TIFFTAG_BITSPERSAMPLE, 1);
	reader->samples = short_tag(reader, TIFFTAG_SAMPLESPERPIXEL, 1);
	reader->photometric = short_tag(reader, TIFFTAG_PHOTOMETRIC, UINT16_MAX);
	reader->is_planar = short_tag(reader, TIFFTAG_PLANARCONFIG, 0) == PLANARCONFIG_SEPARATE;
	lib.TIFFGetField(reader->tiff, TIFFTAG_EXTRASAMPLES, &extra_count, &extras);
	reader->is_premultiplied = reader->photometric == PHOTOMETRIC_RGB && reader->samples > 3 &&
				   extra_count && extras[0] == EXTRASAMPLE_ASSOCALPHA;

	if (lib.TIFFGetField(reader->tiff, TIFFTAG_DNGVERSION, &(uint8_t *){ NULL }))
		return fail(EBADMSG,
			    "it is a camera's raw DNG: develop it to JPEG, PNG or plain TIFF");
	/* libtiff's idea of these is a mean of over 10 levels from colour management's. */
	if (reader->photometric >= PHOTOMETRIC_CIELAB && reader->photometric <= PHOTOMETRIC_ITULAB)
		return fail(EBADMSG,
			    "its colours are L*a*b*: convert it to RGB, or leave out image "
			    "and decode it in a transform");
	if (reader->bits > 16 || (format != SAMPLEFORMAT_UINT && format != SAMPLEFORMAT_VOID))
		return fail(
			EBADMSG,
			"its samples are %u-bit %s, with no set black and white: convert it to "
			"8 or 16 unsigned bits, or leave out image and decode it in a transform",
			reader->bits,
			format == SAMPLEFORMAT_IEEEFP ? "floats"
			: format == SAMPLEFORMAT_INT  ? "signed integers"
						      : "numbers");
	if (reader->samples > (is_grey(reader) ? 2 : MAX_SAMPLES))
		return fail(EBADMSG,
			    "it has %u bands that aren't marked as colours: convert it to RGB, or "
			    "leave out image and decode it in a transform",
			    reader->samples);
	return 0;
}

static int read_sizes(struct reader *reader)
{
	struct size *size = &reader->size, *block = &reader->block;

	*size = (struct size){ long_tag(reader, TIFFTAG_IMAGEWIDTH),
			       long_tag(reader, TIFFTAG_IMAGELENGTH) };
	if (check_pixel_count(*size) < 0)
		return -EBADMSG;
	if (lib.TIFFIsTiled(reader->tiff))
		*block = (struct size){ long_tag(reader, TIFFTAG_TILEWIDTH),
					long_tag(reader, TIFFTAG_TILELENGTH) };
	else
		*block = (struct size){ size->width,
					MIN(long_tag(reader, TIFFTAG_ROWSPERSTRIP), size->height) };
	if ((uint64_t)block->width * block->height >
	    (uint64_t)size->width * size->height + MAX_SPARE_TILE_PIXELS)
		return fail(EBADMSG, "its tiles of %u by %u are far larger than it is",
			    block->width, block->height);
	return check_pixel_count(*block);
}

/* Tags are checked through read_bytes(). Pixels are mapped, or some versions refuse small tiles. */
static int reader_open(struct reader *reader, bool maps)
{
	int err = library_load(&library) ?: open_tiff(reader, maps ? "r" : "rm");

	if (err < 0)
		return err;
	/* A bad value in a tag that doesn't matter is an error too. */
	if (reader->tiff)
		*reader->error = 0;
	return check(reader, reader->tiff) ?: read_samples(reader) ?: read_sizes(reader);
}

static int read_facts(struct decoding *decoding, struct image_facts *facts)
{
	scoped(reader_close) struct reader reader = { decoding };
	int err = reader_open(&reader, false);
	const uint8_t *xmp;
	uint32_t xmp_size;

	if (err < 0)
		return err;
	decoding->is_deep_grey = is_grey(&reader) && reader.bits == 16;
	facts->size = reader.size;
	facts->orientation = short_tag(&reader, TIFFTAG_ORIENTATION, 0);
	if (!facts->orientation &&
	    lib.TIFFGetField(reader.tiff, TIFFTAG_XMLPACKET, &xmp_size, &xmp))
		facts->orientation = metadata_orientation((struct metadata){ 0 },
							  (struct metadata){ xmp, xmp_size });
	if (facts->orientation < 1 || facts->orientation > 8)
		facts->orientation = 1;
	return 0;
}

/*
 * libtiff's own conversion would multiply these by their alpha, and it garbles the last tile in a
 * row of 16-bit grey.
 */
static bool is_plain(const struct reader *reader)
{
	return (reader->bits == 8 || reader->bits == 16) &&
	       (is_grey(reader) ||
		(reader->photometric == PHOTOMETRIC_RGB && reader->samples >= 3));
}

static size_t block_row_bytes(const struct reader *reader)
{
	return (size_t)reader->block.width * (reader->is_planar ? 1 : reader->samples) *
	       reader->bits / 8;
}

/* Samples come in the host's order, so the high byte of 16 bits is the second. */
static void copy_channel(const struct reader *reader, const uint8_t *block, size_t channel,
			 struct picture to)
{
	size_t sample_size = reader->bits / 8, row_bytes = block_row_bytes(reader);
	size_t step = row_bytes / reader->block.width;
	uint8_t inversion = reader->photometric == PHOTOMETRIC_MINISWHITE ? 0xff : 0;
	size_t kept = to.pixel_size == 2 ? 2 : 1;

	block += (reader->is_planar ? 0 : channel * sample_size) + sample_size - kept;
	for (size_t y = 0; y < to.height; y++)
		for (size_t i = 0; i < kept; i++)
			for (size_t x = 0; x < to.width; x++)
				to.data[y * to.stride + x * to.pixel_size + channel + i] =
					block[y * row_bytes + x * step + i] ^ inversion;
}

static int read_block(struct reader *reader, struct rect place, uint16_t plane, uint8_t *block)
{
	tmsize_t size = (tmsize_t)(block_row_bytes(reader) * place.height);
	TIFF *tiff = reader->tiff;

	if (lib.TIFFIsTiled(tiff))
		return check(reader,
			     lib.TIFFReadEncodedTile(
				     tiff,
				     lib.TIFFComputeTile(tiff, place.left, place.top, 0, plane),
				     block, size) == size);
	return check(reader,
		     lib.TIFFReadEncodedStrip(tiff, lib.TIFFComputeStrip(tiff, place.top, plane),
					      block, size) == size);
}

static void divide_by_alpha(const struct picture *picture)
{
	uint8_t *pixel = picture->data, *end = pixel + picture->height * picture->stride;

	for (; pixel < end; pixel += 4)
		for (int i = 0; i < 3; i++)
			pixel[i] = pixel[3] ? (uint8_t)MIN(pixel[i] * 255 / pixel[3], 255) : 0;
}

static int read_plain(struct reader *reader, const struct picture *picture)
{
	uint16_t channels = is_grey(reader) ? 1 : 3 + reader->is_premultiplied;
	scoped_free uint8_t *block = calloc(reader->block.height, block_row_bytes(reader));

	if (!block)
		return fail_no_memory();
	for (uint32_t top = 0; top < picture->height; top += reader->block.height) {
		for (uint32_t left = 0; left < picture->width; left += reader->block.width) {
			struct rect place = { left, top,
					      MIN(reader->block.width, picture->width - left),
					      MIN(reader->block.height, picture->height - top) };

			for (uint16_t i = 0; i < channels; i++) {
				if ((i == 0 || reader->is_planar) &&
				    read_block(reader, place, i, block) < 0)
					return -EBADMSG;
				copy_channel(reader, block, i, picture_part(picture, place));
			}
		}
	}
	if (reader->is_premultiplied)
		divide_by_alpha(picture);
	return 0;
}

/* Palettes, inks, YCbCr, and fewer than 8 bits. */
static int read_converted(struct reader *reader, const struct picture *picture)
{
	char message[1024];
	TIFFRGBAImage image;
	bool succeeded;

	if (!lib.TIFFRGBAImageBegin(&image, reader->tiff, true, message))
		return fail(EBADMSG, "%s", message);
	image.req_orientation = image.orientation; /* which leaves the pixels as they are stored */
	succeeded = lib.TIFFRGBAImageGet(&image, (uint32_t *)picture->data, picture->width,
					 picture->height);
	lib.TIFFRGBAImageEnd(&image);
	return check(reader, succeeded);
}

static int decode(struct decoding *decoding, uint32_t shrink, struct rect part,
		  struct picture *picture)
{
	scoped(reader_close) struct reader reader = { decoding };
	struct picture whole;
	int err = reader_open(&reader, true);

	if (err < 0)
		return err;
	if (decoding->keeps_ids &&
	    (reader.photometric == PHOTOMETRIC_PALETTE || is_grey(&reader))) {
		if (reader.bits != 8 && !decoding->is_deep_grey)
			return fail(EBADMSG, "a mask of %u bits cannot be read; save it as a PNG",
				    reader.bits);
		reader.photometric = PHOTOMETRIC_MINISBLACK;
	}
	if (picture_make(&whole, &decoding->pixels, reader.size,
			 is_plain(&reader) && is_grey(&reader) ? reader.bits / 8U : 4) < 0)
		return -ENOMEM;
	*picture = picture_part(&whole, part);
	return is_plain(&reader) ? read_plain(&reader, &whole) : read_converted(&reader, &whole);
}

const struct codec_ops codec_tiff = { "TIFF", is_tiff, read_facts, decode };
#else
static int read_facts(struct decoding *decoding, struct image_facts *facts)
{
	return fail_built_without("TIFF images", "libtiff");
}

const struct codec_ops codec_tiff = { "TIFF", is_tiff, read_facts };
#endif
