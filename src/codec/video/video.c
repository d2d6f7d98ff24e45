/*
 * Frames are reached from the key frames before them, and the packets' times say which is which.
 * What comes out is checked against that. If it differs, the frames are counted from the start.
 */
#include "codec/video/video.h"

#include "base/cleanup.h"
#include "codec/media/container.h"
#include "codec/video/frame.h"

#ifdef HAS_FFMPEG

/* An MPEG-4 packet this small only says that the last frame stays, and makes none. */
#define LARGEST_REPEAT 19

#define MOST_REORDERED 16
#define NOWHERE UINT32_MAX
#define IS_UNEXPECTED 1

struct video_decoder {
	struct container container;
	AVCodecContext *codec;
	struct video_frame out;
	uint32_t next; /* the packet that a read would give, or NOWHERE */
};

static int fail_too_many(void)
{
	return fail(EBADMSG, "it has more than the limit of %d frames", MAX_FRAMES);
}

int video_open(struct video *video, struct media_input *input)
{
	struct video_decoder *it = calloc(1, sizeof(*it));
	const AVStream *stream;
	int err;

	*video = (struct video){ it };
	if (!it)
		return fail_no_memory();
	if (!input->size)
		return fail(EBADMSG, "the video is empty");
	if ((err = container_open(&it->container, input, AVMEDIA_TYPE_VIDEO)) < 0)
		return err;
	stream = it->container.stream;
	video->size = (struct size){ (uint32_t)MAX(stream->codecpar->width, 0),
				     (uint32_t)MAX(stream->codecpar->height, 0) };
	video->has_index = it->container.is_mp4;
	video->frames.tick = av_q2d(stream->time_base);
	if ((uint64_t)video->size.width * video->size.height > MAX_FRAME_PIXELS)
		return fail(EBADMSG, "its frames of %ux%u are over the limit of %d pixels",
			    video->size.width, video->size.height, MAX_FRAME_PIXELS);
	it->out = (struct video_frame){ ff.av_frame_alloc(), stream_orientation(stream) };
	return it->out.frame ? 0 : fail_no_memory();
}

void video_close(struct video *video)
{
	struct video_decoder *it = take(video->decoder);

	if (it && it->out.frame) {
		ff.av_frame_free(&it->out.frame);
		ff.avcodec_free_context(&it->codec);
	}
	if (it)
		container_close(&it->container);
	frame_table_free(&video->frames);
	free(it);
}

static int reopen(struct video_decoder *it)
{
	struct media_input *input = it->container.input;

	if (it->next == 0)
		return 0;
	container_close(&it->container);
	it->next = 0;
	return container_open(&it->container, input, AVMEDIA_TYPE_VIDEO);
}

static bool makes_one_frame_of_each_packet(enum AVCodecID codec)
{
	const AVCodecDescriptor *descriptor = ff.avcodec_descriptor_get(codec);

	return codec == AV_CODEC_ID_H264 || codec == AV_CODEC_ID_HEVC || codec == AV_CODEC_ID_VP9 ||
	       codec == AV_CODEC_ID_AV1 || codec == AV_CODEC_ID_MPEG4 ||
	       (descriptor && descriptor->props & AV_CODEC_PROP_INTRA_ONLY);
}

static struct packet_entry entry_of(const AVPacket *packet)
{
	return (struct packet_entry){ packet->pts == AV_NOPTS_VALUE ? packet->dts : packet->pts,
				      (uint32_t)packet->size,
				      (packet->flags & AV_PKT_FLAG_KEY) != 0,
				      (packet->flags & AV_PKT_FLAG_DISCARD) != 0 };
}

int video_scan(struct video *video)
{
	struct container *container = &video->decoder->container;
	enum AVCodecID codec = container->stream->codecpar->codec_id;
	struct frame_table *table = &video->frames;
	int result = makes_one_frame_of_each_packet(codec);

	container->skips_payloads = true;
	while (result > 0 && (result = container_read(container)) > 0) {
		struct packet_entry entry = entry_of(container->packet);

		video->decoder->next = NOWHERE;
		if (entry.time == AV_NOPTS_VALUE ||
		    container->packet->flags & AV_PKT_FLAG_CORRUPT ||
		    (codec == AV_CODEC_ID_MPEG4 && entry.size <= LARGEST_REPEAT)) {
			vec_free(&table->packets);
			break;
		}
		result = table->packets.count == MAX_FRAMES ? fail_too_many()
							    : vec_push(&table->packets, entry) ?: 1;
	}
	container->skips_payloads = false;
	return MIN(result, 0);
}

