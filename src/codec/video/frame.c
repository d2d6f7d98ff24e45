/* Turns the part of a frame that the ops read into RGB, with PyAV's settings for swscale. */
#include "codec/video/frame.h"

#include "codec/codec.h"

extern const struct codec_ops codec_video_frame;

#ifdef HAS_FFMPEG

#include <libswscale/swscale.h>

/* swscale converts this many pixels at once, from and to addresses that it takes to be aligned. */
#define COLUMNS_AT_ONCE 64

/* clang-format off */
#define FUNCTIONS(X) \
	X(sws_getContext) X(sws_freeContext) X(sws_getCoefficients) X(sws_setColorspaceDetails) \
	X(sws_scale)
/* clang-format on */

static struct {
	FUNCTIONS(LIBRARY_POINTER)
} lib;

struct conversion {
	int width, height, format, matrix, range;
};

struct converter {
	struct SwsContext *context;
	struct conversion conversion;
};

static const void *find_display_matrix(const AVStream *stream)
{
#if HAS_CODED_SIDE_DATA
	const AVPacketSideData *side = ff.av_packet_side_data_get(
		stream->codecpar->coded_side_data, stream->codecpar->nb_coded_side_data,
		AV_PKT_DATA_DISPLAYMATRIX);

	return side ? side->data : NULL;
#else
	return ff.av_stream_get_side_data(stream, AV_PKT_DATA_DISPLAYMATRIX, NULL);
#endif
}

/* The matrix takes (x, y) to (ax + cy, bx + dy). Any other angle goes to the nearest right one. */
uint32_t stream_orientation(const AVStream *stream)
{
	const int32_t *matrix = find_display_matrix(stream);

	if (!matrix)
		return 1;
	int64_t a = matrix[0], b = matrix[1], c = matrix[3], d = matrix[4];

	if (labs(b) > labs(a))
		return b > 0 ? (c > 0 ? 5 : 6) : (c < 0 ? 7 : 8);
	return a < 0 ? (d < 0 ? 3 : 2) : (d < 0 ? 4 : 1);
}

static int read_facts(struct decoding *decoding, struct image_facts *facts)
{
	const struct video_frame *it = (const struct video_frame *)decoding->data;

	facts->size = (struct size){ (uint32_t)it->frame->width, (uint32_t)it->frame->height };
	facts->orientation = it->orientation;
	return check_pixel_count(facts->size);
}

static bool is_full_range(const AVFrame *frame)
{
	const AVPixFmtDescriptor *format = ff.av_pix_fmt_desc_get(frame->format);

	return frame->color_range == AVCOL_RANGE_JPEG || strncmp(format->name, "yuvj", 4) == 0 ||
	       (frame->color_range != AVCOL_RANGE_MPEG && format->nb_components < 3);
}

static int prepare(struct converter *it, struct conversion wanted)
{
	const int *matrix = lib.sws_getCoefficients(wanted.matrix);

	if (it->context && memcmp(&it->conversion, &wanted, sizeof(wanted)) == 0)
		return 0;
	lib.sws_freeContext(it->context);
	it->conversion = wanted;
	it->context = lib.sws_getContext(wanted.width, wanted.height, wanted.format, wanted.width,
					 wanted.height, AV_PIX_FMT_RGBA, SWS_BILINEAR, NULL, NULL,
					 NULL);
	if (!it->context)
		return ffmpeg_fail(AVERROR(EINVAL), "its colours cannot be converted");
	lib.sws_setColorspaceDetails(it->context, matrix, wanted.range, matrix, 1, 0, 1 << 16,
				     1 << 16);
	return 0;
}

/* Each field of an interlaced frame has colours of its own, so the two are converted apart. */
static uint32_t fields_of(const AVFrame *frame)
{
	return frame_is_interlaced(frame) && frame->height % 4 == 0 ? 2 : 1;
}

/* In 4:2:0 a pixel's colour comes from its own square of four, so a part can go alone. */
static struct rect part_to_convert(const AVFrame *frame, struct rect part)
{
	uint32_t width = (uint32_t)frame->width, height = (uint32_t)frame->height;
	uint32_t left = part.left / COLUMNS_AT_ONCE * COLUMNS_AT_ONCE, rows = 2 * fields_of(frame),
		 top = part.top / rows * rows;

	if ((frame->format != AV_PIX_FMT_YUV420P && frame->format != AV_PIX_FMT_YUVJ420P) ||
	    width % 2 || height % 2)
		return (struct rect){ 0, 0, width, height };
	return (struct rect){ left, top,
			      MIN((uint32_t)align_up(part.left + part.width, 16), width) - left,
			      (uint32_t)align_up(part.top + part.height, rows) - top };
}

static int convert_field(const struct converter *it, const AVFrame *frame, struct rect part,
			 uint32_t field, const struct picture *to)
{
	int fields = (int)fields_of(frame), strides[4];
	const uint8_t *planes[4];

	for (int i = 0; i < 4; i++) {
		/* A palette has no rows. */
		ptrdiff_t row = i && frame->format == AV_PIX_FMT_PAL8 ? 0
								      : (part.top >> !!i) + field;

		planes[i] = frame->data[i]
				    ? frame->data[i] + row * frame->linesize[i] + (part.left >> !!i)
				    : NULL;
		strides[i] = frame->linesize[i] * fields;
	}
	return lib.sws_scale(it->context, planes, strides, 0, it->conversion.height,
			     (uint8_t *[4]){ to->data + field * to->stride },
			     (int[4]){ (int)to->stride * fields });
}

static int convert_part(struct decoding *decoding, uint32_t shrink, struct rect part,
			struct picture *picture)
{
	static const struct library_function functions[] = { FUNCTIONS(LIBRARY_FUNCTION){ 0 } };
	static struct library library = { "videos", SWSCALE_SONAME, functions };
	const AVFrame *frame = ((const struct video_frame *)decoding->data)->frame;
	struct rect done = part_to_convert(frame, part);
	size_t stride = align_up(done.width + 1, COLUMNS_AT_ONCE) * 4;
	struct converter *it;
	int err = library_load(&library)
			  ?: vec_reserve(&decoding->pixels,
					 stride * (done.height + 1) + PICTURE_SLACK);

	if (err < 0)
		return err;
	if (!(it = *decoding->state) && !(it = *decoding->state = calloc(1, sizeof(*it))))
		return fail_no_memory();
	err = prepare(it, (struct conversion){ (int)done.width,
					       (int)(done.height / fields_of(frame)), frame->format,
					       (int)frame->colorspace, is_full_range(frame) });
	if (err < 0)
		return err;
	*picture = (struct picture){ decoding->pixels.at + (-(uintptr_t)decoding->pixels.at & 63),
				     stride, done.width, done.height, 4 };
	for (uint32_t field = 0; err >= 0 && field < fields_of(frame); field++)
		err = convert_field(it, frame, done, field, picture);
	*picture = picture_part(picture, (struct rect){ part.left - done.left, part.top - done.top,
							part.width, part.height });
	return err < 0 ? ffmpeg_fail(err, "its colours cannot be converted") : 0;
}

static void free_converter(void *state)
{
	lib.sws_freeContext(((struct converter *)state)->context);
	free(state);
}

const struct codec_ops codec_video_frame = { "video", NULL, read_facts, convert_part,
					     free_converter };

#else

const struct codec_ops codec_video_frame = { "video" };

#endif
