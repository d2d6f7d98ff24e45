/* Any audio through FFmpeg. Samples are counted as they come, but a soundtrack keeps time. */
#include "base/cleanup.h"
#include "codec/audio/decoder.h"
#include "codec/media/container.h"

#ifdef HAS_FFMPEG

/* MP3's bit reservoir, and the state of Opus and AAC, take up to this long to be restored. */
#define PREROLL_SECONDS 1

/* The encoder's delay and padding, which an MP3 file's count of frames takes in. */
#define DECLARED_SLACK 4608

/* How far a soundtrack may stray from its timestamps, in seconds. */
#define MOST_DRIFT 0.1

enum timeline {
	TIMELINE_UNSEEN,
	TIMELINE_EXACT, /* each packet's timestamp is the place of its first sample */
	TIMELINE_INEXACT,
};

struct track {
	struct container container;
	AVCodecContext *decoder;
	AVFrame *frame;
	bool is_pcm, keeps_time;
	enum timeline timeline;
	int64_t origin;	   /* the first sample's timestamp */
	int64_t skip_to;   /* packets before this timestamp are passed over */
	int64_t heed_from; /* and those before this only restore the decoder's state */
	int64_t last_time; /* of a soundtrack's latest frame */
	double shift;	   /* in samples, since its timestamps last began again */
};

static uint32_t channels_of(const AVFrame *frame)
{
#if HAS_CHANNEL_LAYOUTS
	return (uint32_t)frame->ch_layout.nb_channels;
#else
	return (uint32_t)frame->channels;
#endif
}

static int64_t to_samples(const struct sound *sound, int64_t time)
{
	AVRational base = ((struct track *)sound->state)->container.stream->time_base;

	return (int64_t)((__int128)time * base.num * sound->rate / base.den);
}

static int64_t to_timestamp(const struct sound *sound, uint64_t sample)
{
	const struct track *it = sound->state;
	AVRational base = it->container.stream->time_base;

	return (int64_t)(it->origin + (__int128)sample * base.den / base.num / sound->rate);
}

static bool resolves_samples(const struct sound *sound)
{
	const struct track *it = sound->state;
	AVRational base = it->container.stream->time_base;

	return it->origin != AV_NOPTS_VALUE && base.num == 1 && base.den % (int)sound->rate == 0;
}

/* An MP3 file may end in a tag, and a stream of PCM in part of a sample. Returns 0 at the end. */
static int forgive_last(struct track *it, int code)
{
	int err = ffmpeg_fail(code, "it is damaged");

	return (it->is_pcm || it->decoder->codec_id == AV_CODEC_ID_MP3) &&
			       container_read(&it->container) == 0
		       ? 0
		       : err;
}

/* What lies between an MP3 file's frames, or after them, comes as packets too. */
static bool is_no_frame(const struct track *it, const AVPacket *packet)
{
	return it->decoder->codec_id == AV_CODEC_ID_MP3 && !it->container.is_mp4 &&
	       (packet->size < 4 || packet->data[0] != 0xff);
}

/* As where files have been joined. */
static bool is_tag(const struct track *it, const AVPacket *packet)
{
	return is_no_frame(it, packet) && packet->size >= 3 &&
	       (memcmp(packet->data, "ID3", 3) == 0 || memcmp(packet->data, "TAG", 3) == 0);
}

/* Returns 1 with the next in `frame`, or 0 at the end. */
static int next_frame(struct track *it)
{
	const AVPacket *packet = it->container.packet;
	int code, result;

	while ((code = ff.avcodec_receive_frame(it->decoder, it->frame)) == AVERROR(EAGAIN)) {
		while ((result = container_read(&it->container)) > 0 &&
		       (packet->pts < it->skip_to || is_tag(it, packet)))
			;
		if (result < 0)
			return result;
		if (result && packet->flags & AV_PKT_FLAG_CORRUPT && !it->is_pcm)
			return fail(EBADMSG, "it is damaged or truncated");
		code = ff.avcodec_send_packet(it->decoder, result ? packet : NULL);
		if (code < 0 && (!result || packet->pts >= it->heed_from))
			break;
	}
	return code == AVERROR_EOF ? 0 : code < 0 ? forgive_last(it, code) : 1;
}

