/* The `spec_augment` op, which covers runs of bands and of frames with the mean. */
#pragma once

#include "op/audio/log_mel.h"
#include "op/rng.h"

struct spec_augment {
	double chance;
	uint32_t freq_masks, freq_width, time_masks, time_width;
	double time_share;
};

int spec_augment_read(struct spec_augment *it, const struct call *call);
void spec_augment_run(const struct spec_augment *it, const struct spectrogram *on, struct rng *rng);
