/* Changes one channel's sample rate, as the ffmpeg command does by default. */
#pragma once

#include "base/util.h"

/* It starts as NULL, and keeps its filter while the rates stay the same. */
struct sound_resampler;

void sound_resampler_free(struct sound_resampler *resampler);

struct samples {
	float *data;
	uint64_t count;
	uint32_t rate;
};

/* Fills all of `to`, with silence after what `from` comes to. */
int sound_resample(struct sound_resampler **resampler, struct samples from, struct samples to);
