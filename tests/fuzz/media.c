/* The part is an audio or video file, whose own checksum chooses what of it to decode. */
#include <zlib.h>

#include "base/cleanup.h"
#include "codec/audio/sound.h"
#include "codec/decode.h"
#include "codec/video/video.h"
#include "fuzz/fuzz.h"
#include "op/rng.h"

/* A few bytes may rightly make far more, which takes too long. */
#define MAX_SAMPLES (1 << 20)
#define MAX_DECODED (1 << 16)

#define WINDOW 4096
#define FRAMES 4

static bool is_refused(int result)
{
	check(result >= 0 || result == -EBADMSG);
	return result < 0;
}

void fuzz_audio(const struct fuzz_target *target, struct fuzz_part *parts)
{
	struct media_input input = { parts->data, parts->size };
	struct rng rng = { crc32_z(0, parts->data, parts->size) };
	scoped(sound_close) struct sound sound = { 0 };
	scoped_free float *samples = NULL;
	struct sound_window window;

	if (is_refused(sound_open(&sound, &input) ?: sound_measure(&sound)))
		return;
	window.first = rng_below(&rng, (uint32_t)MIN(sound.length, MAX_SAMPLES));
	window.count = 1 + rng_below(&rng, WINDOW);
	window.end = 0;
	window.data = samples = calloc(window.count * sound.channels, sizeof(float));
	check(samples);
	if (!is_refused(sound_read(&sound, &window)))
		check(window.end >= MIN(window.first + window.count, sound.length));
}

struct clip {
	struct frame_sink sink;
	struct rng rng;
	struct decoding *decoding;
	uint32_t numbers[FRAMES];
	size_t count, given;
};

static void clip_free(struct clip *clip)
{
	decoding_free(clip->decoding);
}

static int convert_some(struct frame_sink *sink, uint32_t number, const void *frame)
{
	struct clip *clip = (struct clip *)sink;
	struct image_facts facts;
	struct picture picture;
	struct rect part;
	int err = decode_begin_as(&clip->decoding, &codec_video_frame, frame, 0, &facts);

	check(clip->given < clip->count && number == clip->numbers[clip->given++]);
	if (err < 0 || (uint64_t)facts.size.width * facts.size.height > MAX_DECODED)
		return err;
	part.left = rng_below(&clip->rng, facts.size.width);
	part.top = rng_below(&clip->rng, facts.size.height);
	part.width = 1 + rng_below(&clip->rng, facts.size.width - part.left);
	part.height = 1 + rng_below(&clip->rng, facts.size.height - part.top);
	if ((err = decode_part(clip->decoding, 1, part, &picture)) < 0)
		return err;
	check(picture.width == part.width && picture.height == part.height);
	touch(picture.data, (part.height - 1) * picture.stride +
				    (size_t)part.width * picture.pixel_size + PICTURE_SLACK);
	return 0;
}

static int read_some(struct video *video, struct clip *clip)
{
	uint32_t frames = (uint32_t)video->frames.times.count;

	check(frames > 0);
	clip->count = clip->given = 0;
	for (uint32_t next = 0; clip->count < FRAMES && next < frames; next++)
		clip->numbers[clip->count++] = next += rng_below(&clip->rng, frames - next);
	return video_read(video, clip->numbers, clip->count, &clip->sink);
}

void fuzz_video(const struct fuzz_target *target, struct fuzz_part *parts)
{
	struct media_input input = { parts->data, parts->size };
	scoped(video_close) struct video video = { 0 };
	scoped(clip_free) struct clip clip = { { convert_some },
					       { crc32_z(0, parts->data, parts->size) } };
	int result;

	if (is_refused(video_open(&video, &input)) ||
	    (uint64_t)video.size.width * video.size.height > MAX_DECODED ||
	    is_refused(video_scan(&video) ?: video_list_frames(&video)))
		return;
	if ((result = read_some(&video, &clip)) == FRAMES_RELISTED)
		result = read_some(&video, &clip);
	check(is_refused(result) || (result == 0 && clip.given == clip.count));
}