static bool is_damaged(const AVFrame *frame)
{
	return frame->decode_error_flags || frame->flags & AV_FRAME_FLAG_CORRUPT;
}

/* What a decode from the start does with each frame. It returns 1 to end it. */
struct pass {
	int (*on_frame)(struct pass *pass, uint32_t number);
	struct video *video;
	const uint32_t *wanted, *end;
	struct frame_sink *sink;
};

static int send_next(struct video_decoder *it, uint32_t frames)
{
	int result = container_read(&it->container), code;

	if (result < 0)
		return result;
	if (result && it->container.packet->flags & AV_PKT_FLAG_CORRUPT)
		return fail(EBADMSG, "it is damaged or truncated after %u frames", frames);
	code = ff.avcodec_send_packet(it->codec, result ? it->container.packet : NULL);
	return code < 0 ? ffmpeg_fail(code, "it is damaged") : 0;
}

static int decode_from_start(struct pass *pass)
{
	struct video_decoder *it = pass->video->decoder;
	uint32_t number = 0;
	int result;

	ff.avcodec_free_context(&it->codec);
	result = reopen(it) ?: container_open_decoder(&it->container, &it->codec);
	it->next = NOWHERE;
	while (result == 0) {
		int code = ff.avcodec_receive_frame(it->codec, it->out.frame);

		if (code == AVERROR_EOF)
			return 0;
		if (code == AVERROR(EAGAIN))
			result = send_next(it, number);
		else if (code < 0)
			result = ffmpeg_fail(code, "it is damaged");
		else if (is_damaged(it->out.frame))
			result = fail(EBADMSG, "its frame %u is damaged", number);
		else
			result = pass->on_frame(pass, number++);
	}
	return MIN(result, 0);
}

static int note_time(struct pass *pass, uint32_t number)
{
	struct frame_table *table = &pass->video->frames;
	int64_t time = pass->video->decoder->out.frame->best_effort_timestamp;
	const int64_t *last = number ? &table->times.at[number - 1] : NULL;

	if (number == MAX_FRAMES)
		return fail_too_many();
	/* Frames that come out only when the decoder is drained may have none. */
	if (time == AV_NOPTS_VALUE)
		time = !last ? 0
			     : (int64_t)((uint64_t)*last +
					 ((uint64_t)*last - (uint64_t)last[-(number > 1)]));
	return vec_push(&table->times, time);
}

static int compare_times(const void *a, const void *b)
{
	return (*(const int64_t *)a > *(const int64_t *)b) -
	       (*(const int64_t *)a < *(const int64_t *)b);
}

/* Times that went with the wrong frames are sorted, since the frames themselves come in order. */
static int count_by_decoding(struct video *video)
{
	struct frame_table *table = &video->frames;
	int err;

	frame_table_free(table);
	if ((err = decode_from_start(&(struct pass){ note_time, video })) < 0)
		return err;
	if (!table->times.count)
		return fail(EBADMSG, "it has no frames that can be decoded");
	qsort(table->times.at, table->times.count, sizeof(int64_t), compare_times);
	return 0;
}

int video_list_frames(struct video *video)
{
	int result = frame_table_order(&video->frames) ?: count_by_decoding(video);

	if (result < 0)
		return result;
	return frame_table_seconds(&video->frames) > MAX_MEDIA_SECONDS ? fail_too_long() : 0;
}

static int put_if_wanted(struct pass *pass, uint32_t number)
{
	if (number != *pass->wanted)
		return 0;
	return pass->sink->put(pass->sink, number, &pass->video->decoder->out)
		       ?: ++pass->wanted == pass->end;
}

static bool is_packet(const AVPacket *packet, const struct packet_entry *entry)
{
	return entry_of(packet).time == entry->time && (uint32_t)packet->size == entry->size;
}

