#include "codec/media/container.h"

#ifdef HAS_FFMPEG

#include "codec/media/framing.h"

/* Not playlists, concat scripts or anything else that stands for other files. */
#define DEMUXERS \
	"wav,w64,aiff,caf,au,nistsphere,flac,mp3,aac,ogg,mov,matroska,avi,mpegts,mpeg,flv,asf,gif"

#define BUFFER_SIZE (32 * KIB)
#define WAV_PACKET (64 * KIB)

/* A demuxer that goes round in circles, or makes packets of nothing, runs out of one of these. */
#define MOST_PASSES 16
#define MAX_PACKETS (1 << 24)

static bool is_for_buffer(const struct container *it, const uint8_t *to)
{
	return (uintptr_t)to - (uintptr_t)it->io->buffer < (uintptr_t)it->io->buffer_size;
}

static int read_bytes(void *context, uint8_t *to, int length)
{
	struct container *it = context;
	long got = (long)MIN((uint64_t)length, it->input->size - MIN(it->at, it->input->size));

	if (it->error)
		return AVERROR_EXIT;
	if (!(it->skips_payloads && it->is_mp4) || is_for_buffer(it, to))
		got = media_read(it->input, to, (size_t)length, it->at);
	if (got > 0 && (uint64_t)got > it->bytes_left)
		got = fail(EBADMSG, "it is damaged: reading it never comes to an end");
	if (got <= 0) {
		it->error = (int)got;
		return got ? AVERROR_EXIT : AVERROR_EOF;
	}
	it->at += (uint64_t)got;
	it->bytes_left -= (uint64_t)got;
	return (int)got;
}

static int64_t seek_bytes(void *context, int64_t offset, int whence)
{
	struct container *it = context;

	if (whence == AVSEEK_SIZE)
		return (int64_t)it->input->size;
	if (whence != SEEK_SET || offset < 0)
		return AVERROR(EINVAL);
	it->at = (uint64_t)offset;
	return offset;
}

static int refuse_to_open(AVFormatContext *format, AVIOContext **io, const char *url, int flags,
			  AVDictionary **options)
{
	return AVERROR(EPERM);
}

static int fail_with(const struct container *it, int code, const char *what)
{
	return it->error ?: ffmpeg_fail(code, what);
}

static int open_format(struct container *it)
{
	__typeof__(it->format->iformat) demuxer = NULL;
	AVDictionary *options = NULL;
	int code = ff.av_probe_input_buffer2(it->io, (void *)&demuxer, "", NULL, 0, 0);

	if (code < 0)
		return it->error ?: fail(EBADMSG, "it is no audio or video file that FFmpeg knows");
	snprintf(it->demuxer, sizeof(it->demuxer), "%.*s", (int)strcspn(demuxer->name, ","),
		 demuxer->name);
	it->is_mp4 = container_is(it, "mov");
	if (!container_is(it, DEMUXERS))
		return fail(EBADMSG, "it is in FFmpeg's format %s, which ringfeed doesn't read",
			    demuxer->name);
	if (!(it->format = ff.avformat_alloc_context()))
		return fail_no_memory();
	it->format->pb = it->io;
	it->format->io_open = refuse_to_open;
	/* These store whole frames and their times, so FFmpeg needn't look inside or guess. */
	if (container_is(it, "mov,matroska,avi"))
		it->format->flags |= AVFMT_FLAG_NOPARSE | AVFMT_FLAG_NOFILLIN;
	ff.av_dict_set(&options, "protocol_whitelist", "none", 0);
	/* A WAV file's first packets would be searched for other codecs, at great cost. */
	if (container_is(it, "wav,w64")) {
		ff.av_dict_set(&options, "max_probe_packets", "1", 0);
		ff.av_dict_set(&options, "max_size", "1024", 0);
	}
	code = ff.avformat_open_input(&it->format, "", demuxer, &options);
	ff.av_dict_free(&options);
	if (code >= 0 && it->format->ctx_flags & AVFMTCTX_NOHEADER)
		code = ff.avformat_find_stream_info(it->format, NULL);
	return code < 0 ? fail_with(it, code, "its header is damaged") : it->error;
}

