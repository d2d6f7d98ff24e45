/* What log_mel works out once. */
#pragma once

#include "op/audio/fft.h"
#include "op/audio/log_mel.h"

struct mel_band {
	uint32_t first,
		count; /* of the FFT's bins, whose weights follow those of the band before */
};

struct log_mel {
	bool is_whisper;
	uint32_t size, hop;
	struct fft *fft;
	VEC(float) window; /* `size` long, and then zeroes up to a multiple of LANES */
	VEC(struct mel_band) bands;
	VEC(float) weights;
};
