/* A decoded frame, as codec_video_frame takes it. */
#pragma once

#include "codec/media/ffmpeg.h"

#ifdef HAS_FFMPEG

struct video_frame {
	AVFrame *frame;
	uint32_t orientation; /* EXIF's */
};

uint32_t stream_orientation(const AVStream *stream);

#endif
