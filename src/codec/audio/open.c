/* Chooses a file's decoder, and holds what it says to the limits. */
#include "base/cleanup.h"
#include "codec/audio/decoder.h"

static int check_length(const struct sound *sound)
{
	if (sound->length == UNKNOWN_LENGTH)
		return 0;
	if (sound->length / sound->rate > MAX_MEDIA_SECONDS)
		return fail_too_long();
	return sound->length ? 0 : fail(EBADMSG, "it has no samples");
}

int sound_open(struct sound *sound, struct media_input *input)
{
	static const struct sound_ops *const decoders[] = { &sound_flac, &sound_ffmpeg };
	int result = 0;

	*sound = (struct sound){ 0 };
	if (!input->size)
		return fail(EBADMSG, "the audio is empty");
	for (size_t i = 0; result == 0 && i < ARRAY_SIZE(decoders); i++) {
		sound_close(sound);
		*sound = (struct sound){ decoders[i], .input = input, .length = UNKNOWN_LENGTH };
		result = sound->ops->open(sound);
	}
	if (result < 0)
		return result;
	if (!sound->rate || sound->rate > MAX_SAMPLE_RATE || !sound->channels ||
	    sound->channels > MAX_CHANNELS)
		return fail(EBADMSG, "it has %u channels at %u Hz, and the limits are %d and %d",
			    sound->channels, sound->rate, MAX_CHANNELS, MAX_SAMPLE_RATE);
	return check_length(sound);
}

void sound_close(struct sound *sound)
{
	if (sound->state)
		sound->ops->close(sound);
	sound->state = NULL;
}

int sound_measure(struct sound *sound)
{
	return sound->length == UNKNOWN_LENGTH ? sound->ops->measure(sound) ?: check_length(sound)
					       : 0;
}

int sound_read(struct sound *sound, struct sound_window *window)
{
	int err = sound->ops->read(sound, window);

	if (err < 0 || window_is_full(window))
		return err;
	if (sound->length != UNKNOWN_LENGTH && window->end < sound->length)
		return fail(EBADMSG, "it is truncated: it has %lu samples, but should have %lu",
			    window->end, sound->length);
	return 0;
}

int sound_check(struct media_input *input)
{
	scoped(sound_close) struct sound sound = { 0 };

	return sound_open(&sound, input)
		       ?: sound_read(&sound, &(struct sound_window){ .count = UNKNOWN_LENGTH });
}
