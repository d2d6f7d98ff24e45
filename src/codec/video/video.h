/* Video files, recognised by content, to the frames that decoding them from the start gives. */
#pragma once

#include "codec/codec.h"
#include "codec/media/input.h"
#include "codec/video/frame_table.h"

/* One thread opens, reads and closes it. */
struct video {
	struct video_decoder *decoder;
	struct size size; /* as its header has it, which may be 0 by 0 */
	bool has_index;	  /* so that video_scan() reads next to nothing */
	struct frame_table frames;
};

/* -EBADMSG for any bad file, and -ELIBACC for a missing library. On failure it needs closing. */
int video_open(struct video *video, struct media_input *input);
void video_close(struct video *video);

/* Lists the packets, or none if a packet of this codec needn't make a frame. */
int video_scan(struct video *video);

/* Lists the frames: from those packets if it can, and otherwise by decoding them all. */
int video_list_frames(struct video *video);

struct frame_sink {
	/* `frame` is for codec_video_frame, in place of an image's bytes, until this returns. */
	int (*put)(struct frame_sink *sink, uint32_t number, const void *frame);
};

/* The packets proved to be no guide, so the frames were listed anew: choose them again. */
#define FRAMES_RELISTED 1

/* Puts each of the frames once, in order. Their numbers rise. */
int video_read(struct video *video, const uint32_t *numbers, size_t count, struct frame_sink *sink);

/* When its first frame is shown, in seconds on the file's timeline. NaN if that isn't known. */
int video_find_start(struct media_input *input, double *seconds);

/* Decodes all of it. */
int video_check(struct media_input *input);

extern const struct codec_ops codec_video_frame;
