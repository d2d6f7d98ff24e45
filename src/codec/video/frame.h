/* A decoded frame, as codec_video_frame takes it. */
#pragma once

#include "codec/media/ffmpeg.h"

#ifdef HAS_FFMPEG

struct video_frame {
	AVFrame *frame;
	uint32_t orientation; /* EXIF's */
};

static inline bool frame_is_interlaced(const AVFrame *frame)
{
#ifdef AV_FRAME_FLAG_INTERLACED
	return frame->flags & AV_FRAME_FLAG_INTERLACED;
#else
	return frame->interlaced_frame;
#endif
}

uint32_t stream_orientation(const AVStream *stream);

#endif
