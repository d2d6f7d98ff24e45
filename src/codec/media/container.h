/* One stream's packets, from bytes that are all that FFmpeg can reach. */
#pragma once

#include "codec/media/ffmpeg.h"
#include "codec/media/input.h"

#define MAX_FRAME_PIXELS (1 << 26) /* 8192 by 8192 */

#ifdef HAS_FFMPEG

/* It mustn't be moved, and one thread opens and closes it. */
struct container {
	struct media_input *input;
	AVIOContext *io;
	AVFormatContext *format;
	AVStream *stream;
	AVPacket *packet;

	uint64_t at, bytes_left, packets_left;
	int error;	  /* that a read met, and whose message is the last error */
	char demuxer[32]; /* the first of its names */
	bool is_mp4, has_video;
	bool skips_payloads; /* the caller may set this, if it looks only at timestamps and sizes */
};

static inline bool container_is(const struct container *container, const char *demuxers)
{
	return ff.av_match_name(container->demuxer, demuxers);
}

/* Takes the first stream of that type. On failure it still needs closing. */
int container_open(struct container *container, struct media_input *input, enum AVMediaType type);
void container_close(struct container *container);

/* Returns 1 with the next in `packet`, or 0 at the end. */
int container_read(struct container *container);

/* Goes to a key frame near the timestamp. Returns whether it did, or an error of the input's. */
int container_seek(struct container *container, int64_t timestamp);

/* It has one thread, and stops at damage. On failure it still needs freeing. */
int container_open_decoder(const struct container *container, AVCodecContext **decoder);

#endif
