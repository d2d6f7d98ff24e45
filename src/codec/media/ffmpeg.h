/* FFmpeg's libraries, from 4.4 on, which are loaded when the first file needs them. */
#pragma once

#include "base/os/library.h"

#if defined(AVFORMAT_SONAME) && defined(SWRESAMPLE_SONAME) && defined(SWSCALE_SONAME)
#define HAS_FFMPEG

#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
#include <libavutil/avstring.h>
#include <libavutil/opt.h>
#include <libavutil/pixdesc.h>

#define HAS_CHANNEL_LAYOUTS (LIBAVUTIL_VERSION_INT >= AV_VERSION_INT(57, 28, 100))
#define HAS_CODED_SIDE_DATA (LIBAVCODEC_VERSION_INT >= AV_VERSION_INT(60, 31, 100))

#if HAS_CODED_SIDE_DATA
#define SIDE_DATA_FUNCTION(X) X(av_packet_side_data_get)
#else
#define SIDE_DATA_FUNCTION(X) X(av_stream_get_side_data)
#endif

/* clang-format off */
#define FFMPEG_FUNCTIONS(X) \
	SIDE_DATA_FUNCTION(X) \
	X(av_dict_free) X(av_dict_set) X(av_frame_alloc) X(av_frame_free) X(av_freep) \
	X(av_get_bytes_per_sample) X(av_get_exact_bits_per_sample) X(av_get_packed_sample_fmt) \
	X(av_log_default_callback) X(av_log_set_callback) X(av_malloc) X(av_match_name) \
	X(av_opt_set) X(av_opt_set_int) X(av_packet_alloc) X(av_packet_free) \
	X(av_packet_get_side_data) X(av_packet_unref) X(av_pix_fmt_desc_get) \
	X(av_probe_input_buffer2) X(av_read_frame) X(av_seek_frame) X(av_strerror) \
	X(avcodec_alloc_context3) X(avcodec_descriptor_get) X(avcodec_find_decoder) \
	X(avcodec_flush_buffers) X(avcodec_free_context) X(avcodec_get_name) X(avcodec_open2) \
	X(avcodec_parameters_to_context) X(avcodec_receive_frame) X(avcodec_send_packet) \
	X(avformat_alloc_context) X(avformat_close_input) X(avformat_find_stream_info) \
	X(avformat_open_input) X(avio_alloc_context) X(avio_context_free)
/* clang-format on */

extern struct ffmpeg {
	FFMPEG_FUNCTIONS(LIBRARY_POINTER)
} ff;

int ffmpeg_load(void);

/*
 * Between these, what FFmpeg says on this thread is kept from stderr. They nest. The trainer may
 * use the same libraries, so its own messages are left alone.
 */
void ffmpeg_begin(void);
void ffmpeg_end(void);

/* Whether this context has logged an error since the last call. */
bool ffmpeg_has_complained(const void *context);

/* -EBADMSG, or -ENOMEM. The message is FFmpeg's last, or else the code's. */
int ffmpeg_fail(int code, const char *what);

#else

#define fail_without_ffmpeg() \
	fail(ELIBACC, \
	     "audio and video need FFmpeg, and ringfeed was built without it: install its " \
	     "headers (libavformat-dev, libswresample-dev and libswscale-dev on Debian and " \
	     "Ubuntu) and build ringfeed again")

#endif
