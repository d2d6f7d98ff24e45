#include "op/audio/spec_augment.h"

#include "op/audio/fft.h"

int spec_augment_read(struct spec_augment *it, const struct call *call)
{
	static const struct parameter parameters[] = {
		MEMBER_PARAMETER(spec_augment, freq_masks, count, "2"),
		MEMBER_PARAMETER(spec_augment, freq_width, side, "27"),
		MEMBER_PARAMETER(spec_augment, time_masks, count, "2"),
		MEMBER_PARAMETER(spec_augment, time_width, side, "100"),
		MEMBER_PARAMETER(spec_augment, time_share, chance, "0.2"),
		{ 0 },
	};

	it->chance = 1;
	return parameters_read(parameters, call, it, &it->chance);
}

static float mean_of(const struct spectrogram *it)
{
	double sum = 0;

	for (size_t band = 0; band < it->bands; band++) {
		const float *row = it->data + band * it->stride;
		lanes sums = { 0 };
		size_t at = 0;

		for (; at + LANES <= it->frames; at += LANES)
			sums += *(const lanes *)(row + at);
		for (; at < it->frames; at++)
			sum += row[at];
		for (size_t i = 0; i < LANES; i++)
			sum += sums[i];
	}
	return (float)(sum / ((double)it->bands * (double)it->frames));
}

struct run {
	size_t first, end;
};

static struct run draw_run(struct rng *rng, uint32_t widest, uint32_t length)
{
	uint32_t width = rng_below(rng, MIN(widest, length) + 1);
	size_t first = rng_below(rng, length - width + 1);

	return (struct run){ first, first + width };
}

static void cover(const struct spectrogram *it, struct run bands, struct run frames, float value)
{
	for (size_t band = bands.first; band < bands.end; band++)
		for (size_t frame = frames.first; frame < frames.end; frame++)
			it->data[band * it->stride + frame] = value;
}

void spec_augment_run(const struct spec_augment *it, const struct spectrogram *on, struct rng *rng)
{
	uint32_t frames = (uint32_t)on->frames;
	uint32_t widest = MIN(it->time_width, (uint32_t)(it->time_share * frames));
	float mean;

	if (!rng_chance(rng, it->chance))
		return;
	mean = mean_of(on);
	for (uint32_t i = 0; i < it->freq_masks; i++)
		cover(on, draw_run(rng, it->freq_width, on->bands), (struct run){ 0, frames },
		      mean);
	for (uint32_t i = 0; i < it->time_masks; i++)
		cover(on, (struct run){ 0, on->bands }, draw_run(rng, widest, frames), mean);
}
