/* Through libFLAC, which is quicker than FFmpeg's parser and decoder, and seeks to the sample. */
#include "base/os/library.h"
#include "codec/audio/decoder.h"

#ifdef FLAC_SONAME

#include <FLAC/stream_decoder.h>
#include <stdlib.h>

#define SMALLEST_FRAME 9

/* clang-format off */
#define FUNCTIONS(X) \
	X(FLAC__stream_decoder_new) X(FLAC__stream_decoder_delete) \
	X(FLAC__stream_decoder_init_stream) X(FLAC__stream_decoder_get_state) \
	X(FLAC__stream_decoder_process_until_end_of_metadata) \
	X(FLAC__stream_decoder_process_single) X(FLAC__stream_decoder_seek_absolute)
/* clang-format on */

static struct {
	FUNCTIONS(LIBRARY_POINTER)
} lib;

struct flac {
	FLAC__StreamDecoder *decoder;
	struct sound *sound;
	struct sound_window *window;
	uint64_t at;
	int error; /* the first that a callback met, whose message is the last error */
};

static FLAC__StreamDecoderReadStatus on_read(const FLAC__StreamDecoder *decoder, FLAC__byte *to,
					     size_t *length, void *context)
{
	struct flac *it = context;
	long got = it->error ?: media_read(it->sound->input, to, *length, it->at);

	it->error = (int)MIN(got, 0);
	it->at += *length = (size_t)MAX(got, 0);
	return got > 0	  ? FLAC__STREAM_DECODER_READ_STATUS_CONTINUE
	       : got == 0 ? FLAC__STREAM_DECODER_READ_STATUS_END_OF_STREAM
			  : FLAC__STREAM_DECODER_READ_STATUS_ABORT;
}

static FLAC__StreamDecoderSeekStatus on_seek(const FLAC__StreamDecoder *decoder, FLAC__uint64 at,
					     void *context)
{
	((struct flac *)context)->at = at;
	return FLAC__STREAM_DECODER_SEEK_STATUS_OK;
}

static FLAC__StreamDecoderTellStatus on_tell(const FLAC__StreamDecoder *decoder, FLAC__uint64 *at,
					     void *context)
{
	*at = ((struct flac *)context)->at;
	return FLAC__STREAM_DECODER_TELL_STATUS_OK;
}

static FLAC__StreamDecoderLengthStatus on_length(const FLAC__StreamDecoder *decoder,
						 FLAC__uint64 *size, void *context)
{
	*size = ((struct flac *)context)->sound->input->size;
	return FLAC__STREAM_DECODER_LENGTH_STATUS_OK;
}

static FLAC__bool is_at_end(const FLAC__StreamDecoder *decoder, void *context)
{
	const struct flac *it = context;

	return it->at >= it->sound->input->size;
}

static int fail_damaged(const struct flac *it)
{
	return fail(EBADMSG,
		    "it is damaged or truncated after %lu samples, or was cut without being "
		    "encoded again",
		    it->window ? it->window->end : 0);
}

static int take_frame(struct flac *it, const FLAC__FrameHeader *header,
		      const FLAC__int32 *const *channels)
{
	float scale = 1 / (float)(1ULL << (header->bits_per_sample - 1));

	if (!it->window || header->number.sample_number != it->window->end)
		return fail_damaged(it);
	if (header->sample_rate != it->sound->rate || header->channels != it->sound->channels)
		return fail_changing();
	for (uint32_t i = 0; i < header->channels; i++)
		window_put(it->window, i,
			   (struct channel_samples){ channels[i], SAMPLE_INT32, 1, scale },
			   header->blocksize);
	return window_advance(it->window, it->sound, header->blocksize);
}

static FLAC__StreamDecoderWriteStatus on_frame(const FLAC__StreamDecoder *decoder,
					       const FLAC__Frame *frame,
					       const FLAC__int32 *const *channels, void *context)
{
	struct flac *it = context;

	it->error = it->error ?: take_frame(it, &frame->header, channels);
	return it->error ? FLAC__STREAM_DECODER_WRITE_STATUS_ABORT
			 : FLAC__STREAM_DECODER_WRITE_STATUS_CONTINUE;
}

static void on_stream_info(const FLAC__StreamDecoder *decoder, const FLAC__StreamMetadata *block,
			   void *context)
{
	struct flac *it = context;
	struct sound *sound = it->sound;

	sound->rate = block->data.stream_info.sample_rate;
	sound->channels = block->data.stream_info.channels;
	sound->length = block->data.stream_info.total_samples;
	if (sound->length >
	    sound->input->size / SMALLEST_FRAME * block->data.stream_info.max_blocksize)
		it->error = fail(
			EBADMSG,
			"it is damaged or truncated: it cannot hold the %lu samples that it claims",
			sound->length);
}

static void on_damage(const FLAC__StreamDecoder *decoder, FLAC__StreamDecoderErrorStatus status,
		      void *context)
{
	struct flac *it = context;

	it->error = it->error ?: fail_damaged(it);
}

/* One that was written to a pipe doesn't say how long it is, and is left to FFmpeg. */
static int open_flac(struct sound *sound)
{
	static const struct library_function functions[] = { FUNCTIONS(LIBRARY_FUNCTION){ 0 } };
	static struct library library = { "FLAC files", FLAC_SONAME, functions };
	char signature[4] = "";
	long got = media_read(sound->input, signature, sizeof(signature), 0);
	struct flac *it;
	int err;

	if (got < 0 || memcmp(signature, "fLaC", sizeof(signature)) != 0)
		return (int)MIN(got, 0);
	if ((err = library_load(&library)) < 0)
		return err;
	if (!(sound->state = it = calloc(1, sizeof(*it))))
		return fail_no_memory();
	*it = (struct flac){ lib.FLAC__stream_decoder_new(), sound };
	if (!it->decoder || lib.FLAC__stream_decoder_init_stream(
				    it->decoder, on_read, on_seek, on_tell, on_length, is_at_end,
				    on_frame, on_stream_info, on_damage, it))
		return fail_no_memory();
	if (!lib.FLAC__stream_decoder_process_until_end_of_metadata(it->decoder) || it->error ||
	    !sound->rate)
		return it->error ?: fail(EBADMSG, "its header is damaged or truncated");
	return sound->length > 0;
}

static int read_flac(struct sound *sound, struct sound_window *window)
{
	struct flac *it = sound->state;
	bool is_sound = true;

	it->window = window;
	window->end = MIN(window->first, sound->length);
	if (window->end && window->end < sound->length)
		is_sound = lib.FLAC__stream_decoder_seek_absolute(it->decoder, window->first);
	while (is_sound && !it->error && !window_is_full(window) && window->end < sound->length)
		is_sound = lib.FLAC__stream_decoder_process_single(it->decoder) &&
			   lib.FLAC__stream_decoder_get_state(it->decoder) !=
				   FLAC__STREAM_DECODER_END_OF_STREAM;
	return it->error ?: is_sound ? 0 : fail_damaged(it);
}

static void close_flac(struct sound *sound)
{
	struct flac *it = sound->state;

	if (it->decoder)
		lib.FLAC__stream_decoder_delete(it->decoder);
	free(it);
}

const struct sound_ops sound_flac = { open_flac, .read = read_flac, .close = close_flac };

#else

static int leave_to_ffmpeg(struct sound *sound)
{
	return 0;
}

const struct sound_ops sound_flac = { leave_to_ffmpeg };

#endif
