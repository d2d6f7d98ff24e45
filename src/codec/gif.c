/* A GIF's first frame, through giflib. */
#include "base/cleanup.h"
#include "base/os/library.h"
#include "codec/codec.h"

static bool probe(const uint8_t *data, size_t size)
{
	return has_signature(data, size, SIGNATURE("GIF8"));
}

#ifdef GIF_SONAME
#include <gif_lib.h>

/* clang-format off */
#define FUNCTIONS(X) \
	X(DGifCloseFile) X(DGifGetExtension) X(DGifGetExtensionNext) X(DGifGetImageDesc) \
	X(DGifGetLine) X(DGifGetRecordType) X(DGifOpen) X(GifErrorString)
/* clang-format on */

static struct {
	FUNCTIONS(LIBRARY_POINTER)
} lib;

static struct library library = { "GIF images", GIF_SONAME,
				  (const struct library_function[]){
					  FUNCTIONS(LIBRARY_FUNCTION){ 0 } } };

struct reader {
	const uint8_t *at, *end;
	GifFileType *gif;
	bool is_truncated;
	uint8_t background; /* as in Pillow, the frame's transparent colour or else the first */
};

static int read_bytes(GifFileType *gif, GifByteType *to, int size)
{
	struct reader *reader = gif->UserData;

	if (size > reader->end - reader->at) {
		reader->is_truncated = true;
		return 0;
	}
	memcpy(to, reader->at, (size_t)size);
	reader->at += size;
	return size;
}

static int refuse(const struct reader *reader, int code)
{
	if (reader->is_truncated)
		return fail_truncated();
	return fail(EBADMSG, "%s", lib.GifErrorString(code) ?: "its data is corrupt");
}

static void reader_close(struct reader *reader)
{
	if (reader->gif)
		lib.DGifCloseFile(reader->gif, &(int){ 0 });
}

/* A block starts with its size. */
static bool read_extension(struct reader *reader)
{
	GifByteType *block;
	int code;

	if (!lib.DGifGetExtension(reader->gif, &code, &block))
		return false;
	if (code == GRAPHICS_EXT_FUNC_CODE && block && block[0] >= 4 && block[1] & 1)
		reader->background = block[4];
	while (block)
		if (!lib.DGifGetExtensionNext(reader->gif, &block))
			return false;
	return true;
}

/* Stops at the first frame's pixels. */
static int reader_open(struct reader *reader)
{
	GifRecordType type;
	int code = 0, err = library_load(&library);

	if (err < 0)
		return err;
	reader->gif = lib.DGifOpen(reader, read_bytes, &code);
	if (!reader->gif)
		return refuse(reader, code);
	do {
		if (!lib.DGifGetRecordType(reader->gif, &type) ||
		    (type == EXTENSION_RECORD_TYPE && !read_extension(reader)))
			return refuse(reader, reader->gif->Error);
	} while (type == EXTENSION_RECORD_TYPE);
	if (type != IMAGE_DESC_RECORD_TYPE)
		return fail(EBADMSG, "it has no frame");
	return lib.DGifGetImageDesc(reader->gif) ? 0 : refuse(reader, reader->gif->Error);
}

static int read_facts(struct decoding *decoding, struct image_facts *facts)
{
	scoped(reader_close) struct reader reader = { decoding->data,
						      decoding->data + decoding->size };
	int err = reader_open(&reader);
	const GifImageDesc *frame;

	if (err < 0)
		return err;
	frame = &reader.gif->Image;
	facts->size =
		(struct size){ (uint32_t)MAX(reader.gif->SWidth, frame->Left + frame->Width),
			       (uint32_t)MAX(reader.gif->SHeight, frame->Top + frame->Height) };
	return check_pixel_count(facts->size)
		       ?: check_pixel_count(
				  (struct size){ (uint32_t)frame->Width, (uint32_t)frame->Height });
}

/* With no palette, an index is a grey. */
static void read_palette(const GifFileType *gif, bool keeps_ids, uint8_t palette[256][4])
{
	const ColorMapObject *map = keeps_ids ? NULL : gif->Image.ColorMap ?: gif->SColorMap;

	for (int i = 0; i < 256; i++) {
		memset(palette[i], map ? 0 : i, 4);
		if (map && i < map->ColorCount)
			memcpy(palette[i], &map->Colors[i], 3);
	}
}

static int read_frame(struct reader *reader, uint8_t palette[256][4], struct rect part,
		      const struct picture *picture)
{
	static const struct {
		int first, step;
	} passes[] = { { 0, 8 }, { 4, 8 }, { 2, 4 }, { 1, 2 }, { 0, 1 } };
	const GifImageDesc *frame = &reader->gif->Image;
	size_t left = MAX(part.left, (size_t)frame->Left);
	size_t right = MIN(part.left + part.width, (size_t)frame->Left + (size_t)frame->Width);
	scoped_free uint8_t *line = calloc((size_t)frame->Width, 1);

	if (!line)
		return fail_no_memory();
	for (int pass = frame->Interlace ? 0 : 4; pass < (frame->Interlace ? 4 : 5); pass++) {
		for (int y = passes[pass].first; y < frame->Height; y += passes[pass].step) {
			uint32_t row = (uint32_t)(frame->Top + y) - part.top;

			if (!lib.DGifGetLine(reader->gif, line, frame->Width))
				return refuse(reader, reader->gif->Error);
			for (size_t x = left; row < part.height && x < right; x++)
				memcpy(picture->data + row * picture->stride + (x - part.left) * 4,
				       palette[line[x - (size_t)frame->Left]], 4);
		}
	}
	return 0;
}

static int decode(struct decoding *decoding, uint32_t shrink, struct rect part,
		  struct picture *picture)
{
	scoped(reader_close) struct reader reader = { decoding->data,
						      decoding->data + decoding->size };
	uint8_t palette[256][4];
	int err = reader_open(&reader);

	if (err < 0)
		return err;
	if (make_part(decoding, part, 4, picture) < 0)
		return -ENOMEM;
	read_palette(reader.gif, decoding->keeps_ids, palette);
	for (size_t i = 0; i < (size_t)part.width * part.height; i++)
		memcpy(picture->data + 4 * i, palette[reader.background], 4);
	return read_frame(&reader, palette, part, picture);
}

const struct codec_ops codec_gif = { "GIF", probe, read_facts, decode };
#else
static int read_facts(struct decoding *decoding, struct image_facts *facts)
{
	return fail_built_without("GIF images", "libgif");
}

const struct codec_ops codec_gif = { "GIF", probe, read_facts };
#endif