/* Returns whether it came to the key frame, which is then the container's packet. */
static int seek_towards(struct video_decoder *it, const struct packet_entry *key, int64_t time)
{
	const AVPacket *packet = it->container.packet;
	int result = container_seek(&it->container, time);

	while (result > 0 && (result = container_read(&it->container)) > 0) {
		if (is_packet(packet, key))
			return true;
		result = !entry_of(packet).is_key || entry_of(packet).time < key->time;
	}
	return result == -EBADMSG ? 0 : result;
}

/* Some demuxers seek by the time of decoding, and so overshoot, and some cannot seek at all. */
static int go_to_key(struct video *video, uint32_t key)
{
	const struct packet_entry *packets = video->frames.packets.at;
	struct video_decoder *it = video->decoder;
	uint32_t earlier = key - (key > 0);
	int result = 0;

	while (earlier && !packets[earlier].is_key)
		earlier--;
	if (it->next != key) {
		it->next = NOWHERE;
		result = seek_towards(it, &packets[key], packets[key].time)
				 ?: seek_towards(it, &packets[key], packets[earlier].time);
	}
	if (result == 0)
		for (result = it->next == key ? 0 : reopen(it); result >= 0 && it->next <= key;
		     it->next++)
			result = container_read(&it->container);
	it->next = key + 1;
	return MIN(result, 0);
}

/* Wanted frames whose packets are decoded without a seek between them. */
struct run {
	struct pass *pass;
	const uint32_t *first, *end;
	uint32_t key, last; /* packets */
	uint32_t shown;	    /* the packet whose frame came out last, or NO_FRAME */
};

static struct run plan_run(struct pass *pass)
{
	const struct frame_table *table = &pass->video->frames;
	struct run run = { pass, pass->wanted, pass->wanted, frame_table_key(table, *pass->wanted),
			   .shown = NO_FRAME };

	do
		run.last = MAX(run.last, table->packet_of.at[*run.end]);
	while (++run.end < pass->end && frame_table_key(table, *run.end) <= run.last + 1);
	return run;
}

/* Its time is replaced by its own number, which the frame then has. */
static int send_packet(const struct run *run, uint32_t number)
{
	const struct frame_table *table = &run->pass->video->frames;
	struct video_decoder *it = run->pass->video->decoder;
	AVPacket *packet = it->container.packet;
	bool is_leading = table->packets.at[number].time < table->packets.at[run->key].time;
	bool is_wanted = bsearch(&table->frame_of.at[number], run->first,
				 (size_t)(run->end - run->first), sizeof(uint32_t),
				 compare_frame_numbers);

	if (!is_packet(packet, &table->packets.at[number]))
		return IS_UNEXPECTED;
	packet->pts = number;
	packet->dts = AV_NOPTS_VALUE;
	packet->flags &= ~AV_PKT_FLAG_DISCARD;
	/* In HEVC, such a frame may still be referred to by those of a higher layer. */
	if (it->codec->codec_id == AV_CODEC_ID_H264 && table->is_reordered)
		it->codec->skip_frame = is_wanted ? AVDISCARD_DEFAULT : AVDISCARD_NONREF;
	return ff.avcodec_send_packet(it->codec, packet) < 0 && !is_leading ? IS_UNEXPECTED : 0;
}

/*
 * Times that are in the file's order may have been made up by a writer that ignored B-frames, so
 * then every frame has to come out in turn. An interlaced frame may take two packets.
 */
static int take_frame(struct run *run)
{
	const struct frame_table *table = &run->pass->video->frames;
	const struct video_decoder *it = run->pass->video->decoder;
	const AVFrame *frame = it->out.frame;
	uint32_t packet = (uint32_t)frame->pts, number;

	if ((uint64_t)frame->pts >= table->packets.count)
		return IS_UNEXPECTED;
	if (table->packets.at[packet].time < table->packets.at[run->key].time)
		return 0;
	if (run->shown == NO_FRAME
		    ? packet != run->key || (run->key && frame->pict_type > AV_PICTURE_TYPE_I)
	    : table->is_reordered
		    ? table->packets.at[packet].time <= table->packets.at[run->shown].time
		    : packet != run->shown + 1)
		return IS_UNEXPECTED;
	if (is_damaged(frame) || (frame_is_interlaced(frame) && !it->container.is_mp4))
		return IS_UNEXPECTED;
	run->shown = packet;
	number = table->frame_of.at[packet];
	return run->pass->wanted < run->end ? MIN(put_if_wanted(run->pass, number), 0) : 0;
}