static int choose_stream(struct container *it, enum AVMediaType type)
{
	for (unsigned i = 0; i < it->format->nb_streams; i++) {
		AVStream *stream = it->format->streams[i];
		bool is_cover = stream->disposition & AV_DISPOSITION_ATTACHED_PIC;

		it->has_video |= stream->codecpar->codec_type == AVMEDIA_TYPE_VIDEO && !is_cover;
		if (!it->stream && stream->codecpar->codec_type == type && !is_cover)
			it->stream = stream;
		else
			stream->discard = AVDISCARD_ALL;
	}
	if (!it->stream)
		return fail(EBADMSG, "it has no %s",
			    type == AVMEDIA_TYPE_AUDIO ? "audio" : "video");
	/* Each packet is then one read of just its own bytes. */
	it->io->direct = it->is_mp4;
	return 0;
}

int container_open(struct container *container, struct media_input *input, enum AVMediaType type)
{
	int err = ffmpeg_load();
	uint8_t *buffer;

	*container = (struct container){ 0 };
	if (err < 0 || (err = framing_check(input)) < 0)
		return err;
	ffmpeg_begin();
	container->input = input;
	container->bytes_left = MOST_PASSES * input->size + GIB;
	container->packets_left = MAX_PACKETS;
	container->packet = ff.av_packet_alloc();
	if ((buffer = ff.av_malloc(BUFFER_SIZE)) &&
	    !(container->io = ff.avio_alloc_context(buffer, BUFFER_SIZE, 0, container, read_bytes,
						    NULL, seek_bytes)))
		ff.av_freep((void *)&buffer);
	if (!container->io || !container->packet)
		return fail_no_memory();
	return open_format(container) ?: choose_stream(container, type);
}

void container_close(struct container *container)
{
	if (!container->input)
		return;
	ff.av_packet_free(&container->packet);
	ff.avformat_close_input(&container->format);
	if (container->io)
		ff.av_freep((void *)&container->io->buffer);
	ff.avio_context_free(&container->io);
	ffmpeg_end();
	*container = (struct container){ 0 };
}

int container_read(struct container *container)
{
	AVPacket *packet = container->packet;
	int code;

	ffmpeg_has_complained(container->format);
	do {
		ff.av_packet_unref(packet);
		if (!container->packets_left--)
			return fail(EBADMSG, "it has more than the limit of %d packets",
				    MAX_PACKETS);
		code = ff.av_read_frame(container->format, packet);
	} while (code >= 0 && (packet->stream_index != container->stream->index || !packet->size));
	if (container->packets_left == MAX_PACKETS - 1 && container_is(container, "wav,w64"))
		ff.av_opt_set_int(container->format->priv_data, "max_size", WAV_PACKET, 0);
	/* A demuxer that passes over damage only says so. */
	if (container->error || (code < 0 && code != AVERROR_EOF) ||
	    ffmpeg_has_complained(container->format))
		return fail_with(container, code, "it is damaged");
	return code >= 0;
}

int container_seek(struct container *container, int64_t timestamp)
{
	int code = ff.av_seek_frame(container->format, container->stream->index, timestamp,
				    AVSEEK_FLAG_BACKWARD);

	return container->error ?: code >= 0;
}

int container_open_decoder(const struct container *container, AVCodecContext **decoder)
{
	const AVCodecParameters *parameters = container->stream->codecpar;
	const AVCodec *codec = ff.avcodec_find_decoder(parameters->codec_id);
	int code;

	if (!codec)
		return fail(EBADMSG, "this FFmpeg has no decoder for its codec, %s",
			    ff.avcodec_get_name(parameters->codec_id));
	if (!(*decoder = ff.avcodec_alloc_context3(codec)))
		return fail_no_memory();
	code = ff.avcodec_parameters_to_context(*decoder, parameters);
	(*decoder)->pkt_timebase = container->stream->time_base;
	(*decoder)->thread_count = 1;
	(*decoder)->max_pixels = MAX_FRAME_PIXELS;
	if (parameters->codec_id == AV_CODEC_ID_FLAC)
		(*decoder)->err_recognition = AV_EF_CRCCHECK | AV_EF_EXPLODE;
	/* Otherwise it guesses how far frames are reordered, and drops one if it guessed low. */
	if (parameters->codec_id == AV_CODEC_ID_H264 && parameters->video_delay)
		(*decoder)->strict_std_compliance = FF_COMPLIANCE_STRICT;
	if (code < 0 || (code = ff.avcodec_open2(*decoder, codec, NULL)) < 0)
		return ffmpeg_fail(code, "its header is damaged");
	return 0;
}

#endif
