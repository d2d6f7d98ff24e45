#include "codec/audio/decoder.h"
#include "simd/pixel.h"

#define CONVERT(type, zero) \
	for (size_t i = 0; i < count; i++) \
	to[i] = (float)(((const type *)from.data)[(skipped + i) * step] - (zero)) * from.scale

static INLINED void convert_with_step(float *restrict to, struct channel_samples from,
				      size_t skipped, size_t count, size_t step)
{
	if (from.type == SAMPLE_UINT8)
		CONVERT(uint8_t, 128);
	else if (from.type == SAMPLE_INT16)
		CONVERT(int16_t, 0);
	else if (from.type == SAMPLE_INT32)
		CONVERT(int32_t, 0);
	else if (from.type == SAMPLE_FLOAT32)
		CONVERT(float, 0);
	else
		CONVERT(double, 0);
}

VECTORISED static void convert(float *to, struct channel_samples from, size_t skipped, size_t count)
{
	if (from.step == 1)
		convert_with_step(to, from, skipped, count, 1);
	else
		convert_with_step(to, from, skipped, count, from.step);
}

void window_put(const struct sound_window *window, uint32_t channel, struct channel_samples from,
		uint64_t count)
{
	uint64_t low = MAX(window->end, window->first);
	uint64_t high = MIN(window->end + count, window->first + window->count);

	if (window->data && low < high)
		convert(window->data + channel * window->count + (low - window->first), from,
			low - window->end, high - low);
}

int window_advance(struct sound_window *window, const struct sound *sound, uint64_t count)
{
	window->end += count;
	return window->end / sound->rate > MAX_MEDIA_SECONDS ? fail_too_long() : 0;
}

int window_put_silence(struct sound_window *window, const struct sound *sound, uint64_t count)
{
	static const float zero;

	for (uint32_t i = 0; i < sound->channels; i++)
		window_put(window, i, (struct channel_samples){ &zero, SAMPLE_FLOAT32, 0, 1 },
			   count);
	return window_advance(window, sound, count);
}