/* Only the first frame tells the rate for sure, since HE-AAC doubles that of its header. */
static int open_track(struct sound *sound)
{
	struct track *it = sound->state = calloc(1, sizeof(*it));
	const AVStream *stream;
	int result;

	if (!it)
		return fail_no_memory();
	result = container_open(&it->container, sound->input, AVMEDIA_TYPE_AUDIO)
			 ?: container_open_decoder(&it->container, &it->decoder);
	if (result < 0)
		return result;
	if (!(it->frame = ff.av_frame_alloc()))
		return fail_no_memory();
	stream = it->container.stream;
	it->skip_to = it->heed_from = INT64_MIN;
	it->is_pcm = it->decoder->codec_id >= AV_CODEC_ID_PCM_S16LE &&
		     it->decoder->codec_id < AV_CODEC_ID_ADPCM_IMA_QT;
	if ((result = next_frame(it)) <= 0)
		return result ?: fail(EBADMSG, "it has no samples");
	sound->rate = (uint32_t)it->frame->sample_rate;
	sound->channels = channels_of(it->frame);
	it->origin = it->last_time = it->frame->pts;
	/* Other containers' timestamps are only estimates from a count of bytes or frames. */
	it->keeps_time = it->container.has_video && it->origin != AV_NOPTS_VALUE &&
			 container_is(&it->container, "mov,matroska,mpegts,flv");
	sound->start = it->origin == AV_NOPTS_VALUE
			       ? NAN
			       : (double)it->origin * av_q2d(stream->time_base);
	if (it->is_pcm && container_is(&it->container, "wav") && sound->rate &&
	    resolves_samples(sound) && stream->duration > 0) {
		it->timeline = TIMELINE_EXACT;
		sound->length = (uint64_t)to_samples(sound, stream->duration);
	}
	return 1;
}

static int64_t samples_cut_from_end(const AVPacket *packet)
{
	const uint8_t *skips = ff.av_packet_get_side_data(packet, AV_PKT_DATA_SKIP_SAMPLES, NULL);

	return skips ? load_u32(skips + 4) : 0;
}

/* The codecs whose frames are all as long, whatever the container says of the last. */
static bool has_even_frames(enum AVCodecID codec)
{
	return codec == AV_CODEC_ID_MP3 || codec == AV_CODEC_ID_AAC;
}

/* Returns whether the packets follow each other without a gap, and then where they end. */
static int scan_packets(const struct sound *sound, int64_t *end)
{
	const struct track *it = sound->state;
	scoped(container_close) struct container container = { 0 };
	bool is_even = has_even_frames(it->decoder->codec_id);
	int64_t next = AV_NOPTS_VALUE, usual = 0, cut = 0;
	int result = container_open(&container, sound->input, AVMEDIA_TYPE_AUDIO);

	container.skips_payloads = true;
	while (result >= 0 && (result = container_read(&container)) > 0) {
		const AVPacket *packet = container.packet;

		usual = usual ?: packet->duration;
		if (packet->pts == AV_NOPTS_VALUE || is_no_frame(it, packet) ||
		    (next != AV_NOPTS_VALUE && packet->pts != next) ||
		    (packet->flags & AV_PKT_FLAG_DISCARD && packet->pts >= it->origin) ||
		    __builtin_add_overflow(packet->pts, is_even ? usual : packet->duration, &next))
			return false;
		/* Ogg has already taken it off the duration. */
		cut += is_even ? samples_cut_from_end(packet) : 0;
	}
	if (result < 0 || __builtin_sub_overflow(next, it->origin, end))
		return MIN(result, 0);
	*end = to_samples(sound, *end) - cut;
	return *end > 0;
}

/* Sets the length too, if the timestamps are exact. */
static int look_at_timeline(struct sound *sound)
{
	struct track *it = sound->state;
	enum AVCodecID codec = it->decoder->codec_id;
	int64_t end = 0;
	int result = 0;

	if (it->timeline != TIMELINE_UNSEEN)
		return 0;
	if (resolves_samples(sound) &&
	    (has_even_frames(codec) ||
	     (codec == AV_CODEC_ID_OPUS && container_is(&it->container, "ogg"))))
		result = scan_packets(sound, &end);
	it->timeline = result > 0 ? TIMELINE_EXACT : TIMELINE_INEXACT;
	if (result > 0)
		sound->length = (uint64_t)end;
	return MIN(result, 0);
}

/* These two have no framing that would show a cut, but may say how long they are. */
static int check_declared_length(const struct sound *sound, uint64_t length)
{
	const struct container *container = &((struct track *)sound->state)->container;
	int64_t declared = container->stream->duration;

	if (!container_is(container, "mp3,flac") || declared <= 0 ||
	    to_samples(sound, declared) <= (int64_t)length + DECLARED_SLACK)
		return 0;
	return fail(EBADMSG, "it is truncated: it has %lu samples, but should have about %ld",
		    length, to_samples(sound, declared));
}

static int measure_track(struct sound *sound)
{
	scoped(sound_close) struct sound again = { 0 };
	struct sound_window all = { .count = UNKNOWN_LENGTH };
	int err = look_at_timeline(sound);

	if (err < 0 || sound->length != UNKNOWN_LENGTH)
		return err ?: check_declared_length(sound, sound->length);
	err = sound_open(&again, sound->input) ?: sound_read(&again, &all);
	sound->length = all.end;
	return err;
}