static bool has_fed_enough(const struct run *run)
{
	const struct video *video = run->pass->video;

	if (video->decoder->next == video->frames.packets.count)
		return true;
	if (video->frames.is_reordered)
		return video->decoder->next > run->last;
	return run->shown != NO_FRAME &&
	       run->shown >= run->last + (video->decoder->codec->has_b_frames > 0);
}

static int take_frames(struct run *run)
{
	struct video_decoder *it = run->pass->video->decoder;
	int result = 0, code;

	while (result == 0 && (code = ff.avcodec_receive_frame(it->codec, it->out.frame)) >= 0)
		result = take_frame(run);
	return result ?: code == AVERROR(EAGAIN) || code == AVERROR_EOF ? 0 : IS_UNEXPECTED;
}

static int decode_run(struct run *run)
{
	struct video_decoder *it = run->pass->video->decoder;
	int result = go_to_key(run->pass->video, run->key);

	if (result == 0 && it->codec)
		ff.avcodec_flush_buffers(it->codec);
	else if (result == 0)
		result = container_open_decoder(&it->container, &it->codec);
	while (result == 0 && (result = send_packet(run, it->next - 1) ?: take_frames(run)) == 0 &&
	       !has_fed_enough(run)) {
		result = MIN(container_read(&it->container), 0);
		it->next++;
	}
	if (result == 0 && run->pass->wanted < run->end)
		result = ff.avcodec_send_packet(it->codec, NULL) < 0 ? IS_UNEXPECTED
								     : take_frames(run);
	return result ?: run->pass->wanted < run->end ? IS_UNEXPECTED : 0;
}

int video_read(struct video *video, const uint32_t *numbers, size_t count, struct frame_sink *sink)
{
	struct pass pass = { put_if_wanted, video, numbers, numbers + count, sink };
	int result = 0;

	if (!video->frames.packets.count)
		return decode_from_start(&pass)
			       ?: pass.wanted < pass.end
				  ? fail(ESTALE, "it changed while it was read")
				  : 0;
	while (result == 0 && pass.wanted < pass.end) {
		struct run run = plan_run(&pass);

		result = decode_run(&run);
	}
	return result == IS_UNEXPECTED ? count_by_decoding(video) ?: FRAMES_RELISTED : result;
}

int video_find_start(struct media_input *input, double *seconds)
{
	scoped(container_close) struct container container = { 0 };
	int result = container_open(&container, input, AVMEDIA_TYPE_VIDEO) ?: 1;

	container.skips_payloads = true;
	*seconds = NAN;
	for (int shown = 0;
	     result > 0 && shown <= MOST_REORDERED && (result = container_read(&container)) > 0;) {
		struct packet_entry entry = entry_of(container.packet);

		shown += !entry.is_hidden;
		if (!entry.is_hidden && entry.time != AV_NOPTS_VALUE)
			*seconds = fmin(*seconds,
					(double)entry.time * av_q2d(container.stream->time_base));
	}
	return MIN(result, 0);
}

int video_check(struct media_input *input)
{
	scoped(video_close) struct video video = { 0 };

	return video_open(&video, input) ?: video_list_frames(&video);
}

#else

int video_open(struct video *video, struct media_input *input)
{
	*video = (struct video){ 0 };
	return fail_without_ffmpeg();
}

void video_close(struct video *video)
{
}

int video_scan(struct video *video)
{
	return fail_without_ffmpeg();
}

int video_list_frames(struct video *video)
{
	return fail_without_ffmpeg();
}

int video_read(struct video *video, const uint32_t *numbers, size_t count, struct frame_sink *sink)
{
	return fail_without_ffmpeg();
}

int video_find_start(struct media_input *input, double *seconds)
{
	return fail_without_ffmpeg();
}

int video_check(struct media_input *input)
{
	return fail_without_ffmpeg();
}

#endif