static int describe_samples(enum AVSampleFormat format, struct channel_samples *samples)
{
	static const struct channel_samples types[] = {
		[AV_SAMPLE_FMT_U8] = { .type = SAMPLE_UINT8, .scale = 0x1p-7F },
		[AV_SAMPLE_FMT_S16] = { .type = SAMPLE_INT16, .scale = 0x1p-15F },
		[AV_SAMPLE_FMT_S32] = { .type = SAMPLE_INT32, .scale = 0x1p-31F },
		[AV_SAMPLE_FMT_FLT] = { .type = SAMPLE_FLOAT32, .scale = 1 },
		[AV_SAMPLE_FMT_DBL] = { .type = SAMPLE_FLOAT64, .scale = 1 },
	};

	if ((size_t)format >= ARRAY_SIZE(types))
		return fail(EBADMSG,
			    "its samples are 64-bit integers, which ringfeed doesn't read");
	*samples = types[format];
	return 0;
}

static int take_frame(const struct sound *sound, const AVFrame *frame, struct sound_window *window)
{
	enum AVSampleFormat packed = ff.av_get_packed_sample_fmt(frame->format);
	size_t size = (size_t)ff.av_get_bytes_per_sample(packed);
	bool is_planar = (int)packed != frame->format;
	struct channel_samples samples;

	if ((uint32_t)frame->sample_rate != sound->rate || channels_of(frame) != sound->channels)
		return fail_changing();
	if (describe_samples(packed, &samples) < 0)
		return -EBADMSG;
	samples.step = is_planar ? 1 : sound->channels;
	for (uint32_t i = 0; i < sound->channels; i++) {
		samples.data = is_planar ? frame->extended_data[i] : frame->data[0] + i * size;
		window_put(window, i, samples, (uint64_t)frame->nb_samples);
	}
	return window_advance(window, sound, (uint64_t)frame->nb_samples);
}

/* Returns as next_frame() does, with one that begins at or before the window. */
static int skip_ahead(struct sound *sound, struct sound_window *window)
{
	struct track *it = sound->state;
	uint64_t preroll = it->is_pcm ? 0 : (uint64_t)PREROLL_SECONDS * sound->rate;
	uint64_t first;
	int result;

	if (window->first <= 2 * preroll + (uint64_t)it->frame->nb_samples)
		return 1;
	if ((result = look_at_timeline(sound)) < 0 || it->timeline != TIMELINE_EXACT)
		return result ?: 1;
	first = MIN(window->first, sound->length - 1);
	first = MAX(first, preroll);
	if (it->is_pcm && (result = container_seek(&it->container, to_timestamp(sound, first))) < 0)
		return result;
	if (!it->is_pcm) {
		it->skip_to = to_timestamp(sound, first - preroll);
		it->heed_from = to_timestamp(sound, first - preroll / 4);
	}
	if ((result = next_frame(it)) <= 0)
		return result;
	if (it->frame->pts < it->origin || it->frame->pts > to_timestamp(sound, first))
		return fail(EBADMSG, "it is damaged before sample %lu", first);
	window->end = (uint64_t)to_samples(sound, it->frame->pts - it->origin);
	return 1;
}

/* Puts silence in a gap before the frame. Returns 0 if the frame overlaps those before, else 1. */
static int keep_time(const struct sound *sound, struct sound_window *window)
{
	struct track *it = sound->state;
	int64_t time = it->frame->pts;
	double ahead;

	/* Frames that were stored together may share one timestamp. */
	if (!it->keeps_time || time == AV_NOPTS_VALUE || time == it->last_time)
		return 1;
	ahead = ((double)time - (double)it->origin) * av_q2d(it->container.stream->time_base) *
			sound->rate +
		it->shift - (double)window->end;
	/* As where transport streams have been joined. */
	if (time < it->last_time) {
		it->shift -= ahead;
		ahead = 0;
	}
	it->last_time = time;
	if (fabs(ahead) <= MOST_DRIFT * sound->rate)
		return 1;
	if (ahead < 0)
		return 0;
	if (ahead > (double)MAX_MEDIA_SECONDS * sound->rate)
		return fail_too_long();
	return window_put_silence(window, sound, (uint64_t)llround(ahead)) ?: 1;
}

static int read_track(struct sound *sound, struct sound_window *window)
{
	struct track *it = sound->state;
	int result = skip_ahead(sound, window);

	for (; result > 0; result = next_frame(it)) {
		if ((result = keep_time(sound, window)) > 0)
			result = take_frame(sound, it->frame, window);
		if (result < 0 || window_is_full(window))
			return result;
	}
	return result ?: check_declared_length(sound, window->end);
}

static void close_track(struct sound *sound)
{
	struct track *it = sound->state;

	if (it->decoder) {
		ff.av_frame_free(&it->frame);
		ff.avcodec_free_context(&it->decoder);
	}
	container_close(&it->container);
	free(it);
}

const struct sound_ops sound_ffmpeg = { open_track, measure_track, read_track, close_track };

#else

static int refuse(struct sound *sound)
{
	return fail_without_ffmpeg();
}

const struct sound_ops sound_ffmpeg = { refuse };

#endif
